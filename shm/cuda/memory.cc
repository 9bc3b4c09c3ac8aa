#include "shm/cuda/memory.h"

#include <fcntl.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shm/os/errors.h"
#include "shm/scope_exit.h"
#include "shm/status_macros.h"

namespace tensorbroker::cuda {
namespace {

constexpr size_t kAlignment = 2 << 20;  // The most that a layout can ask for.

AllocationProperties PropertiesOf(const Device& device) {
  return {.location = {.id = device.handle}};
}

// Each step is undone only if it was done.
struct VirtualMapping : Mapping {
  ~VirtualMapping() {
    InContext(device.context, [this] {
      if (mapped) Api().cuMemUnmap(address, size);
      if (address != 0) Api().cuMemAddressFree(address, size);
      return absl::OkStatus();
    }).IgnoreError();
  }

  uint64_t size = 0;
  bool mapped = false;
};

struct Registration : Mapping {
  ~Registration() {
    if (start == nullptr) return;
    InContext(device.context, [this] { return TB_CUDA(cuMemHostUnregister, start); }).IgnoreError();
  }

  void* start = nullptr;
};

// The device's context is current. The mapping keeps the memory, so the handle may be released.
absl::StatusOr<Mapping::Shared> Map(const Device& device, Handle handle, uint64_t size,
                                    bool writable) {
  auto mapping = std::make_shared<VirtualMapping>();
  mapping->device = device;
  mapping->size = size;
  TB_RETURN_IF_ERROR(TB_CUDA(cuMemAddressReserve, &mapping->address, size, kAlignment, 0, 0));
  TB_RETURN_IF_ERROR(TB_CUDA(cuMemMap, mapping->address, size, 0, handle, 0));
  mapping->mapped = true;
  // By name, since on a coherent platform an imported handle may say that it is the host's.
  const AccessDescription access = {.location = {.id = device.handle},
                                    .flags = writable ? kAccessReadWrite : kAccessRead};
  TB_RETURN_IF_ERROR(TB_CUDA(cuMemSetAccess, mapping->address, size, &access, 1));
  return mapping;
}

}  // namespace

absl::StatusOr<uint64_t> AllocationSize(const Device& device, uint64_t size) {
  if (!device.Has(kAttributeVirtualMemory) || !device.Has(kAttributeFileDescriptors)) {
    return absl::FailedPreconditionError(
        absl::StrCat(device.name(), " cannot export its memory; use shm, which CUDA can register"));
  }
  const AllocationProperties properties = PropertiesOf(device);
  size_t granule = 0;
  TB_RETURN_IF_ERROR(
      TB_CUDA(cuMemGetAllocationGranularity, &granule, &properties, kGranularityMinimum));
  return (std::max<uint64_t>(size, 1) + granule - 1) / granule * granule;
}

absl::StatusOr<UniqueFd> Allocate(const Device& device, uint64_t size) {
  UniqueFd fd;
  absl::Status status = InContext(device.context, [&]() -> absl::Status {
    const AllocationProperties properties = PropertiesOf(device);
    Handle handle = 0;
    TB_RETURN_IF_ERROR(TB_CUDA(cuMemCreate, &handle, size, &properties, 0));
    const ScopeExit release([handle] { Api().cuMemRelease(handle); });
    TB_ASSIGN_OR_RETURN(const Mapping::Shared mapping,
                        Map(device, handle, size, /*writable=*/true));
    TB_RETURN_IF_ERROR(TB_CUDA(cuMemsetD8Async, mapping->address, 0, size, nullptr));
    TB_RETURN_IF_ERROR(TB_CUDA(cuStreamSynchronize, nullptr));
    int exported = -1;
    TB_RETURN_IF_ERROR(
        TB_CUDA(cuMemExportToShareableHandle, &exported, handle, kHandleFileDescriptor, 0));
    fd = UniqueFd(exported);
    return fcntl(exported, F_SETFD, FD_CLOEXEC) == 0 ? absl::OkStatus() : SystemError("fcntl");
  });
  if (!status.ok()) return status;
  return fd;
}

absl::StatusOr<Mapping::Shared> Import(const Device& device, int fd, uint64_t size, bool writable) {
  Mapping::Shared mapping;
  absl::Status status = InContext(device.context, [&]() -> absl::Status {
    Handle handle = 0;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes the number in a pointer.
    void* const shareable = reinterpret_cast<void*>(static_cast<uintptr_t>(fd));
    TB_RETURN_IF_ERROR(
        TB_CUDA(cuMemImportFromShareableHandle, &handle, shareable, kHandleFileDescriptor));
    const ScopeExit release([handle] { Api().cuMemRelease(handle); });
    TB_ASSIGN_OR_RETURN(mapping, Map(device, handle, size, writable));
    return absl::OkStatus();
  });
  if (!status.ok()) return status;
  return mapping;
}

absl::StatusOr<Mapping::Shared> Register(const Device& device, void* start, uint64_t size,
                                         bool writable) {
  unsigned flags = kRegisterPortable | kRegisterDeviceMap;
  if (!writable && device.Has(kAttributeReadOnlyRegister)) {
    flags |= kRegisterReadOnly;
  } else if (!writable && !device.Has(kAttributeUsesHostPageTables)) {
    return absl::FailedPreconditionError(absl::StrCat(
        device.name(),
        " cannot register read-only memory; use cuda memory, a writable handle, or a copy"));
  }
  auto registration = std::make_shared<Registration>();
  registration->device = device;
  absl::Status status = InContext(device.context, [&]() -> absl::Status {
    TB_RETURN_IF_ERROR(TB_CUDA(cuMemHostRegister, start, size, flags));
    registration->start = start;
    return TB_CUDA(cuMemHostGetDevicePointer, &registration->address, start, 0);
  });
  if (!status.ok()) return status;
  return registration;
}

}  // namespace tensorbroker::cuda
