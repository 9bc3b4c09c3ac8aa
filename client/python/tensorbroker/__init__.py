"""Zero-copy tensors between the processes of one Linux board.

```
client = tensorbroker.connect()
client.put("weights", array)
weights = numpy.asarray(client.open("weights"))
for frame in client.subscribe("camera"):
    pixels = numpy.asarray(frame)
```
"""

from . import _help, _multiprocessing, _native
from ._caller import Caller, PendingReply
from ._client import Client, connect
from ._cuda import CudaView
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
from ._local_daemon import LocalDaemon, local_daemon
from ._native import Frame, Layout, Loan, Tensor, TensorSet
from ._prefix_subscriber import PrefixSubscriber, StreamEvent
from ._publisher import Publisher
from ._server import Request, Server
from ._sources import layout_of
from ._subscriber import Subscriber, wait_any
from ._time_join import TimeJoin
from ._types import (
    FrameId,
    FrameMetadata,
    Image,
    PartSpec,
    Permissions,
    Rectangle,
    ReferenceTimestamp,
    RegionOfInterest,
    StreamDescription,
    SubscriberStats,
    TensorSpec,
    Window,
)

__version__: str = _native.version
__all__ = [
    "AlreadyExistsError",
    "Caller",
    "Client",
    "CudaView",
    "DeadlineExceededError",
    "Error",
    "Frame",
    "FrameId",
    "FrameMetadata",
    "Image",
    "InvalidArgumentError",
    "Layout",
    "Loan",
    "LocalDaemon",
    "NotFoundError",
    "OrphanedError",
    "PartSpec",
    "PendingReply",
    "PermissionDeniedError",
    "Permissions",
    "PrefixSubscriber",
    "Publisher",
    "Rectangle",
    "ReferenceTimestamp",
    "RegionOfInterest",
    "Request",
    "ResourceExhaustedError",
    "Server",
    "StreamDescription",
    "StreamEndedError",
    "StreamEvent",
    "Subscriber",
    "SubscriberStats",
    "Tensor",
    "TensorSet",
    "TensorSpec",
    "TimeJoin",
    "UnavailableError",
    "Window",
    "connect",
    "layout_of",
    "local_daemon",
    "wait_any",
]

_help.install()
_multiprocessing.register()
