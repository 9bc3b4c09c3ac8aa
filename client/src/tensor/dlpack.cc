// DLPack, both ways. Its structs are repeated here, because the header of Debian 11 predates
// DLDevice, and that of Debian 12 predates DLManagedTensorVersioned.

#include "tensorbroker/dlpack.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "client/src/cuda/cuda_bytes.h"
#include "client/src/guard.h"
#include "client/src/tensor/errors.h"
#include "shm/layout/arithmetic.h"
#include "shm/status_macros.h"

namespace tensorbroker {
namespace {
namespace dlpack {

constexpr int32_t kCpu = 1;
constexpr int32_t kCuda = 2;
constexpr int32_t kCudaHost = 3;  // Pinned, as a DataLoader's batches are.
constexpr uint64_t kReadOnlyFlag = 1 << 0;
constexpr uint64_t kCopiedFlag = 1 << 1;

enum class TypeCode : uint8_t {
  kInt = 0,
  kUint = 1,
  kFloat = 2,
  kBfloat = 4,
  kComplex = 5,
  kBool = 6,
  kFloat8E4M3 = 10,
  kFloat8E4M3Fnuz = 11,
  kFloat8E5M2 = 12,
  kFloat8E5M2Fnuz = 13,
  kFloat8E8M0 = 14,
  kFloat6E2M3 = 15,
  kFloat6E3M2 = 16,
  kFloat4E2M1 = 17,
};

// DLTensor, with the fields of its DLDevice and DLDataType in line.
struct Array {
  void* data = nullptr;
  int32_t device_type = kCpu;
  int32_t device_id = 0;
  int32_t ndim = 0;
  TypeCode code = TypeCode::kInt;
  uint8_t bits = 0;
  uint16_t lanes = 1;
  int64_t* shape = nullptr;
  int64_t* strides = nullptr;  // In elements.
  uint64_t byte_offset = 0;
};
static_assert(offsetof(Array, shape) == sizeof(void*) + 16);

// DLManagedTensor.
struct Legacy {
  Array array;
  void* manager_ctx = nullptr;
  void (*deleter)(DLManagedTensor*) = DeleteDlpack;
};

// DLManagedTensorVersioned.
struct Versioned {
  uint32_t major = 1;
  uint32_t minor = 1;
  void* manager_ctx = nullptr;
  void (*deleter)(DLManagedTensorVersioned*) = DeleteDlpack;
  uint64_t flags = 0;
  Array array;
};
static_assert(offsetof(Versioned, array) == 2 * sizeof(void*) + 16);

std::optional<TypeCode> CodeOf(DType dtype) {
  switch (dtype) {
    case DType::kBool:
      return TypeCode::kBool;
    case DType::kInt8:
    case DType::kInt16:
    case DType::kInt32:
    case DType::kInt64:
      return TypeCode::kInt;
    case DType::kUint8:
    case DType::kUint16:
    case DType::kUint32:
    case DType::kUint64:
      return TypeCode::kUint;
    case DType::kFloat16:
    case DType::kFloat32:
    case DType::kFloat64:
      return TypeCode::kFloat;
    case DType::kBfloat16:
      return TypeCode::kBfloat;
    case DType::kComplex64:
    case DType::kComplex128:
      return TypeCode::kComplex;
    case DType::kFloat8E4M3:
      return TypeCode::kFloat8E4M3;
    case DType::kFloat8E5M2:
      return TypeCode::kFloat8E5M2;
    case DType::kFloat8E4M3Fnuz:
      return TypeCode::kFloat8E4M3Fnuz;
    case DType::kFloat8E5M2Fnuz:
      return TypeCode::kFloat8E5M2Fnuz;
    case DType::kFloat8E8M0:
      return TypeCode::kFloat8E8M0;
    case DType::kFloat6E2M3:
      return TypeCode::kFloat6E2M3;
    case DType::kFloat6E3M2:
      return TypeCode::kFloat6E3M2;
    case DType::kFloat4E2M1:
      return TypeCode::kFloat4E2M1;
    default:
      return std::nullopt;
  }
}

// Of one of DLPack's elements, with all its lanes.
int64_t ItemBytes(DType dtype) { return BitsOf(dtype) * internal::GroupSize(dtype) / 8; }

// What a `Managed` points into. Its manager_ctx points back here.
template <typename Managed>
struct Owner {
  Managed managed;
  TensorMapping mapping;  // For the CPU.
  TensorSet on_gpu;
  std::optional<CudaStream> stream;
  std::array<int64_t, kMaxRank> shape = {};
  std::array<int64_t, kMaxRank> strides = {};
};

template <typename Managed>
absl::StatusOr<Managed*> Export(const Tensor& tensor, const DlpackOptions& options) {
  TB_RETURN_IF_ERROR(CheckDlpack(tensor));
  auto owner = std::make_unique<Owner<Managed>>();
  const MapMode mode = tensor.writable() ? MapMode::kReadWrite : MapMode::kRead;
  TB_ASSIGN_OR_RETURN(const auto* const device, internal::DeviceOf(tensor));
  CudaPointer place;
  if (device != nullptr || options.on_gpu) {
    TB_ASSIGN_OR_RETURN(place, GetCudaPointer(tensor, mode));
    owner->on_gpu = tensor.set();
    owner->stream = options.stream;
  } else if (tensor.writable() || options.never_written) {
    TB_ASSIGN_OR_RETURN(owner->mapping, tensor.Map(mode));
    if (options.keep_for_array) TB_RETURN_IF_ERROR(owner->mapping.KeepForArray());
    place.data = owner->mapping.data();
  } else {
    TB_ASSIGN_OR_RETURN(owner->mapping, tensor.MapCopyOnWrite());
    place.data = owner->mapping.data();
  }
  const int lanes = internal::GroupSize(tensor.dtype());
  for (size_t axis = 0; axis < tensor.rank(); ++axis) {
    owner->shape[axis] = tensor.shape()[axis];
    owner->strides[axis] = tensor.strides()[axis] / ItemBytes(tensor.dtype());
  }
  if (lanes > 1) {
    owner->shape[tensor.rank() - 1] /= lanes;
    owner->strides[tensor.rank() - 1] = 1;
  }
  // The offset is in `data`, since some versions of torch ignore byte_offset.
  owner->managed.array = {.data = place.data,
                          .device_type = owner->on_gpu ? kCuda : kCpu,
                          .device_id = place.device,
                          .ndim = static_cast<int32_t>(tensor.rank()),
                          .code = *CodeOf(tensor.dtype()),
                          .bits = static_cast<uint8_t>(BitsOf(tensor.dtype())),
                          .lanes = static_cast<uint16_t>(lanes),
                          .shape = owner->shape.data(),
                          .strides = owner->strides.data()};
  owner->managed.manager_ctx = owner.get();
  return &owner.release()->managed;
}

template <typename Managed>
void Delete(Managed* managed) {
  if (managed == nullptr) return;
  const std::unique_ptr<Owner<Managed>> owner(static_cast<Owner<Managed>*>(managed->manager_ctx));
  if (owner->stream && !ReleaseAfter(owner->on_gpu, *owner->stream).ok())
    SynchronizeCuda(owner->on_gpu).IgnoreError();  // If this fails too, no work is running.
}

absl::StatusOr<DType> TypeOf(const Array& array) {
  for (int number = 1; number <= static_cast<int>(internal::kLastDType); ++number) {
    const auto dtype = static_cast<DType>(number);
    if (CodeOf(dtype) == array.code && BitsOf(dtype) == array.bits &&
        array.lanes == internal::GroupSize(dtype))
      return dtype;
  }
  return internal::Invalid("no dtype is DLPack's type %d with %d bits and %d lanes; convert it",
                           static_cast<int>(array.code), array.bits, array.lanes);
}

absl::StatusOr<TensorSpec> SpecOf(const Array& array) {
  if (array.device_type != kCpu && array.device_type != kCuda && array.device_type != kCudaHost) {
    return internal::Invalid("it is on DLPack's device %d; move it to the CPU", array.device_type);
  }
  if (static_cast<size_t>(array.ndim) > kMaxRank) {
    return internal::Invalid("it has %d axes, and the limit is %d", array.ndim, kMaxRank);
  }
  TensorSpec spec = {.shape = {array.shape, array.shape + array.ndim}, .offset = 0};
  TB_ASSIGN_OR_RETURN(spec.dtype, TypeOf(array));
  for (int axis = 0; array.strides != nullptr && axis < array.ndim; ++axis) {
    // The stride of an axis with no second element can be anything.
    const int64_t stride = array.shape[axis] > 1 ? array.strides[axis] : 1;
    if (static_cast<uint64_t>(stride) > kMaxBufferBytes) {
      return internal::Invalid("axis %d has a stride of %d; make it contiguous", axis, stride);
    }
    spec.strides.push_back(stride * ItemBytes(spec.dtype));
  }
  if (array.lanes == 1) return spec;
  if (spec.shape.empty()) spec.shape = {1};
  TB_RETURN_IF_ERROR(internal::CheckShape(DType::kUint8, spec.shape));
  spec.shape.back() *= array.lanes;
  if (!spec.strides.empty()) spec.strides.back() /= ItemBytes(spec.dtype);
  return spec;
}

template <typename Managed, typename Source>
absl::StatusOr<Tensor> Import(Source* source, bool read_only) {
  const auto& managed = *reinterpret_cast<Managed*>(source);
  TB_ASSIGN_OR_RETURN(TensorSpec spec, SpecOf(managed.array));
  TB_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(LayoutOf(spec)));
  // It is empty until nothing more can fail.
  const auto owner = std::make_shared<std::unique_ptr<Source, void (*)(Source*)>>(
      nullptr, managed.deleter != nullptr ? managed.deleter : +[](Source*) {});
  static std::byte nothing;  // An empty tensor may have no address.
  const uint64_t size = layout.total_bytes();
  void* const data = size == 0
                         ? &nothing
                         : static_cast<std::byte*>(managed.array.data) + managed.array.byte_offset;
  absl::StatusOr<Tensor> tensor =
      managed.array.device_type == kCuda
          ? internal::WrapCudaMemory(layout, managed.array.device_id, data, owner, read_only)
          : Tensor::Wrap(std::move(spec),
                         {.data = data, .size = size, .holder = owner, .read_only = read_only});
  if (tensor.ok()) owner->reset(source);
  return tensor;
}

}  // namespace dlpack
}  // namespace

// Each message is "cause; cure", and Python puts its own cure after the semicolon.
absl::Status CheckDlpack(const Tensor& tensor) {
  return internal::Guard([&]() -> absl::Status {
    if (!tensor) return internal::EmptyHandleError();
    if (!dlpack::CodeOf(tensor.dtype())) {
      return absl::FailedPreconditionError(absl::StrCat("DLPack has no ",
                                                        std::string(DTypeName(tensor.dtype())),
                                                        " packed by rows; map it for the bytes"));
    }
    if (tensor.is_tiled()) {
      return absl::FailedPreconditionError(
          "strides cannot describe a tiled tensor; map it for the bytes");
    }
    const int lanes = internal::GroupSize(tensor.dtype());
    if (lanes > 1 && (tensor.rank() == 0 || tensor.shape().back() % lanes != 0)) {
      return absl::FailedPreconditionError(
          "DLPack cannot describe rows that end within a byte; map it for the bytes");
    }
    const int64_t item_size = dlpack::ItemBytes(tensor.dtype());
    for (size_t axis = 0; axis + (lanes > 1 ? 1 : 0) < tensor.rank(); ++axis) {
      const int64_t stride = tensor.strides()[axis];
      if (stride % item_size != 0 && tensor.shape()[axis] > 1) {
        return absl::FailedPreconditionError(absl::StrCat("DLPack cannot step ", stride,
                                                          " bytes between elements of ", item_size,
                                                          "; export a clone, which is dense"));
      }
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<DLManagedTensorVersioned*> ExportDlpack(const Tensor& tensor,
                                                       const DlpackOptions& options) {
  return internal::Guard(tensor, [&]() -> absl::StatusOr<DLManagedTensorVersioned*> {
    TB_ASSIGN_OR_RETURN(dlpack::Versioned* const managed,
                        dlpack::Export<dlpack::Versioned>(tensor, options));
    if (!tensor.writable() && (options.never_written || managed->array.device_type != dlpack::kCpu))
      managed->flags |= dlpack::kReadOnlyFlag;
    if (options.is_copy) managed->flags |= dlpack::kCopiedFlag;
    return reinterpret_cast<DLManagedTensorVersioned*>(managed);
  });
}

absl::StatusOr<DLManagedTensor*> ExportLegacyDlpack(const Tensor& tensor,
                                                    const DlpackOptions& options) {
  return internal::Guard(tensor, [&]() -> absl::StatusOr<DLManagedTensor*> {
    TB_ASSIGN_OR_RETURN(dlpack::Legacy* const managed,
                        dlpack::Export<dlpack::Legacy>(tensor, options));
    return reinterpret_cast<DLManagedTensor*>(managed);
  });
}

absl::StatusOr<Tensor> ImportDlpack(DLManagedTensorVersioned* source) {
  return internal::Guard([&]() -> absl::StatusOr<Tensor> {
    const auto* const managed = reinterpret_cast<dlpack::Versioned*>(source);
    if (managed == nullptr || managed->major != 1) {
      return absl::InvalidArgumentError("it is null, or not of DLPack 1");
    }
    return dlpack::Import<dlpack::Versioned>(source, (managed->flags & dlpack::kReadOnlyFlag) != 0);
  });
}

absl::StatusOr<Tensor> ImportLegacyDlpack(DLManagedTensor* source) {
  return internal::Guard([&]() -> absl::StatusOr<Tensor> {
    if (source == nullptr) return absl::InvalidArgumentError("it is null");
    return dlpack::Import<dlpack::Legacy>(source, /*read_only=*/false);
  });
}

void DeleteDlpack(DLManagedTensorVersioned* exported) {
  dlpack::Delete(reinterpret_cast<dlpack::Versioned*>(exported));
}

void DeleteDlpack(DLManagedTensor* exported) {
  dlpack::Delete(reinterpret_cast<dlpack::Legacy*>(exported));
}

}  // namespace tensorbroker
