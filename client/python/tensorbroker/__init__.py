"""Zero-copy tensors between the processes of one Linux board.

client = tensorbroker.connect()
client.put("weights", array)
weights = numpy.asarray(client.open("weights"))
for frame in client.subscribe("camera"):
    pixels = numpy.asarray(frame)
"""

from . import _multiprocessing, _native
from ._client import Client, connect
from ._errors import (
    AlreadyExistsError,
    DeadlineExceededError,
    Error,
    InvalidArgumentError,
    NotFoundError,
    OrphanedError,
    PermissionDeniedError,
    ResourceExhaustedError,
    StreamEndedError,
    UnavailableError,
)
from ._native import Frame, Layout, Loan, Tensor, TensorSet
from ._publisher import Publisher
from ._subscriber import Subscriber
from ._types import FrameId, Image, Permissions, SubscriberStats, TensorSpec

__version__: str = _native.version
__all__ = [
    "AlreadyExistsError",
    "Client",
    "DeadlineExceededError",
    "Error",
    "Frame",
    "FrameId",
    "Image",
    "InvalidArgumentError",
    "Layout",
    "Loan",
    "NotFoundError",
    "OrphanedError",
    "PermissionDeniedError",
    "Permissions",
    "Publisher",
    "ResourceExhaustedError",
    "StreamEndedError",
    "Subscriber",
    "SubscriberStats",
    "Tensor",
    "TensorSet",
    "TensorSpec",
    "UnavailableError",
    "connect",
]

_multiprocessing.register()
