"""close() and `with`, for each class that wraps one object."""

from types import TracebackType
from typing import Generic, TypeVar

Native = TypeVar("Native")
SelfT = TypeVar("SelfT")


class Closing(Generic[Native]):
    def __init__(self, native: Native) -> None:
        self._native_or_none: Native | None = native

    @property
    def _native(self) -> Native:
        native = self._native_or_none
        if native is None:
            raise ValueError(f"this {type(self).__name__} has been closed")
        return native

    @property
    def closed(self) -> bool:
        """Whether close() has been called."""
        return self._native_or_none is None

    def close(self) -> None:
        """Releases this object, without blocking. Whatever it gave out stays valid."""
        self._native_or_none = None

    def __enter__(self: SelfT) -> SelfT:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()
