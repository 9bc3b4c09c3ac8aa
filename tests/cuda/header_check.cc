// Compiles only if our declarations of the driver agree with NVIDIA's header.

#include <cuda.h>

#include <cstddef>
#include <string_view>
#include <type_traits>

#include "tests/cuda/test_functions.h"

namespace tensorbroker::cuda {
namespace {

// We have an int for each enum, and structs of our own, whose fields are checked below.
template <typename Ours, typename Theirs>
constexpr bool PassedAlike() {
  if constexpr (std::is_same_v<Ours, Theirs>) {
    return true;
  } else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using A = std::remove_pointer_t<Ours>;
    using B = std::remove_pointer_t<Theirs>;
    return std::is_const_v<A> == std::is_const_v<B> &&
           PassedAlike<std::remove_const_t<A>, std::remove_const_t<B>>();
  } else {
    const bool structs = std::is_class_v<Ours> && std::is_class_v<Theirs>;
    return (structs || (std::is_same_v<Ours, int> && std::is_enum_v<Theirs>)) &&
           sizeof(Ours) == sizeof(Theirs);
  }
}

template <typename Ours, typename Theirs>
constexpr bool kCalledAlike = false;

template <typename... Ours, typename... Theirs>
constexpr bool kCalledAlike<Result (*)(Ours...), CUresult (*)(Theirs...)> =
    (PassedAlike<Ours, Theirs>() && ...);

// The header's macros turn a function's name into its symbol.
#define TB_TEXT(symbol) #symbol
#define TB_CHECK(name, ending, ...)                                \
  static_assert(std::string_view(TB_TEXT(name)) == #name #ending); \
  static_assert(kCalledAlike<Result (*)(__VA_ARGS__), decltype(&::name)>);
TB_CUDA_FUNCTIONS(TB_CHECK)
TB_CUDA_TEST_FUNCTIONS(TB_CHECK)

static_assert(offsetof(Location, id) == offsetof(CUmemLocation, id));
static_assert(offsetof(AllocationProperties, handle_types) ==
              offsetof(CUmemAllocationProp, requestedHandleTypes));
static_assert(offsetof(AllocationProperties, location) == offsetof(CUmemAllocationProp, location));
static_assert(offsetof(AllocationProperties, compression) ==
              offsetof(CUmemAllocationProp, allocFlags));
static_assert(offsetof(AllocationProperties, rdma_capable) ==
              offsetof(CUmemAllocationProp, allocFlags.gpuDirectRDMACapable));
static_assert(offsetof(AccessDescription, flags) == offsetof(CUmemAccessDesc, flags));

static_assert(kErrorOutOfMemory == CUDA_ERROR_OUT_OF_MEMORY);
static_assert(kErrorNotInitialized == CUDA_ERROR_NOT_INITIALIZED);
static_assert(kErrorNoDevice == CUDA_ERROR_NO_DEVICE);
static_assert(kErrorNotSupported == CUDA_ERROR_NOT_SUPPORTED);
static_assert(kErrorDeviceUnavailable == CUDA_ERROR_DEVICE_UNAVAILABLE);
static_assert(kErrorOperatingSystem == CUDA_ERROR_OPERATING_SYSTEM);
static_assert(kErrorUnknown == CUDA_ERROR_UNKNOWN);
static_assert(kComputeModeShared == CU_COMPUTEMODE_DEFAULT);
static_assert(kAttributeIntegrated == CU_DEVICE_ATTRIBUTE_INTEGRATED);
static_assert(kAttributeComputeMode == CU_DEVICE_ATTRIBUTE_COMPUTE_MODE);
static_assert(kAttributePageableAccess == CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS);
static_assert(kAttributeRdma == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
static_assert(kAttributeUsesHostPageTables ==
              CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES);
static_assert(kAttributeVirtualMemory == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
static_assert(kAttributeFileDescriptors ==
              CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
static_assert(kAttributeReadOnlyRegister == CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED);
static_assert(kAllocationPinned == CU_MEM_ALLOCATION_TYPE_PINNED);
static_assert(kHandleFileDescriptor == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
static_assert(kLocationDevice == CU_MEM_LOCATION_TYPE_DEVICE);
static_assert(kGranularityMinimum == CU_MEM_ALLOC_GRANULARITY_MINIMUM);
static_assert(kAccessRead == CU_MEM_ACCESS_FLAGS_PROT_READ);
static_assert(kAccessReadWrite == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
static_assert(kRegisterPortable == CU_MEMHOSTREGISTER_PORTABLE);
static_assert(kRegisterDeviceMap == CU_MEMHOSTREGISTER_DEVICEMAP);
static_assert(kRegisterReadOnly == CU_MEMHOSTREGISTER_READ_ONLY);
static_assert(kEventBlockingSync == CU_EVENT_BLOCKING_SYNC);
static_assert(kEventDisableTiming == CU_EVENT_DISABLE_TIMING);
static_assert(kNotCapturing == CU_STREAM_CAPTURE_STATUS_NONE);
static_assert(kCaptureModeRelaxed == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(kErrorCaptureImplicit == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
static_assert(kStreamNonBlocking == CU_STREAM_NON_BLOCKING);

}  // namespace
}  // namespace tensorbroker::cuda
