#include "shm/cuda/device.h"

#include <algorithm>
#include <atomic>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "shm/scope_exit.h"
#include "shm/status_macros.h"

namespace tensorbroker::cuda {
namespace {

std::array<std::atomic<Context>, kMaxDevices> primary_contexts;

absl::StatusOr<int> CountDevices() {
  TB_RETURN_IF_ERROR(Load());
  int count = 0;
  TB_RETURN_IF_ERROR(TB_CUDA(cuDeviceGetCount, &count));
  return std::min(count, kMaxDevices);
}

absl::StatusOr<Device> Identify(int ordinal) {
  Device device{.ordinal = ordinal};
  TB_RETURN_IF_ERROR(TB_CUDA(cuDeviceGet, &device.handle, ordinal));
  TB_RETURN_IF_ERROR(TB_CUDA(cuDeviceGetUuid_v2, &device.uuid, device.handle));
  return device;
}

absl::StatusOr<Device> OpenFirst(absl::FunctionRef<bool(const Device&)> wanted) {
  TB_ASSIGN_OR_RETURN(const int count, CountDevices());
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    TB_ASSIGN_OR_RETURN(Device device, Identify(ordinal));
    if (!wanted(device)) continue;
    device.context = primary_contexts[ordinal];
    if (device.context == nullptr) {
      TB_RETURN_IF_ERROR(TB_CUDA(cuDevicePrimaryCtxRetain, &device.context, device.handle));
      primary_contexts[ordinal] = device.context;
    }
    return device;
  }
  return absl::NotFoundError(
      absl::StrFormat("is not among the %d that this process can see", count));
}

absl::StatusOr<Device> Named(absl::StatusOr<Device> device, const std::string& name) {
  if (!absl::IsNotFound(device.status())) return device;
  return absl::FailedPreconditionError(
      absl::StrFormat("GPU %s %s; check CUDA_VISIBLE_DEVICES", name, device.status().message()));
}

}  // namespace

absl::StatusOr<Device> Device::Open(int ordinal) {
  return Named(OpenFirst([=](const Device& each) { return each.ordinal == ordinal; }),
               std::to_string(ordinal));
}

absl::StatusOr<Device> Device::Find(const Uuid& uuid) {
  return Named(OpenFirst([&](const Device& each) { return each.uuid == uuid; }),
               absl::BytesToHexString({uuid.data(), uuid.size()}));
}

absl::StatusOr<Device> Device::Current() {
  TB_RETURN_IF_ERROR(Load());
  Context context = nullptr;
  TB_RETURN_IF_ERROR(TB_CUDA(cuCtxGetCurrent, &context));
  if (context == nullptr) return Open(0);
  int handle = 0;
  TB_RETURN_IF_ERROR(TB_CUDA(cuCtxGetDevice, &handle));
  return OpenFirst([=](const Device& each) { return each.handle == handle; });
}

bool Device::Has(int attribute) const {
  int value = 0;
  return Api().cuDeviceGetAttribute(&value, attribute, handle) == 0 && value != 0;
}

std::string Device::name() const {
  std::array<char, 256> text = {};
  Api().cuDeviceGetName(text.data(), text.size() - 1, handle);
  return text.data();
}

absl::Status InContext(Context context, absl::FunctionRef<absl::Status()> calls) {
  TB_RETURN_IF_ERROR(TB_CUDA(cuCtxPushCurrent, context));
  const ScopeExit pop([&context] { Api().cuCtxPopCurrent(&context); });
  int mode = kCaptureModeRelaxed;
  TB_RETURN_IF_ERROR(TB_CUDA(cuThreadExchangeStreamCaptureMode, &mode));
  const ScopeExit restore([&mode] { Api().cuThreadExchangeStreamCaptureMode(&mode); });
  return calls();
}

}  // namespace tensorbroker::cuda
