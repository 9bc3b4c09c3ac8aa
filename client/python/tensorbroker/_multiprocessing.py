"""Sends tensors and sets through multiprocessing as tickets, with the access that they have.

Plain pickle refuses them: a ticket works once and expires, so it must not end up in a file.
"""

import functools
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler

from ._client import Client, connect
from ._native import Frame, Loan, Tensor, TensorSet


@functools.cache
def _client_of(home: bytes) -> Client:
    return connect(home)


def _redeem(home: bytes, ticket: str, single: bool) -> Tensor | TensorSet:
    client = _client_of(home)
    return client.redeem(ticket) if single else client.redeem_set(ticket)


def _reduce(handle: Tensor | TensorSet) -> tuple[Callable[..., object], tuple[object, ...]]:
    ticket = handle.share(writable=handle.writable)
    return _redeem, (handle._home, ticket, isinstance(handle, Tensor))


def register() -> None:
    # Frames and loans are here for the library's explanation of why they cannot be shared.
    for kind in (Tensor, TensorSet, Frame, Loan):
        ForkingPickler.register(kind, _reduce)
