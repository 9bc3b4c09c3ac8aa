"""What multiprocessing's queues and events are built on, with eventfd in place of /dev/shm."""

import os
import select
from multiprocessing.reduction import DupFd
from typing import Any


class _Counter:
    def __init__(self, count: int) -> None:
        self._fd = os.eventfd(count, os.EFD_CLOEXEC | os.EFD_NONBLOCK | os.EFD_SEMAPHORE)

    def __del__(self, close: Any = os.close) -> None:
        close(self._fd)

    def __getstate__(self) -> Any:
        return DupFd(self._fd)

    def __setstate__(self, state: Any) -> None:
        self._fd = state.detach()

    def _is_positive_within(self, seconds: float | None) -> bool:
        poller = select.poll()
        poller.register(self._fd, select.POLLIN)
        return bool(poller.poll(None if seconds is None else 1000 * seconds))


class Lock(_Counter):
    def __init__(self) -> None:
        super().__init__(1)

    def acquire(self, block: bool = True, timeout: float | None = None) -> bool:
        while True:
            try:
                return bool(os.eventfd_read(self._fd))
            except BlockingIOError:
                if not block or not self._is_positive_within(timeout):
                    return False

    def release(self, *_: object) -> None:
        os.eventfd_write(self._fd, 1)

    __enter__, __exit__ = acquire, release


class Event(_Counter):
    def __init__(self) -> None:
        super().__init__(0)

    def set(self) -> None:
        os.eventfd_write(self._fd, 1)

    def is_set(self) -> bool:
        return self._is_positive_within(0)


class NoLimit:
    """The semaphore of a queue that is never full."""

    def acquire(self, *_: object) -> bool:
        return True

    def release(self) -> None:
        pass
