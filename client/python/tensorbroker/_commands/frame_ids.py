"""Which frame here stands for which frame elsewhere, so that sources can be mapped."""

from collections import OrderedDict
from typing import Generic, TypeVar

Stream = TypeVar("Stream")
Target = TypeVar("Target")

_LEAST_FRAMES = 256
_MOST_STREAMS = 4096


class FrameIdMap(Generic[Stream, Target]):
    """Remembers as many of each stream's newest frames as its window has, and at least 256."""

    def __init__(self) -> None:
        self._streams: OrderedDict[Stream, OrderedDict[int, Target]] = OrderedDict()

    def add(self, stream: Stream, sequence: int, target: Target, depth: int) -> None:
        frames = self._streams.setdefault(stream, OrderedDict())
        self._streams.move_to_end(stream)
        frames[sequence] = target
        if len(frames) > max(depth, _LEAST_FRAMES):
            frames.popitem(last=False)
        if len(self._streams) > _MOST_STREAMS:
            self._streams.popitem(last=False)

    def get(self, stream: Stream, sequence: int) -> Target | None:
        frames = self._streams.get(stream)
        return frames.get(sequence) if frames else None

    def newest(self, stream: Stream) -> int:
        return next(reversed(self._streams.get(stream) or [0]))
