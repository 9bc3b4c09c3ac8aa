"""Sends tensors and sets through multiprocessing as tickets, with the access that they have.

Plain pickle refuses them: a ticket works once and expires, so it must not end up in a file.
"""

import copy
import functools
import os
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import NoReturn

from ._client import Client, connect
from ._errors import Error
from ._native import Frame, Loan, Tensor, TensorSet


class _Undelivered:
    """Stands in for a handle whose ticket could not be redeemed, and says why when it is used.

    Raising while it is unpickled would kill a Pool's worker or its result thread, and the caller
    would wait for ever.
    """

    def __init__(self, error: Error) -> None:
        self._error = error

    def _fail(self, *_args: object, **_options: object) -> NoReturn:
        raise copy.copy(self._error)

    __array__ = __buffer__ = __dlpack__ = __dlpack_device__ = _fail
    __contains__ = __enter__ = __exit__ = __getitem__ = __iter__ = __len__ = _fail

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):  # Pickle and NumPy probe for optional hooks.
            raise AttributeError(name)
        self._fail()

    def __repr__(self) -> str:
        return f"<undelivered tensor: {self._error}>"

    def close(self) -> None:
        """There is nothing to let go of."""


@functools.cache
def _client_of(home: bytes, _pid: int) -> Client:
    return connect(home)


def _redeem(home: bytes, ticket: str, single: bool) -> Tensor | TensorSet | _Undelivered:
    try:
        client = _client_of(home, os.getpid())
        return client.redeem(ticket) if single else client.redeem_set(ticket)
    except Error as error:
        return _Undelivered(error)


def _reduce(handle: Tensor | TensorSet) -> tuple[Callable[..., object], tuple[object, ...]]:
    ticket = handle.share(writable=not handle.readonly, lifetime=None)
    # It lasts while this process has a connection, and the program may close its own.
    _client_of(handle._home, os.getpid())
    return _redeem, (handle._home, ticket, isinstance(handle, Tensor))


def register() -> None:
    # Loans are here for the library's explanation of why they cannot be shared.
    for kind in (Tensor, TensorSet, Frame, Loan):
        ForkingPickler.register(kind, _reduce)
