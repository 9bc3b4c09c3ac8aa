#include "shm/cuda/device.h"

#include <algorithm>
#include <atomic>

#include "absl/strings/escaping.h"
#include "shm/format.h"
#include "shm/scope_exit.h"
#include "shm/status_macros.h"

namespace tensorbroker::cuda {
namespace {

std::array<std::atomic<Context>, kMaxDevices> primary_contexts;

absl::StatusOr<Device> First(const std::string& name,
                             absl::FunctionRef<bool(const Device&)> wanted) {
  TB_ASSIGN_OR_RETURN(const std::vector<Device> devices, Device::List());
  if (const auto found = std::ranges::find_if(devices, wanted); found != devices.end())
    return *found;
  return absl::FailedPreconditionError(
      Sprintf("GPU %s is not among the %d that this process can see; check CUDA_VISIBLE_DEVICES",
              name, devices.size()));
}

absl::StatusOr<Device> WithContext(absl::StatusOr<Device> device) {
  if (!device.ok()) return device;
  std::atomic<Context>& kept = primary_contexts[device->ordinal];
  device->context = kept;
  if (device->context != nullptr) return device;
  TB_RETURN_IF_ERROR(TB_CUDA(cuDevicePrimaryCtxRetain, &device->context, device->handle));
  // Another thread may have been first, and CloseAll releases each context once.
  if (kept.exchange(device->context) != nullptr) Api().cuDevicePrimaryCtxRelease(device->handle);
  return device;
}

}  // namespace

absl::StatusOr<std::vector<Device>> Device::List() {
  TB_RETURN_IF_ERROR(Load());
  int count = 0;
  TB_RETURN_IF_ERROR(TB_CUDA(cuDeviceGetCount, &count));
  std::vector<Device> devices;
  for (int ordinal = 0; ordinal < std::min(count, kMaxDevices); ++ordinal) {
    Device& device = devices.emplace_back(Device{.ordinal = ordinal});
    TB_RETURN_IF_ERROR(TB_CUDA(cuDeviceGet, &device.handle, ordinal));
    TB_RETURN_IF_ERROR(TB_CUDA(cuDeviceGetUuid_v2, &device.uuid, device.handle));
  }
  return devices;
}

absl::StatusOr<Device> Device::Identify(int ordinal) {
  return First(std::to_string(ordinal),
               [=](const Device& each) { return each.ordinal == ordinal; });
}

absl::StatusOr<Device> Device::Open(int ordinal) { return WithContext(Identify(ordinal)); }

absl::StatusOr<Device> Device::Find(const Uuid& uuid) {
  return WithContext(First(absl::BytesToHexString({uuid.data(), uuid.size()}),
                           [&](const Device& each) { return each.uuid == uuid; }));
}

absl::StatusOr<Device> Device::Current() {
  TB_RETURN_IF_ERROR(Load());
  Context context = nullptr;
  TB_RETURN_IF_ERROR(TB_CUDA(cuCtxGetCurrent, &context));
  if (context == nullptr) return Open(0);
  int handle = 0;
  TB_RETURN_IF_ERROR(TB_CUDA(cuCtxGetDevice, &handle));
  return WithContext(
      First(std::to_string(handle), [=](const Device& each) { return each.handle == handle; }));
}

void Device::CloseAll() {
  for (int ordinal = 0; ordinal < kMaxDevices; ++ordinal) {
    int handle = 0;
    if (primary_contexts[ordinal].exchange(nullptr) != nullptr &&
        Api().cuDeviceGet(&handle, ordinal) == 0) {
      Api().cuDevicePrimaryCtxRelease(handle);
    }
  }
}

int Device::Attribute(int attribute) const {
  int value = 0;
  return Api().cuDeviceGetAttribute(&value, attribute, handle) == 0 ? value : 0;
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
