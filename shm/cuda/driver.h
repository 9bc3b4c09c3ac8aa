// NVIDIA's driver API, as far as it is used here. libcuda is opened at first use, and Debian has no
// cuda.h, so this declares it. tests/cuda/header_check.cc compares all of it with the real header.

#ifndef TENSORBROKER_SHM_CUDA_DRIVER_H_
#define TENSORBROKER_SHM_CUDA_DRIVER_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"

struct CUctx_st;
struct CUevent_st;
struct CUstream_st;

namespace tensorbroker::cuda {

using Result = int;
using Address = unsigned long long;  // CUdeviceptr.
using Handle = unsigned long long;   // CUmemGenericAllocationHandle.
using Context = CUctx_st*;
using Event = CUevent_st*;
using Stream = CUstream_st*;  // Null is the legacy default stream.
using HostFunction = void (*)(void*);
using Uuid = std::array<char, 16>;

inline constexpr Result kErrorOutOfMemory = 2;
inline constexpr Result kErrorNotInitialized = 3;
inline constexpr Result kErrorDeviceUnavailable = 46;
inline constexpr Result kErrorNoDevice = 100;
inline constexpr Result kErrorOperatingSystem = 304;
inline constexpr Result kErrorNotSupported = 801;
inline constexpr Result kErrorCaptureImplicit = 906;
inline constexpr Result kErrorUnknown = 999;

inline constexpr int kAttributeIntegrated = 18;
inline constexpr int kAttributeComputeMode = 20;
inline constexpr int kAttributePageableAccess = 88;
inline constexpr int kAttributeUsesHostPageTables = 100;
inline constexpr int kAttributeVirtualMemory = 102;
inline constexpr int kAttributeFileDescriptors = 103;
inline constexpr int kAttributeRdma = 110;
inline constexpr int kAttributeReadOnlyRegister = 113;

inline constexpr int kComputeModeShared = 0;
inline constexpr int kAllocationPinned = 1;
inline constexpr int kHandleFileDescriptor = 1;
inline constexpr int kLocationDevice = 1;
inline constexpr int kGranularityMinimum = 0;
inline constexpr int kAccessRead = 1;
inline constexpr int kAccessReadWrite = 3;
inline constexpr unsigned kRegisterPortable = 1;
inline constexpr unsigned kRegisterDeviceMap = 2;
inline constexpr unsigned kRegisterReadOnly = 8;
inline constexpr unsigned kEventBlockingSync = 1;
inline constexpr unsigned kEventDisableTiming = 2;
inline constexpr unsigned kStreamNonBlocking = 1;
inline constexpr int kNotCapturing = 0;
inline constexpr int kCaptureModeRelaxed = 2;

struct Location {
  int type = kLocationDevice;
  int id = 0;
};

struct AllocationProperties {
  int type = kAllocationPinned;
  int handle_types = kHandleFileDescriptor;
  Location location = {};
  void* win32_metadata = nullptr;
  uint8_t compression = 0;
  uint8_t rdma_capable = 0;
  std::array<uint8_t, 6> other_flags = {};
};

struct AccessDescription {
  Location location = {};
  int flags = 0;
};

// Each function: its name, the ending of its symbol, and its parameters.
#define TB_CUDA_FUNCTIONS(X)                                                         \
  X(cuCtxGetCurrent, , Context*)                                                     \
  X(cuCtxGetDevice, , int*)                                                          \
  X(cuCtxPopCurrent, _v2, Context*)                                                  \
  X(cuCtxPushCurrent, _v2, Context)                                                  \
  X(cuCtxSynchronize, , )                                                            \
  X(cuDeviceCanAccessPeer, , int*, int, int)                                         \
  X(cuDeviceGet, , int*, int)                                                        \
  X(cuDeviceGetAttribute, , int*, int, int)                                          \
  X(cuDeviceGetCount, , int*)                                                        \
  X(cuDeviceGetName, , char*, int, int)                                              \
  X(cuDeviceGetUuid_v2, , Uuid*, int)                                                \
  X(cuDevicePrimaryCtxGetState, , int, unsigned*, int*)                              \
  X(cuDevicePrimaryCtxRelease, _v2, int)                                             \
  X(cuDevicePrimaryCtxRetain, , Context*, int)                                       \
  X(cuDeviceTotalMem, _v2, size_t*, int)                                             \
  X(cuEventCreate, , Event*, unsigned)                                               \
  X(cuEventDestroy, _v2, Event)                                                      \
  X(cuEventRecord, , Event, Stream)                                                  \
  X(cuEventSynchronize, , Event)                                                     \
  X(cuGetErrorName, , Result, const char**)                                          \
  X(cuInit, , unsigned)                                                              \
  X(cuLaunchHostFunc, , Stream, HostFunction, void*)                                 \
  X(cuMemAddressFree, , Address, size_t)                                             \
  X(cuMemAddressReserve, , Address*, size_t, size_t, Address, unsigned long long)    \
  X(cuMemAlloc, _v2, Address*, size_t)                                               \
  X(cuMemCreate, , Handle*, size_t, const AllocationProperties*, unsigned long long) \
  X(cuMemExportToShareableHandle, , void*, Handle, int, unsigned long long)          \
  X(cuMemFree, _v2, Address)                                                         \
  X(cuMemGetAllocationGranularity, , size_t*, const AllocationProperties*, int)      \
  X(cuMemHostGetDevicePointer, _v2, Address*, void*, unsigned)                       \
  X(cuMemHostRegister, _v2, void*, size_t, unsigned)                                 \
  X(cuMemHostUnregister, , void*)                                                    \
  X(cuMemImportFromShareableHandle, , Handle*, void*, int)                           \
  X(cuMemMap, , Address, size_t, size_t, Handle, unsigned long long)                 \
  X(cuMemRelease, , Handle)                                                          \
  X(cuMemSetAccess, , Address, size_t, const AccessDescription*, size_t)             \
  X(cuMemUnmap, , Address, size_t)                                                   \
  X(cuMemcpyDtoDAsync, _v2, Address, Address, size_t, Stream)                        \
  X(cuMemcpyDtoHAsync, _v2, void*, Address, size_t, Stream)                          \
  X(cuMemcpyHtoDAsync, _v2, Address, const void*, size_t, Stream)                    \
  X(cuMemsetD8Async, , Address, unsigned char, size_t, Stream)                       \
  X(cuStreamCreate, , Stream*, unsigned)                                             \
  X(cuStreamDestroy, _v2, Stream)                                                    \
  X(cuStreamGetCtx, , Stream, Context*)                                              \
  X(cuStreamIsCapturing, , Stream, int*)                                             \
  X(cuStreamSynchronize, , Stream)                                                   \
  X(cuThreadExchangeStreamCaptureMode, , int*)

struct Driver {
#define TB_CUDA_MEMBER(name, ending, ...) Result (*name)(__VA_ARGS__) = nullptr;
  TB_CUDA_FUNCTIONS(TB_CUDA_MEMBER)
#undef TB_CUDA_MEMBER
};

inline constexpr char kLibrary[] = "libcuda.so.1";

// Opens and initialises the driver, unless that has been done. Thread-safe.
absl::Status Load();

// Once Load has succeeded.
const Driver& Api();

absl::Status ToStatus(Result result, const char* function);

// Calls a function of the driver, and gives a status that names it.
#define TB_CUDA(function, ...) \
  ::tensorbroker::cuda::ToStatus(::tensorbroker::cuda::Api().function(__VA_ARGS__), #function)

}  // namespace tensorbroker::cuda

#endif  // TENSORBROKER_SHM_CUDA_DRIVER_H_
