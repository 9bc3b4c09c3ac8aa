// Virtual memory and registered memory. A device's address is one that the CPU faults on.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <string>

#include "tests/cuda/stand_in/stand_in.h"

namespace tensorbroker::cuda {
namespace {

namespace fs = std::filesystem;

constexpr size_t kGranule = 2 << 20;

struct Allocation {
  int fd = -1;
  size_t size = 0;
  int gpu = 0;
  bool exportable = false;
  int rdma_capable = 0;
};

struct Range {
  size_t size = 0;
  std::shared_ptr<std::byte> bytes;
  int gpu = -1;                    // -1 for the host's memory, which every device reaches.
  std::map<int, int> access = {};  // By device.
};

struct State {
  std::mutex mutex;
  Handle last_handle = 0;
  std::map<Handle, Allocation> allocations;
  std::map<Address, size_t> reservations;
  std::map<Address, Range> ranges;
};
State& state = *new State;

// From a memfd's name, which ends in "GPU:SIZE:RDMA:PID.HANDLE".
bool Parse(const std::string& text, Allocation& allocation) {
  const size_t start = text.find("cuda-stand-in:");
  return start != std::string::npos &&
         std::sscanf(&text[start], "cuda-stand-in:%*u:%d:%zu:%d:", &allocation.gpu,
                     &allocation.size, &allocation.rdma_capable) == 3;
}

// What some process has open or mapped.
size_t BytesInUse(int gpu) {
  size_t bytes = 0;
  for (const std::string& name : NamesInUse(NamePrefix("cuda-stand-in"))) {
    if (Allocation allocation; Parse(name, allocation) && allocation.gpu == gpu)
      bytes += allocation.size;
  }
  return bytes;
}

// What this process's own page tables allow, as kAccessRead or kAccessReadWrite, or else 0.
int HostAccess(Address address) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    Address start = 0, end = 0;
    char read = 0, write = 0;
    if (std::sscanf(line.c_str(), "%llx-%llx %c%c", &start, &end, &read, &write) == 4 &&
        start <= address && address < end)
      return write == 'w' ? kAccessReadWrite : read == 'r' ? kAccessRead : 0;
  }
  return 0;
}

// The last entry that starts at or before `address`, or the end.
template <typename Map>
auto AtOrBefore(Map& map, Address address) {
  const auto after = map.upper_bound(address);
  return after == map.begin() ? map.end() : std::prev(after);
}

void* PointerTo(Address address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace

std::string NamePrefix(const std::string& kind) {
  const char* const folder = std::getenv("TENSORBROKER_DIR");
  return kind + ":" + std::to_string(std::hash<std::string>()(folder != nullptr ? folder : "")) +
         ":";
}

std::set<std::string> NamesInUse(const std::string& prefix) {
  std::set<std::string> names;
  const auto note = [&names, &prefix](const std::string& text) {
    if (const size_t start = text.find(prefix); start != std::string::npos)
      names.insert(text.substr(start));
  };
  std::error_code gone;
  for (const auto& process : fs::directory_iterator("/proc")) {
    if (std::isdigit(process.path().filename().string()[0]) == 0) continue;
    for (fs::directory_iterator fd(process.path() / "fd", gone); fd != fs::directory_iterator();
         fd.increment(gone))
      note(fs::read_symlink(*fd, gone));
    std::ifstream maps(process.path() / "maps");
    for (std::string line; std::getline(maps, line);) note(line);
  }
  return names;
}

std::shared_ptr<std::byte> Reach(int device, Address address, size_t size, bool writes) {
  const int needed = writes ? kAccessReadWrite : kAccessRead;
  const std::lock_guard lock(state.mutex);
  const auto found = AtOrBefore(state.ranges, address);
  if (found == state.ranges.end() || address + size > found->first + found->second.size) {
    if (Attribute(kAttributePageableAccess) == 0 || (HostAccess(address) & needed) != needed)
      return nullptr;
    return {static_cast<std::byte*>(PointerTo(address)), [](std::byte*) {}};
  }
  Range& range = found->second;
  if ((range.access[range.gpu < 0 ? -1 : device] & needed) != needed) return nullptr;
  return {range.bytes, range.bytes.get() + (address - found->first)};
}

Result cuMemGetAllocationGranularity(size_t* granule, const AllocationProperties* properties,
                                     int option) {
  TB_CUDA_REQUIRE(CheckDriver());
  *granule = kGranule;
  return option == kGranularityMinimum && PhysicalGpu(properties->location.id) >= 0
             ? 0
             : kErrorInvalidValue;
}

Result cuMemCreate(Handle* handle, size_t size, const AllocationProperties* properties,
                   unsigned long long flags) {
  TB_CUDA_REQUIRE(CheckContext());
  const int gpu = PhysicalGpu(properties->location.id);
  if (size == 0 || size % kGranule != 0 || flags != 0 || gpu < 0 ||
      properties->type != kAllocationPinned || properties->location.type != kLocationDevice) {
    return kErrorInvalidValue;
  }
  const bool exportable = properties->handle_types == kHandleFileDescriptor;
  if (exportable && Attribute(kAttributeFileDescriptors) == 0) return kErrorNotSupported;
  if (properties->rdma_capable != 0 && Attribute(kAttributeRdma) == 0) return kErrorInvalidDevice;
  if (size > GpuBytes()) return kErrorOutOfMemory;
  const std::lock_guard lock(state.mutex);
  *handle = ++state.last_handle;
  const std::string name = NamePrefix("cuda-stand-in") + std::to_string(gpu) + ":" +
                           std::to_string(size) + ":" + std::to_string(properties->rdma_capable) +
                           ":" + std::to_string(getpid()) + "." + std::to_string(*handle);
  const int fd = memfd_create(name.c_str(), MFD_CLOEXEC);
  const std::string stale(kGranule, '\xa5');  // The driver does not promise zeros.
  for (size_t done = 0; done < size; done += kGranule) {
    if (write(fd, stale.data(), kGranule) != std::ssize(stale)) return close(fd), kErrorOutOfMemory;
  }
  state.allocations[*handle] = {fd, size, gpu, exportable, properties->rdma_capable};
  return 0;
}

Result cuMemGetAllocationPropertiesFromHandle(AllocationProperties* properties, Handle handle) {
  TB_CUDA_REQUIRE(CheckDriver());
  const std::lock_guard lock(state.mutex);
  const auto found = state.allocations.find(handle);
  if (found == state.allocations.end()) return kErrorInvalidValue;
  *properties = {.rdma_capable = static_cast<uint8_t>(found->second.rdma_capable)};
  return 0;
}

Result cuMemRelease(Handle handle) {
  TB_CUDA_REQUIRE(CheckDriver());
  const std::lock_guard lock(state.mutex);
  const auto node = state.allocations.extract(handle);
  return node.empty() ? kErrorInvalidValue : close(node.mapped().fd);
}

Result cuMemExportToShareableHandle(void* shareable, Handle handle, int type,
                                    unsigned long long flags) {
  TB_CUDA_REQUIRE(CheckContext());
  const std::lock_guard lock(state.mutex);
  const auto found = state.allocations.find(handle);
  if (found == state.allocations.end() || !found->second.exportable ||
      type != kHandleFileDescriptor || flags != 0)
    return kErrorInvalidValue;
  *static_cast<int*>(shareable) = dup(found->second.fd);
  return 0;
}

Result cuMemImportFromShareableHandle(Handle* handle, void* shareable, int type) {
  TB_CUDA_REQUIRE(CheckContext());
  const auto fd = static_cast<int>(reinterpret_cast<uintptr_t>(shareable));
  std::error_code closed;
  Allocation allocation;
  if (type != kHandleFileDescriptor ||
      !Parse(fs::read_symlink("/proc/self/fd/" + std::to_string(fd), closed), allocation))
    return kErrorInvalidValue;
  allocation.fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
  const std::lock_guard lock(state.mutex);
  state.allocations[*handle = ++state.last_handle] = allocation;
  return 0;
}

Result cuMemAddressReserve(Address* address, size_t size, size_t alignment, Address /*hint*/,
                           unsigned long long flags) {
  TB_CUDA_REQUIRE(CheckContext());
  if (size == 0 || size % getpagesize() != 0 || (alignment & (alignment - 1)) != 0 ||
      alignment > kGranule || flags != 0)
    return kErrorInvalidValue;
  const auto start = reinterpret_cast<Address>(
      mmap(nullptr, size + kGranule, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  *address = (start / kGranule + 1) * kGranule;
  munmap(PointerTo(start), *address - start);
  munmap(PointerTo(*address + size), start + kGranule - *address);
  const std::lock_guard lock(state.mutex);
  state.reservations[*address] = size;
  return 0;
}

Result cuMemAddressFree(Address address, size_t size) {
  TB_CUDA_REQUIRE(CheckDriver());
  const std::lock_guard lock(state.mutex);
  const auto found = state.reservations.find(address);
  if (found == state.reservations.end() || found->second != size || state.ranges.contains(address))
    return kErrorInvalidValue;
  state.reservations.erase(found);
  return munmap(PointerTo(address), size);
}

Result cuMemMap(Address address, size_t size, size_t offset, Handle handle,
                unsigned long long flags) {
  TB_CUDA_REQUIRE(CheckContext());
  const std::lock_guard lock(state.mutex);
  const auto reserved = AtOrBefore(state.reservations, address);
  const auto found = state.allocations.find(handle);
  if (reserved == state.reservations.end() || address + size > reserved->first + reserved->second ||
      found == state.allocations.end() || size > found->second.size ||
      (address | size) % kGranule != 0 || offset != 0 || flags != 0 ||
      state.ranges.contains(address)) {
    return kErrorInvalidValue;
  }
  void* const bytes = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, found->second.fd, 0);
  if (bytes == MAP_FAILED) return kErrorOutOfMemory;
  madvise(bytes, size, MADV_DONTFORK);
  state.ranges[address] = {
      size,
      {static_cast<std::byte*>(bytes), [size](std::byte* start) { munmap(start, size); }},
      found->second.gpu};
  return 0;
}

Result cuMemSetAccess(Address address, size_t size, const AccessDescription* access, size_t count) {
  TB_CUDA_REQUIRE(CheckContext());
  const std::lock_guard lock(state.mutex);
  const auto found = state.ranges.find(address);
  if (found == state.ranges.end() || found->second.size != size || count != 1 ||
      access->location.type != kLocationDevice)
    return kErrorInvalidValue;
  const int gpu = PhysicalGpu(access->location.id);
  if (gpu != found->second.gpu && !ArePeers(gpu, found->second.gpu)) return kErrorInvalidDevice;
  found->second.access[access->location.id] = access->flags;
  return 0;
}

// It does not wait for kernels, and one that has yet to use the memory then faults.
Result cuMemUnmap(Address address, size_t size) {
  TB_CUDA_REQUIRE(CheckDriver());
  const std::lock_guard lock(state.mutex);
  const auto found = state.ranges.find(address);
  if (found == state.ranges.end() || found->second.size != size) return kErrorInvalidValue;
  state.ranges.erase(found);
  return 0;
}

Result cuMemAlloc_v2(Address* address, size_t size) {
  TB_CUDA_REQUIRE(CheckContext());
  size = (size / kGranule + 1) * kGranule;
  TB_CUDA_REQUIRE(cuMemAddressReserve(address, size, 0, 0, 0));
  const int device = CurrentContext()->device;
  const std::lock_guard lock(state.mutex);
  state.ranges[*address] = {size,
                            {new std::byte[size], std::default_delete<std::byte[]>()},
                            PhysicalGpu(device),
                            {{device, kAccessReadWrite}}};
  return 0;
}

Result cuMemFree_v2(Address address) {
  TB_CUDA_REQUIRE(CheckContext());
  if (std::getenv("CUDA_STAND_IN_HASTY_FREE") == nullptr) TB_CUDA_REQUIRE(AwaitStreams());
  std::unique_lock lock(state.mutex);
  const auto range = state.ranges.extract(address);
  lock.unlock();
  return range.empty() ? kErrorInvalidValue : cuMemAddressFree(address, range.mapped().size);
}

Result cuMemGetInfo_v2(size_t* free, size_t* total) {
  TB_CUDA_REQUIRE(CheckContext());
  *total = GpuBytes();
  *free = GpuBytes() - BytesInUse(PhysicalGpu(CurrentContext()->device));
  return 0;
}

Result cuMemHostRegister_v2(void* start, size_t size, unsigned flags) {
  TB_CUDA_REQUIRE(CheckContext());
  const auto address = reinterpret_cast<Address>(start);
  const bool read_only = (flags & kRegisterReadOnly) != 0;
  if (read_only && Attribute(kAttributeReadOnlyRegister) == 0) return kErrorNotSupported;
  if (size == 0 || (!read_only && HostAccess(address) != kAccessReadWrite))
    return kErrorInvalidValue;
  const std::lock_guard lock(state.mutex);
  const auto before = AtOrBefore(state.ranges, address + size - 1);
  if (before != state.ranges.end() && before->first + before->second.size > address)
    return kErrorAlreadyRegistered;
  const int access = (flags & kRegisterDeviceMap) == 0 ? 0
                     : read_only                       ? kAccessRead
                                                       : kAccessReadWrite;
  state.ranges[address] = {
      size, {static_cast<std::byte*>(start), [](std::byte*) {}}, -1, {{-1, access}}};
  return 0;
}

Result cuMemHostGetDevicePointer_v2(Address* address, void* start, unsigned flags) {
  TB_CUDA_REQUIRE(CheckContext());
  *address = reinterpret_cast<Address>(start);
  return flags == 0 && Reach(0, *address, 1, false) != nullptr ? 0 : kErrorInvalidValue;
}

Result cuMemHostUnregister(void* start) {
  TB_CUDA_REQUIRE(CheckDriver());
  const std::lock_guard lock(state.mutex);
  return state.ranges.erase(reinterpret_cast<Address>(start)) == 1 ? 0 : kErrorNotRegistered;
}

}  // namespace tensorbroker::cuda
