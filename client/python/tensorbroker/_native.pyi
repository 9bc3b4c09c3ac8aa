from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import EllipsisType
from typing import Any, Literal, SupportsIndex, TypeAlias, overload, type_check_only

from numpy.typing import DTypeLike, NDArray
from typing_extensions import CapsuleType, Self

from ._cuda import CudaView
from ._layouts import LayoutLike
from ._publisher import Forwardable, Sources
from ._types import (
    FrameId,
    FrameMetadata,
    Image,
    PartSpec,
    Permissions,
    RegionOfInterest,
    StreamDescription,
    TensorSpec,
)

version: str
_Index: TypeAlias = SupportsIndex | slice | EllipsisType

class Layout:
    """Describes the tensors of a set, and where each is in one or several buffers.

    A layout is validated when it is made. It is immutable and picklable.
    """

    def __init__(
        self,
        tensors: LayoutLike | Iterable[TensorSpec],
        *,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        """From a TensorSpec, several of them, or a Layout. `metadata` is text about the whole."""
    @staticmethod
    def for_image(
        format: str,
        width: int,
        height: int,
        *,
        row_alignment: int = 1,
        height_alignment: int = 1,
        plane_alignment: int = 1,
        buffer_per_plane: bool = False,
    ) -> Layout:
        """The layout of a picture, with a tensor for each plane.

        `format` is a name such as NV12, BGRX, GRAY16 or RGGB8. The error for an unknown name lists
        them all.
        """
    # The same tensors, picture and parts, with no gaps and in one buffer.
    def _packed(self) -> Layout: ...
    def serialize(self) -> bytes:
        """Encodes the layout as the message tensorbroker.v1.Layout, which later releases read."""
    @staticmethod
    def deserialize(serialized: bytes) -> Layout:
        """Decodes and validates what serialize() gave. The bytes may be untrusted."""
    @property
    def tensors(self) -> list[TensorSpec]:
        """Each tensor, with its strides and offset filled in."""
    @property
    def metadata(self) -> dict[str, str]:
        """Text about the whole layout, such as the metadata of a safetensors file."""
    @property
    def image(self) -> Image | None:
        """The format and size of the picture whose planes are its first tensors, if any."""
    @property
    def parts(self) -> list[PartSpec]:
        """The frames that were forwarded together as this one."""
    @property
    def drm_fourcc(self) -> int | None:
        """A picture's format, as in drm_fourcc.h."""
    @property
    def drm_modifier(self) -> int:
        """The DRM format modifier. Unless it is 0, only a device can read the tiled planes."""
    @property
    def nbytes(self) -> int:
        """The size of all its buffers together."""

@type_check_only
class _Handle:
    @property
    def layout(self) -> Layout:
        """Its tensors, and where each of them lies."""
    @property
    def readonly(self) -> bool:
        """Whether this handle cannot change the shared memory."""
    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis. A set has one only if it is one tensor, or one plane."""
    @property
    def ndim(self) -> int:
        """How many axes it has."""
    @property
    def dtype(self) -> str:
        """The name of its type, such as "uint8", which also equals numpy.uint8."""
    @property
    def generation(self) -> int:
        """The generation of the name that this was opened by, or 0."""
    @property
    def memory(self) -> str:
        """The daemon's name for its kind of memory, such as "shm", or empty."""
    @property
    def closed(self) -> bool:
        """Whether it has been closed, or is a loan that has been sent."""
    @property
    def _home(self) -> bytes: ...
    def writable(self) -> NDArray[Any]:
        """A NumPy array of it that can be written.

        If the handle is read-only, nobody else sees the writes: each page is copied as it is first
        written, and a dma-buf at once. Otherwise it is the same as numpy.asarray().
        """
    def __setitem__(self, key: Any, value: Any, /) -> None: ...
    def clear(self) -> None:
        """Fills the memory with zeros."""
    def share(self, *, writable: bool = False, lifetime: float | None = 60.0) -> str:
        """Makes a ticket, which Client.redeem() accepts once, within `lifetime` seconds.

        With None, it lasts while this process is connected to the daemon, and 60 s more.
        """
    def bind(self, name: str, *, permissions: Permissions | None = None) -> int:
        """Points `name` at this, atomically and with no copy. Gives the name's generation."""
    def as_cuda(self) -> CudaView:
        """Views the handle's only tensor as a CUDA tensor, with no copy, even in shared memory."""
    def close(self) -> None:
        """Releases this handle. Views and arrays that were made from it stay valid."""
    def __enter__(self) -> Self: ...
    def __exit__(self, *args: object) -> None: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[Any]: ...
    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> CapsuleType: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

class Tensor(_Handle):
    """One tensor, or a view of one. Views and arrays share its memory, and keep it alive.

    Indexing gives a view. With None, a step backwards or a list, it gives a NumPy array.
    """

    @property
    def strides(self) -> tuple[int, ...]:
        """The step along each axis, in bytes."""
    @property
    def name(self) -> str:
        """Its name in its set, or empty."""
    @property
    def nbytes(self) -> int:
        """The size of its elements, with no gaps."""
    @property
    def spec(self) -> TensorSpec:
        """Its full description, with any quantisation."""
    @overload
    def __getitem__(self, key: _Index | tuple[_Index, ...], /) -> Tensor: ...
    @overload
    def __getitem__(self, key: object, /) -> Any: ...
    def transpose(self, order: Sequence[int]) -> Tensor:
        """A view of the same elements, with axis `order[i]` as axis i."""
    def clone(self) -> Tensor:
        """A dense, writable copy."""
    def copy_from(self, source: Tensor) -> None:
        """Copies a tensor of the same shape and type into this one."""
    def dequantize(self) -> Tensor:
        """Its real values, as float32 in this process's own memory."""
    def raw(self) -> memoryview:
        """Its stored bytes, from the first element to the last, with no copy."""

class TensorSet(_Handle):
    """Tensors that travel as one: the planes of a picture, or the outputs of a model.

    A position or a name picks a tensor. If it has only one, any other index, such as [10:20] or
    [y, x], is that of its NumPy array. len() and `for` go by tensors.
    """

    @property
    def names(self) -> list[str]:
        """Its tensors' names, in order."""
    def __len__(self) -> int: ...
    @overload
    def __getitem__(self, key: SupportsIndex | str, /) -> Tensor: ...
    @overload
    def __getitem__(self, key: object, /) -> Any: ...
    def __iter__(self) -> Iterator[Tensor]: ...
    def __contains__(self, name: str, /) -> bool: ...
    def keys(self) -> list[str]:
        """The tensors' names. With this method, dict() accepts a set."""
    def to_dict(self) -> dict[str, Tensor]:
        """Its tensors by name, with no copy. One that has no name gets its position, as text."""
    def buffers(self) -> list[memoryview]:
        """The bytes of each buffer, with no copy. They and the layout describe the whole set."""
    def release_after(self, stream: object) -> None:
        """Holds the memory, even after close(), until the work now on that CUDA stream ends."""
    def crop(self, box: Sequence[float] | RegionOfInterest) -> Self:
        """The pixels of a picture that are in x, y, width and height, as a picture, with no copy.

        The box is cut off at the picture's edges, and grows to whole pixels, or to whole groups of
        them where those share their colour. A frame's regions move to where they are in the crop.
        """
    @property
    def parts(self) -> list[Self]:
        """The frames that Publisher.forward() was given as a list, with no copy."""
    def to_rgb(self) -> NDArray[Any]:
        """A picture of any pixel format as a new uint8 array of [height, width, 3].

        YUV is taken as cameras and GStreamer give it: BT.709 if it has over 576 rows, else BT.601.
        """
    def to_bgr(self) -> NDArray[Any]:
        """As to_rgb(), with blue first, as OpenCV has it."""
    def output(self, slot: int) -> Tensor:
        """The tensor whose TensorSpec has this `output_slot`."""
    def segment(self, name: str) -> memoryview:
        """The bytes of a segment, which is a named range of a buffer."""
    def clone(self) -> TensorSet:
        """A writable copy with the same layout, or a dense one of a crop. A Frame's is a Frame."""
    def copy_from(self, source: TensorSet) -> None:
        """Copies each tensor of `source` into the one in the same position."""

class Frame(TensorSet):
    """One published frame of a stream, which is read-only.

    Its slot is not reused until the frame and all its views and arrays have gone.
    """

    @property
    def sequence(self) -> int:
        """Its number in its stream, from 1."""
    @property
    def id(self) -> FrameId:
        """Names it across processes, for `source` and take()."""
    @property
    def stream_name(self) -> str:
        """The stream that it came from."""
    @property
    def source(self) -> FrameId | None:
        """The frame that this one was made from, or the first of several."""
    @property
    def sources(self) -> list[FrameId]:
        """The frames that this one was made from."""
    @property
    def timestamp_ns(self) -> int:
        """Its time, by default on the clock of time.monotonic_ns()."""
    @property
    def user_data(self) -> bytes:
        """The bytes that its publisher sent along."""
    @property
    def metadata(self) -> FrameMetadata:
        """Its regions, crop and reference timestamps."""

class Loan(TensorSet):
    """A slot to write one frame in. Closing it publishes nothing."""

    def set_layout(self, layout: LayoutLike) -> None:
        """Changes the layout of this frame only. Call it before making any view or array."""
    def set_metadata(self, metadata: FrameMetadata) -> None:
        """Attaches metadata to the frame, in place of any that it had."""
    def close(self) -> None:
        """Gives the slot back unpublished, once its views and arrays have gone too."""

# What follows is private. The classes of the same names in the package wrap it.

def from_dlpack(capsule: object, /) -> Tensor: ...
def cuda_pointer(tensor: Tensor, /) -> tuple[int, int]: ...
def gpu_of(tensor: Tensor, /) -> int | None: ...
def upload(to: Tensor, dense_bytes: Tensor, /) -> None: ...

class Interrupter:
    def interrupt(self) -> None: ...
    def interrupted(self) -> bool: ...

@type_check_only
class _StreamEnd:
    def layout(self) -> Layout: ...
    def orphaned(self) -> bool: ...
    def stream_id(self) -> int: ...

class Publisher(_StreamEnd):
    def acquire(self, layout: Layout | None, timeout: float, interrupter: Interrupter) -> Loan: ...
    def fd(self) -> int: ...
    def publish(
        self,
        loan: Loan,
        stamp: int | None,
        source: Sources,
        user_data: bytes,
        timeout: float,
        interrupter: Interrupter,
        /,
    ) -> int: ...
    def publish_after(
        self,
        loan: Loan,
        stream: object,
        stamp: int | None,
        source: Sources,
        user_data: bytes,
        timeout: float,
        /,
    ) -> None: ...
    def await_published(self, timeout: float, /) -> None: ...
    @overload
    def forward(
        self,
        frame: Forwardable,
        tensors: None,
        metadata: FrameMetadata | None,
        keep_metadata: bool,
        stamp: int | None,
        source: Sources,
        user_data: bytes | None,
        timeout: float,
        interrupter: None,
        /,
    ) -> int | None: ...
    @overload
    def forward(
        self,
        frame: Forwardable,
        tensors: Loan | None,
        metadata: FrameMetadata | None,
        keep_metadata: bool,
        stamp: int | None,
        source: Sources,
        user_data: bytes | None,
        timeout: float,
        interrupter: Interrupter,
        /,
    ) -> int: ...
    def has_layout(self) -> bool: ...
    def try_acquire(self) -> Loan | None: ...
    def try_copy(self, array: object, layout: Layout, /) -> Loan | None: ...
    def try_publish(
        self, loan: Loan, stamp: int | None, source: Sources, user_data: bytes, /
    ) -> int | None: ...
    def set_layout(self, layout: LayoutLike, /) -> None: ...
    def end(self) -> None: ...
    def wait_for_subscribers(
        self, count: int, timeout: float, interrupter: Interrupter, /
    ) -> None: ...
    def subscriber_count(self) -> int: ...

class Subscriber(_StreamEnd):
    def receive(self, timeout: float, interrupter: Interrupter | None) -> Frame | None: ...
    def receive_batch(
        self, most: int, wait: float, timeout: float, interrupter: Interrupter | None
    ) -> list[Frame] | None: ...
    def take(self, id: FrameId, /) -> Frame: ...
    def take_sequence(self, sequence: int, /) -> Frame: ...
    def take_nearest(self, timestamp_ns: int, tolerance: float, /) -> Frame: ...
    def window(self) -> tuple[int, int, int, int]: ...
    def fd(self) -> int: ...
    def stats(self) -> tuple[int, int, int]: ...

class PrefixSubscriber:
    def receive(self, timeout: float, interrupter: Interrupter | None) -> Frame | None: ...
    def receive_batch(
        self, newest: bool, most: int, wait: float, timeout: float, interrupter: Interrupter | None
    ) -> list[Frame] | None: ...
    def receive_event(
        self, timeout: float, interrupter: Interrupter | None
    ) -> tuple[Literal["frame", "arrived", "departed"], str, Frame | None] | None: ...
    def streams(self) -> list[str]: ...
    def fd(self) -> int: ...
    def stats(self) -> tuple[int, int, int]: ...

class TimeJoin:
    def __init__(self, subscribers: list[Subscriber], tolerance_ns: int, /) -> None: ...
    def receive(self, timeout: float, interrupter: Interrupter | None, /) -> list[Frame]: ...
    def fd(self) -> int: ...
    def unmatched(self) -> int: ...

def wait_any(subscribers: list[Subscriber], timeout: float, interrupter: Interrupter, /) -> int: ...

class Request:
    def frame(self) -> Frame: ...
    def deadline_ns(self) -> int: ...
    def wanted(self) -> bool: ...
    def acquire(self, layout: LayoutLike, /) -> Loan: ...
    def reply(self, loan: Loan, user_data: bytes, /) -> None: ...
    def reply_dense(self, array: object, user_data: bytes, /) -> bool: ...
    def fail(self, code: str, message: bytes, /) -> None: ...

class Server:
    def receive(self, timeout: float, interrupter: Interrupter | None) -> Request | None: ...
    def receive_batch(
        self, most: int, wait: float, timeout: float, interrupter: Interrupter | None
    ) -> list[Request] | None: ...
    def fd(self) -> int: ...

class PendingReply:
    def ready(self) -> bool: ...
    def cancel(self) -> None: ...
    def watch(self, tag: int, /) -> None: ...
    def wait(self, timeout: float, /) -> bool: ...
    def get(self) -> Frame: ...

class Caller:
    def fd(self) -> int: ...
    def worker_count(self) -> int: ...
    def acquire(self, layout: Layout, timeout: float, interrupter: Interrupter, /) -> Loan: ...
    def send(
        self, loan: Loan, timeout: float, retries: int, user_data: bytes, /
    ) -> PendingReply: ...
    def take_ready(self) -> list[int]: ...
    def try_acquire(self, layout: Layout, /) -> Loan | None: ...
    def try_send_dense(
        self, array: object, timeout: float, retries: int, user_data: bytes, /
    ) -> PendingReply | None: ...
    def forward(
        self, frame: object, timeout: float, retries: int, user_data: bytes, /
    ) -> PendingReply: ...

class Client:
    def __init__(self, runtime_dir: bytes, timeout: float, name: str, /) -> None: ...
    def create_set(self, layout: LayoutLike, memory: list[str], /) -> TensorSet: ...
    def clone(self, source: Tensor, memory: list[str], /) -> Tensor: ...
    def clone_set(self, source: TensorSet, memory: list[str], /) -> TensorSet: ...
    def open(self, name: str, writable: bool, newer_than: int, wait: float, /) -> Tensor: ...
    def open_set(self, name: str, writable: bool, newer_than: int, wait: float, /) -> TensorSet: ...
    def redeem(self, ticket: str, /) -> Tensor: ...
    def redeem_set(self, ticket: str, /) -> TensorSet: ...
    def unbind(self, name: str, /) -> None: ...
    def list_names(self, prefix: str, /) -> dict[str, tuple[int, str]]: ...
    def list_streams(self, prefix: str, /) -> dict[str, tuple[int, str]]: ...
    def describe_stream(self, name: str, /) -> StreamDescription: ...
    def create_stream(
        self,
        name: str,
        layout: Layout | None,
        depth: int,
        loans: int,
        slots: int,
        allow_lossless: bool,
        permissions: Permissions | None,
        metadata_bytes: int,
        memory: list[str],
        wait: float,
        /,
    ) -> Publisher: ...
    def subscribe(
        self,
        name: str,
        delivery: str,
        max_held: int,
        backlog: int,
        history: int,
        wait: float,
        interrupter: Interrupter,
        /,
    ) -> Subscriber: ...
    def subscribe_all(
        self, prefix: str, delivery: str, max_held: int, backlog: int, history: int, /
    ) -> PrefixSubscriber: ...
    def serve(
        self, name: str, max_outstanding: int, permissions: Permissions | None, memory: list[str], /
    ) -> Server: ...
    def create_caller(self, name: str, memory: list[str], /) -> Caller: ...
