"""Frames and names' values as Sample messages, and back."""

from collections.abc import Sequence

import numpy as np

from .._client import Client
from .._native import Frame, Layout, TensorSet
from .._types import FrameMetadata, Rectangle, ReferenceTimestamp, RegionOfInterest
from .console import CommandError
from .schema import Message, Sample

_NO_METADATA = FrameMetadata()
_MAX_LAYOUT_BYTES = 11 << 20
_MORE_SOURCES = 63
_LONG_COPY_BYTES = 256 << 10  # NumPy lets other threads run meanwhile.
_BUFFERS_TAG = Sample(buffers=[b""]).SerializeToString()[:-1]


def describe_frame(frame: Frame, sample: Message) -> list[memoryview]:
    """Fills in all but the buffers, and gives those. Of a crop, they have only its own pixels."""
    sample.id.stream, sample.id.sequence = frame.id
    if sources := frame.sources:
        sample.source.stream, sample.source.sequence = sources[0]
        sample.more_sources.extend(type(sample.id)(**each._asdict()) for each in sources[1:])
    sample.timestamp_ns = frame.timestamp_ns
    sample.user_data = frame.user_data
    if (metadata := frame.metadata) != _NO_METADATA:
        _describe_metadata(metadata, sample.metadata)
    return _describe_tensors(frame, sample)


def sources_of(sample: Message) -> list[Message]:
    """At most as many as a frame can have."""
    return (
        [sample.source, *sample.more_sources[:_MORE_SOURCES]] if sample.HasField("source") else []
    )


def open_value(client: Client, name: str) -> tuple[Message, list[memoryview]]:
    """What a name is bound to, and its buffers, which hold it."""
    value = client.open_set(name)
    sample = Sample(generation=value.generation)
    return sample, _describe_tensors(value, sample)


def _describe_tensors(tensors: TensorSet, sample: Message) -> list[memoryview]:
    """Fills in the layout, and gives the buffers.

    What is on a GPU is copied. So are views, so that the rest of their buffers stays behind.
    """
    sample.layout.ParseFromString(tensors.layout.serialize())
    if len(tensors) == 1 and sample.layout.tensors[0].view and not isinstance(tensors, Frame):
        dense = tensors[0].clone()
        sample.layout.ParseFromString(dense.layout.serialize())
        return [dense.raw()]
    if any(each.view for each in sample.layout.tensors) or tensors.memory.startswith("cuda"):
        tensors = tensors.clone()
        sample.layout.ParseFromString(tensors.layout.serialize())
    return tensors.buffers()


def serialize(sample: Message, buffers: Sequence[memoryview]) -> bytes | memoryview:
    """As if `sample.buffers` were set, with one copy of them where Protobuf would make three."""
    parts: list[bytes | memoryview] = [sample.SerializeToString()]
    for buffer in buffers:
        length = Sample(generation=len(buffer)).SerializeToString()[1:] or b"\0"  # As a varint.
        parts += (_BUFFERS_TAG, length, buffer)
    if sum(map(len, buffers)) < _LONG_COPY_BYTES:
        return b"".join(parts)
    return np.concatenate([np.frombuffer(each, np.uint8) for each in parts]).data


def layout_from(message: Message, most_bytes: int) -> Layout:
    """Trusts nothing in `message`."""
    if message.ByteSize() > _MAX_LAYOUT_BYTES:
        raise CommandError(f"a layout takes over {_MAX_LAYOUT_BYTES} bytes to describe")
    layout = Layout.deserialize(message.SerializeToString())
    if layout.nbytes > most_bytes:
        raise CommandError(f"it has {layout.nbytes} bytes, and --max-mib leaves it {most_bytes}")
    return layout


def check_size(layout: Layout, data: bytes) -> None:
    if len(data) != layout.nbytes:
        raise CommandError(f"its layout has {layout.nbytes} bytes, and {len(data)} came with it")


def fill(target: TensorSet, data: bytes) -> None:
    """`data` is each buffer in turn."""
    rest = memoryview(data)
    for buffer in filter(len, target.buffers()):
        buffer[:], rest = rest[: len(buffer)], rest[len(buffer) :]


def _describe_box(box: Rectangle) -> dict[str, float]:
    return {
        name if isinstance(value, int) and 0 <= value < 2**32 else f"real_{name}": value
        for name, value in box._asdict().items()
    }


def _describe_metadata(metadata: FrameMetadata, message: Message) -> None:
    for region in metadata.regions:
        message.regions.add(
            label=region.label.encode(),
            box=_describe_box(region.box),
            id=region.id,
            parent_id=region.parent_id,
            params=[each.encode() for each in region.params],
            score=region.score,
            class_id=region.class_id,
        )
    if metadata.crop:
        message.MergeFrom(type(message)(crop=_describe_box(metadata.crop)))
    for clock, timestamp_ns, duration_ns in metadata.timestamps:
        message.timestamps.add(
            clock=clock.encode(), timestamp_ns=timestamp_ns, duration_ns=duration_ns
        )


def metadata_from(message: Message) -> FrameMetadata:
    """Its texts stay bytes, which the library takes and checks."""

    def rectangle(box: Message) -> Rectangle:
        return Rectangle(
            *(getattr(box, side) + getattr(box, f"real_{side}") for side in Rectangle._fields)
        )

    regions = [
        RegionOfInterest(
            each.label,
            rectangle(each.box),
            each.id,
            each.parent_id,
            [*each.params],
            each.score if each.HasField("score") else None,
            each.class_id if each.HasField("class_id") else None,
        )
        for each in message.regions
    ]
    timestamps = [
        ReferenceTimestamp(
            each.clock,
            each.timestamp_ns,
            each.duration_ns if each.HasField("duration_ns") else None,
        )
        for each in message.timestamps
    ]
    crop = rectangle(message.crop) if message.HasField("crop") else None
    return FrameMetadata(regions, crop, timestamps)
