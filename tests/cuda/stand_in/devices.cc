// Initialisation, devices and contexts.

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <sstream>
#include <string_view>

#include "tests/cuda/stand_in/stand_in.h"

namespace tensorbroker::cuda {
namespace {

std::atomic<pid_t> initialised_by = 0;
// No destructor, since a thread may call in while its own storage is being destroyed.
thread_local std::array<Context, 16> context_stack;
thread_local size_t context_depth = 0;

constexpr int kComputeModeExclusive = 3;

CUctx_st& PrimaryContext(int device) {
  static auto& contexts = *new std::array<CUctx_st, 2>{{{.device = 0}, {.device = 1}}};
  return contexts[device];
}

int Setting(const char* name, int otherwise) {
  const char* const value = std::getenv(name);
  return value != nullptr ? std::atoi(value) : otherwise;
}

std::vector<int> VisibleGpus() {
  const char* const chosen = std::getenv("CUDA_VISIBLE_DEVICES");
  std::vector<int> gpus;
  for (const char each : std::string_view(chosen != nullptr ? chosen : "0,1")) {
    if (each == '0' || each == '1') gpus.push_back(each - '0');
  }
  return gpus;
}

Result CheckDevice(int device) {
  TB_CUDA_REQUIRE(CheckDriver());
  return PhysicalGpu(device) < 0 ? kErrorInvalidDevice : 0;
}

}  // namespace

Result CheckDriver() {
  if (in_host_function) return kErrorNotPermitted;
  return initialised_by == getpid() ? 0 : kErrorNotInitialized;
}

Result CheckContext() {
  TB_CUDA_REQUIRE(CheckDriver());
  return CurrentContext() == nullptr ? kErrorInvalidContext : CurrentContext()->fault.load();
}

Context CurrentContext() { return context_depth == 0 ? nullptr : context_stack[context_depth - 1]; }

int PhysicalGpu(int device) {
  static const auto& gpus = *new std::vector(VisibleGpus());
  return device >= 0 && device < std::ssize(gpus) ? gpus[device] : -1;
}

int Attribute(int attribute) {
  const char* const changes = std::getenv("CUDA_STAND_IN_ATTRIBUTES");
  std::istringstream text(changes != nullptr ? changes : "");
  int number = 0, value = 0;
  for (char equals = 0; text >> number >> equals >> value;) {
    if (number == attribute) return value;
  }
  return attribute == kAttributeVirtualMemory || attribute == kAttributeFileDescriptors ||
                 attribute == kAttributeRdma || attribute == kAttributeReadOnlyRegister
             ? 1
             : 0;
}

bool ArePeers(int gpu, int other_gpu) {
  return gpu >= 0 && other_gpu >= 0 && gpu != other_gpu &&
         Setting("CUDA_STAND_IN_NO_PEERS", 0) == 0;
}

size_t GpuBytes() { return static_cast<size_t>(Setting("CUDA_STAND_IN_MIB", 4096)) << 20; }

Result cuInit(unsigned flags) {
  if (flags != 0) return kErrorInvalidValue;
  TB_CUDA_REQUIRE(Setting("CUDA_STAND_IN_INIT_ERROR", 0));
  if (PhysicalGpu(0) < 0) return kErrorNoDevice;
  pid_t none = 0;
  initialised_by.compare_exchange_strong(none, getpid());
  return CheckDriver();
}

Result cuGetErrorName(Result error, const char** name) {
  static const auto& names =
      *new std::map<Result, const char*>{{kErrorInvalidValue, "CUDA_ERROR_INVALID_VALUE"},
                                         {kErrorOutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY"},
                                         {kErrorNotInitialized, "CUDA_ERROR_NOT_INITIALIZED"},
                                         {kErrorDeviceUnavailable, "CUDA_ERROR_DEVICE_UNAVAILABLE"},
                                         {kErrorNoDevice, "CUDA_ERROR_NO_DEVICE"},
                                         {kErrorInvalidDevice, "CUDA_ERROR_INVALID_DEVICE"},
                                         {kErrorInvalidContext, "CUDA_ERROR_INVALID_CONTEXT"},
                                         {kErrorInvalidHandle, "CUDA_ERROR_INVALID_HANDLE"},
                                         {kErrorIllegalAddress, "CUDA_ERROR_ILLEGAL_ADDRESS"},
                                         {kErrorNotPermitted, "CUDA_ERROR_NOT_PERMITTED"},
                                         {kErrorNotSupported, "CUDA_ERROR_NOT_SUPPORTED"}};
  *name = names.contains(error) ? names.at(error) : nullptr;
  return *name != nullptr ? 0 : kErrorInvalidValue;
}

Result cuDeviceGetCount(int* count) {
  TB_CUDA_REQUIRE(CheckDriver());
  *count = PhysicalGpu(1) < 0 ? 1 : 2;
  return 0;
}

Result cuDeviceGet(int* device, int ordinal) { return CheckDevice(*device = ordinal); }

Result cuDeviceGetName(char* name, int size, int device) {
  std::snprintf(name, size, "Stand-in GPU %d", PhysicalGpu(device));
  return CheckDevice(device);
}

Result cuDeviceGetUuid_v2(Uuid* uuid, int device) {
  uuid->fill(static_cast<char>(0x11 * (PhysicalGpu(device) + 1)));
  return CheckDevice(device);
}

Result cuDeviceGetAttribute(int* value, int attribute, int device) {
  *value = Attribute(attribute);
  return CheckDevice(device);
}

Result cuDeviceTotalMem_v2(size_t* bytes, int device) {
  *bytes = GpuBytes();
  return CheckDevice(device);
}

Result cuDeviceCanAccessPeer(int* can, int device, int peer) {
  TB_CUDA_REQUIRE(CheckDevice(peer));
  *can = ArePeers(PhysicalGpu(device), PhysicalGpu(peer)) ? 1 : 0;
  return CheckDevice(device);
}

Result cuDevicePrimaryCtxRetain(Context* context, int device) {
  TB_CUDA_REQUIRE(CheckDevice(device));
  CUctx_st& primary = PrimaryContext(device);
  const std::lock_guard lock(primary.mutex);
  if (primary.retained == 0) {
    const std::string name = NamePrefix("cuda-context") + std::to_string(PhysicalGpu(device));
    if (Attribute(kAttributeComputeMode) == kComputeModeExclusive && !NamesInUse(name).empty())
      return kErrorDeviceUnavailable;
    primary.marker = memfd_create(name.c_str(), MFD_CLOEXEC);
  }
  ++primary.retained;
  *context = &primary;
  return 0;
}

// A fault stays even so, as it does until a real process ends.
Result cuDevicePrimaryCtxRelease_v2(int device) {
  TB_CUDA_REQUIRE(CheckDevice(device));
  CUctx_st& primary = PrimaryContext(device);
  const std::lock_guard lock(primary.mutex);
  if (primary.retained == 0) return kErrorInvalidContext;
  return --primary.retained == 0 ? close(primary.marker) : 0;
}

Result cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
  TB_CUDA_REQUIRE(CheckDevice(device));
  CUctx_st& primary = PrimaryContext(device);
  const std::lock_guard lock(primary.mutex);
  *flags = 0;
  *active = primary.retained > 0 ? 1 : 0;
  return 0;
}

Result cuCtxPushCurrent_v2(Context context) {
  TB_CUDA_REQUIRE(CheckDriver());
  if (context == nullptr) return kErrorInvalidContext;
  context_stack.at(context_depth++) = context;
  return 0;
}

Result cuCtxPopCurrent_v2(Context* context) {
  TB_CUDA_REQUIRE(CheckDriver());
  if (context_depth == 0) return kErrorInvalidContext;
  *context = context_stack[--context_depth];
  return 0;
}

Result cuCtxGetCurrent(Context* context) {
  *context = CurrentContext();
  return CheckDriver();
}

Result cuCtxGetDevice(int* device) {
  TB_CUDA_REQUIRE(CheckContext());
  *device = CurrentContext()->device;
  return 0;
}

}  // namespace tensorbroker::cuda
