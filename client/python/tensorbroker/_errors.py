"""The library's statuses as exceptions. Each is also the built-in one that fits, if any does."""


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
    """The daemon has gone, without its state, and the stream has not healed yet."""


_BY_CODE: dict[str, type[Error]] = {
    "INVALID_ARGUMENT": InvalidArgumentError,
    "NOT_FOUND": NotFoundError,
    "ALREADY_EXISTS": AlreadyExistsError,
    "PERMISSION_DENIED": PermissionDeniedError,
    "RESOURCE_EXHAUSTED": ResourceExhaustedError,
    "DEADLINE_EXCEEDED": DeadlineExceededError,
    "UNAVAILABLE": UnavailableError,
    # Elsewhere this code is for indices, which the binding checks before the library sees them.
    "OUT_OF_RANGE": StreamEndedError,
    "ABORTED": OrphanedError,
}


def from_status(code: str, message: bytes) -> Error:
    error = _BY_CODE.get(code, Error)(message.decode(errors="backslashreplace"))
    error.code = code
    return error
