// Initialisation, devices and contexts.

#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string_view>

#include "tests/cuda/stand_in/stand_in.h"

namespace tensorbroker::cuda {
namespace {

std::atomic<pid_t> initialised_by = 0;
// No destructor, since a thread may call in while its own storage is being destroyed.
thread_local std::array<Context, 16> context_stack;
thread_local size_t context_depth = 0;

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

bool IsJetson() { return std::getenv("CUDA_STAND_IN_JETSON") != nullptr; }

Result cuInit(unsigned flags) {
  if (flags != 0) return kErrorInvalidValue;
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
  const bool lacking =
      attribute == kAttributeFileDescriptors || attribute == kAttributeReadOnlyRegister;
  *value = attribute == kAttributeVirtualMemory || (lacking && !IsJetson()) ? 1 : 0;
  return CheckDevice(device);
}

Result cuDevicePrimaryCtxRetain(Context* context, int device) {
  static auto& contexts = *new std::array<CUctx_st, 2>{{{.device = 0}, {.device = 1}}};
  TB_CUDA_REQUIRE(CheckDevice(device));
  *context = &contexts[device];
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
