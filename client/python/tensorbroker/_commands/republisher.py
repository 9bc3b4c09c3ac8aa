"""Publishing the frames of a recording, or of another board."""

import threading
import time

from .._client import Client
from .._errors import DeadlineExceededError
from .._types import FrameId, Permissions, StreamDescription
from .console import CommandError, notice_rarely, quote
from .samples import check_size, fill, layout_from, metadata_from
from .schema import Message

_SLICE_SECONDS = 0.1


class Republisher:
    """One stream. Nothing that it is given is trusted, and its window stays within `most_bytes`."""

    def __init__(
        self,
        client: Client,
        name: str,
        like: StreamDescription,
        permissions: Permissions,
        most_bytes: int,
    ) -> None:
        self.depth = max(1, min(like.depth, most_bytes // max(1, like.layout.nbytes)))
        if self.depth < like.depth:
            notice_rarely(
                f"--max-mib gives {quote(name)} a depth of {self.depth}, not {like.depth}"
            )
        self._most_frame_bytes = most_bytes // self.depth
        self._layout, self._layout_message = like.layout, None
        self.publisher = client.create_stream(
            name,
            like.layout,
            depth=self.depth,
            metadata_bytes=like.metadata_bytes,
            allow_lossless=like.allow_lossless,
            permissions=permissions,
        )

    def publish(
        self,
        sample: Message,
        data: bytes,
        shift_ns: int,
        sources: list[FrameId],
        stop: threading.Event,
        stall_seconds: float = float("inf"),
    ) -> FrameId | None:
        """Gives the new frame's id, or None if `stop` was set while a subscriber stalled it."""
        if sample.layout != self._layout_message:
            layout = layout_from(sample.layout, self._most_frame_bytes)
            check_size(layout, data)
            self.publisher.set_layout(layout)
            self._layout = layout
            self._layout_message = type(sample.layout).FromString(layout.serialize())
        check_size(self._layout, data)
        timestamp_ns = sample.timestamp_ns and sample.timestamp_ns + shift_ns  # 0 means none.
        if not -(2**63) <= timestamp_ns < 2**63:
            raise CommandError(f"its timestamp {sample.timestamp_ns} cannot be moved to this clock")
        with self.publisher.acquire() as loan:
            fill(loan, data)
            if sample.HasField("metadata"):
                loan.set_metadata(metadata_from(sample.metadata))
            deadline = time.monotonic() + stall_seconds
            while True:
                try:
                    sequence = self.publisher.publish(
                        loan,
                        timestamp_ns=timestamp_ns,
                        source=sources,
                        user_data=sample.user_data,
                        timeout=_SLICE_SECONDS,
                    )
                    return FrameId(self.publisher.stream_id, sequence)
                except DeadlineExceededError:
                    if stop.is_set():
                        return None
                    if time.monotonic() >= deadline:
                        raise
