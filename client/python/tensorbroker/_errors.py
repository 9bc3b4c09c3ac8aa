"""The library's statuses as exceptions. Each is also the built-in one that fits, if any does."""

import re
import reprlib
from collections.abc import Mapping, Sequence


class Error(Exception):
    """Any failure that the library or the daemon reports."""

    code: str = "UNKNOWN"
    """The name of the status code, such as "NOT_FOUND"."""


class InvalidArgumentError(Error, ValueError):
    """The call can never work as it was made."""


class NotFoundError(Error, LookupError):
    """There is no such name, stream, ticket, frame or tensor."""


class AlreadyExistsError(Error):
    """The stream has a publisher."""


class PermissionDeniedError(Error, PermissionError):
    """This user or this handle may not do that."""


class ResourceExhaustedError(Error):
    """A limit was reached; the message names it."""


class DeadlineExceededError(Error, TimeoutError):
    """A wait ran out."""


class UnavailableError(Error, ConnectionError):
    """The daemon or the publisher is away, and may come back."""


class StreamEndedError(Error, EOFError):
    """The publisher has said that no frame follows."""


class OrphanedError(Error, ConnectionError):
    """The daemon has gone and lost its state, and no new daemon has the stream yet."""


_BY_CODE: dict[str, type[Error]] = {
    "INVALID_ARGUMENT": InvalidArgumentError,
    "NOT_FOUND": NotFoundError,
    "ALREADY_EXISTS": AlreadyExistsError,
    "PERMISSION_DENIED": PermissionDeniedError,
    "RESOURCE_EXHAUSTED": ResourceExhaustedError,
    "DEADLINE_EXCEEDED": DeadlineExceededError,
    "UNAVAILABLE": UnavailableError,
    # The library also uses this code for a bad index, but the binding checks indices first.
    "OUT_OF_RANGE": StreamEndedError,
    "ABORTED": OrphanedError,
}


# Error texts suggest fixes in terms of the C++ API. These are the same fixes in Python's terms.
_CURES = {
    "Client::Clone": "client.clone()",
    "Clone it": "clone() it",
    "Clone the": "clone() the",
    "a Clone": "a clone()",
    "map it with kRead, or write": "write",
    "use kRead, or write": "write",
    "Map gives": "raw() gives",
    "Publisher::SetLayout": "publisher.set_layout()",
    "SetLayout gives": "set_layout() gives",
    "call SetLayout": "call set_layout()",
    "have an ImageLayout": "have a Layout.for_image()",
    "an ImageLayout": "Layout.for_image()",
    "use OpenSet": "use open_set()",
    "use RedeemSet": "use redeem_set()",
    "and SubscribeAll": "and subscribe_all()",
    "WaitAny takes": "wait_any() takes",
}
_QUOTED_OR_CURE = re.compile(r'"(?:[^"\\]|\\.)*"|' + "|".join(_CURES))


def from_status(code: str, message: bytes) -> Error:
    text = message.decode(errors="backslashreplace")
    error = _BY_CODE.get(code, Error)(_QUOTED_OR_CURE.sub(lambda m: _CURES.get(m[0], m[0]), text))
    error.code = code
    return error


def invalid_argument(message: str) -> Error:
    return from_status("INVALID_ARGUMENT", message.encode())


def bad_argument(name: str, wanted: str, value: object) -> Exception:
    message = f"{name} must be {wanted}, not {reprlib.repr(value)}"
    if hasattr(value, "__index__") and "integer" in wanted:
        return invalid_argument(message)
    return TypeError(message)


def bad_call(signature: str, args: Sequence[object], kwargs: Mapping[str, object]) -> TypeError:
    given = [*map(reprlib.repr, args), *(f"{key}={reprlib.repr(kwargs[key])}" for key in kwargs)]
    return TypeError(f"{signature} cannot take the arguments ({', '.join(given)})")
