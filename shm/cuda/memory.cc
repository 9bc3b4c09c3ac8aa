#include "shm/cuda/memory.h"

#include <fcntl.h>

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shm/cuda/barrier.h"
#include "shm/os/errors.h"
#include "shm/scope_exit.h"
#include "shm/status_macros.h"

namespace tensorbroker::cuda {
namespace {

constexpr size_t kAlignment = 2 << 20;  // The most that a layout can ask for.

AllocationProperties PropertiesOf(const Device& device) {
  return {.location = {.id = device.handle}};
}

// A network card can reach the memory only if that is asked for now. It is not worth a failure.
absl::StatusOr<Handle> Create(const Device& device, uint64_t size) {
  const AllocationProperties plain = PropertiesOf(device);
  AllocationProperties for_rdma = plain;
  for_rdma.rdma_capable = 1;
  Handle handle = 0;
  if (device.Has(kAttributeRdma) && Api().cuMemCreate(&handle, size, &for_rdma, 0) == 0)
    return handle;
  TB_RETURN_IF_ERROR(TB_CUDA(cuMemCreate, &handle, size, &plain, 0));
  return handle;
}

// Each step is undone only if it was done.
struct VirtualMapping : Mapping {
  ~VirtualMapping() {
    if (given_out) AwaitEveryGpu();  // cuMemUnmap need not wait.
    InContext(device.context, [this] {
      if (mapped) Api().cuMemUnmap(address, size);
      if (address != 0) Api().cuMemAddressFree(address, size);
      return absl::OkStatus();
    }).IgnoreError();
  }

  uint64_t size = 0;
  bool mapped = false;
  bool given_out = false;
};

struct HostMapping : Mapping {
  ~HostMapping() {
    if (address != 0) AwaitEveryGpu();
    if (registered == nullptr) return;
    InContext(device.context, [this] {
      return TB_CUDA(cuMemHostUnregister, registered);
    }).IgnoreError();
  }

  void* registered = nullptr;
};

// By name, since on a coherent platform an imported handle may say that it is the host's.
absl::Status Grant(const VirtualMapping& mapping, const Device& device, bool writable) {
  const AccessDescription access = {.location = {.id = device.handle},
                                    .flags = writable ? kAccessReadWrite : kAccessRead};
  return TB_CUDA(cuMemSetAccess, mapping.address, mapping.size, &access, 1);
}

// torch runs a copy between two peers on either of them. A peer that is refused, as it is past the
// hardware's limit on peers, is no reason to deny the memory to its own GPU.
void GrantToPeers(const VirtualMapping& mapping, bool writable) {
  for (const Device& other : Device::List().value_or(std::vector<Device>())) {
    if (other.handle == mapping.device.handle) continue;
    int is_peer = 0;
    Api().cuDeviceCanAccessPeer(&is_peer, other.handle, mapping.device.handle);
    if (is_peer != 0) Grant(mapping, other, writable).IgnoreError();
  }
}

// The device's context is current. The mapping keeps the memory, so the handle may be released.
absl::StatusOr<std::shared_ptr<VirtualMapping>> Map(const Device& device, Handle handle,
                                                    uint64_t size, bool writable) {
  auto mapping = std::make_shared<VirtualMapping>();
  mapping->device = device;
  mapping->size = size;
  TB_RETURN_IF_ERROR(TB_CUDA(cuMemAddressReserve, &mapping->address, size, kAlignment, 0, 0));
  TB_RETURN_IF_ERROR(TB_CUDA(cuMemMap, mapping->address, size, 0, handle, 0));
  mapping->mapped = true;
  TB_RETURN_IF_ERROR(Grant(*mapping, device, writable));
  return mapping;
}

}  // namespace

absl::StatusOr<uint64_t> Granularity(const Device& device) {
  if (!device.Has(kAttributeVirtualMemory) || !device.Has(kAttributeFileDescriptors)) {
    return absl::FailedPreconditionError(absl::StrCat(
        device.name(),
        " cannot export its memory; list shm after cuda, since CUDA can register that"));
  }
  const AllocationProperties properties = PropertiesOf(device);
  size_t granule = 0;
  TB_RETURN_IF_ERROR(
      TB_CUDA(cuMemGetAllocationGranularity, &granule, &properties, kGranularityMinimum));
  return granule;
}

absl::StatusOr<UniqueFd> Allocate(Device device, uint64_t size) {
  TB_RETURN_IF_ERROR(TB_CUDA(cuDevicePrimaryCtxRetain, &device.context, device.handle));
  const ScopeExit release_context([&device] { Api().cuDevicePrimaryCtxRelease(device.handle); });
  UniqueFd fd;
  absl::Status status = InContext(device.context, [&]() -> absl::Status {
    TB_ASSIGN_OR_RETURN(const Handle handle, Create(device, size));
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
  std::shared_ptr<VirtualMapping> mapping;
  absl::Status status = InContext(device.context, [&]() -> absl::Status {
    Handle handle = 0;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes the number in a pointer.
    void* const shareable = reinterpret_cast<void*>(static_cast<uintptr_t>(fd));
    TB_RETURN_IF_ERROR(
        TB_CUDA(cuMemImportFromShareableHandle, &handle, shareable, kHandleFileDescriptor));
    const ScopeExit release([handle] { Api().cuMemRelease(handle); });
    TB_ASSIGN_OR_RETURN(mapping, Map(device, handle, size, writable));
    GrantToPeers(*mapping, writable);
    mapping->given_out = true;
    return absl::OkStatus();
  });
  if (!status.ok()) return status;
  return mapping;
}

absl::StatusOr<Mapping::Shared> Register(const Device& device, void* start, uint64_t size,
                                         bool writable) {
  auto mapping = std::make_shared<HostMapping>();
  mapping->device = device;
  unsigned flags = kRegisterPortable | kRegisterDeviceMap;
  if (!writable && device.Has(kAttributeReadOnlyRegister)) {
    flags |= kRegisterReadOnly;
  } else if (!writable && !device.Has(kAttributeUsesHostPageTables)) {
    if (!device.Has(kAttributePageableAccess)) {
      return absl::FailedPreconditionError(absl::StrCat(
          device.name(),
          " cannot register read-only memory; use cuda memory, a writable handle, or a copy"));
    }
    mapping->address = reinterpret_cast<uintptr_t>(start);  // Its kernels fault the pages in.
    return mapping;
  }
  absl::Status status = InContext(device.context, [&]() -> absl::Status {
    TB_RETURN_IF_ERROR(TB_CUDA(cuMemHostRegister, start, size, flags));
    mapping->registered = start;
    return TB_CUDA(cuMemHostGetDevicePointer, &mapping->address, start, 0);
  });
  if (!status.ok()) return status;
  return mapping;
}

}  // namespace tensorbroker::cuda
