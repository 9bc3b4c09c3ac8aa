"""The messages of sample.proto and bridge.proto, from the descriptors that the build has made."""

from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from .console import CommandError

# An instance of one of the classes below, whose fields a type checker cannot know.
Message: TypeAlias = Any

SAMPLE_TYPE = "tensorbroker.v1.Sample"

_FILES = descriptor_pb2.FileDescriptorSet.FromString(
    Path(__file__).with_name("schema.binpb").read_bytes()
).file
_POOL = descriptor_pool.DescriptorPool()
for _file in _FILES:
    _POOL.Add(_file)

# All that a reader needs to decode a Sample.
SAMPLE_SCHEMA: bytes = descriptor_pb2.FileDescriptorSet(
    file=[each for each in _FILES if not each.name.endswith("bridge.proto")]
).SerializeToString()


def _message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName("tensorbroker.v1." + name))


Sample = _message_class("Sample")
CatalogRequest = _message_class("CatalogRequest")
Catalog = _message_class("Catalog")
Pull = _message_class("Pull")
Part = _message_class("Part")


def parse(message_class: Any, data: bytes) -> Message:
    try:
        return message_class.FromString(data)
    except DecodeError:
        raise CommandError(f"a message is not a valid {message_class.DESCRIPTOR.name}") from None
