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
constexpr size_t kGpuBytes = size_t{4} << 30;

struct Allocation {
  int fd = -1;
  size_t size = 0;
  int gpu = 0;
  bool exportable = false;
};

struct Range {
  size_t size = 0;
  std::shared_ptr<std::byte> bytes;
  int gpu = -1;               // -1 for the host's memory, which every device reaches.
  std::map<int, int> access;  // By device.
};

struct State {
  std::mutex mutex;
  Handle last_handle = 0;
  std::map<Handle, Allocation> allocations;
  std::map<Address, size_t> reservations;
  std::map<Address, Range> ranges;
};
State& state = *new State;

// The processes of one test share a daemon's folder, and so count each other's memory alone.
std::string NamePrefix() {
  const char* const folder = std::getenv("TENSORBROKER_DIR");
  return "cuda-stand-in:" +
         std::to_string(std::hash<std::string>()(folder != nullptr ? folder : "")) + ":";
}

// From a memfd's name, which ends in "GPU:SIZE:PID.HANDLE".
bool Parse(const std::string& text, Allocation& allocation) {
  const size_t start = text.find("cuda-stand-in:");
  return start != std::string::npos &&
         std::sscanf(&text[start], "cuda-stand-in:%*u:%d:%zu:", &allocation.gpu,
                     &allocation.size) == 2;
}

// What some process has open or mapped.
size_t BytesInUse(int gpu) {
  std::set<std::string> names;
  const auto note = [&names, prefix = NamePrefix()](const std::string& text) {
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
  size_t bytes = 0;
  for (const std::string& name : names) {
    if (Allocation allocation; Parse(name, allocation) && allocation.gpu == gpu)
      bytes += allocation.size;
  }
  return bytes;
}

bool IsWritable(Address address) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    Address start = 0, end = 0;
    char write = 0;
    if (std::sscanf(line.c_str(), "%llx-%llx %*c%c", &start, &end, &write) == 3 &&
        start <= address && address < end)
      return write == 'w';
  }
  return false;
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

std::shared_ptr<std::byte> Reach(int device, Address address, size_t size, bool writes) {
  const std::lock_guard lock(state.mutex);
  const auto found = AtOrBefore(state.ranges, address);
  if (found == state.ranges.end() || address + size > found->first + found->second.size)
    return nullptr;
  Range& range = found->second;
  const int needed = writes ? kAccessReadWrite : kAccessRead;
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
  if (exportable && IsJetson()) return kErrorNotSupported;
  if (size > kGpuBytes) return kErrorOutOfMemory;
  const std::lock_guard lock(state.mutex);
  *handle = ++state.last_handle;
  const std::string name = NamePrefix() + std::to_string(gpu) + ":" + std::to_string(size) + ":" +
                           std::to_string(getpid()) + "." + std::to_string(*handle);
  const int fd = memfd_create(name.c_str(), MFD_CLOEXEC);
  const std::string stale(kGranule, '\xa5');  // The driver does not promise zeros.
  for (size_t done = 0; done < size; done += kGranule) {
    if (write(fd, stale.data(), kGranule) != std::ssize(stale)) return close(fd), kErrorOutOfMemory;
  }
  state.allocations[*handle] = {fd, size, gpu, exportable};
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
  if (PhysicalGpu(access->location.id) != found->second.gpu)
    return kErrorInvalidDevice;  // They are no peers.
  found->second.access[access->location.id] = access->flags;
  return 0;
}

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
  const AllocationProperties properties = {.handle_types = 0,
                                           .location = {.id = CurrentContext()->device}};
  const AccessDescription access = {properties.location, kAccessReadWrite};
  Handle handle = 0;
  TB_CUDA_REQUIRE(cuMemCreate(&handle, size, &properties, 0));
  TB_CUDA_REQUIRE(cuMemAddressReserve(address, size, 0, 0, 0));
  TB_CUDA_REQUIRE(cuMemMap(*address, size, 0, handle, 0));
  TB_CUDA_REQUIRE(cuMemSetAccess(*address, size, &access, 1));
  return cuMemRelease(handle);
}

Result cuMemGetInfo_v2(size_t* free, size_t* total) {
  TB_CUDA_REQUIRE(CheckContext());
  *total = kGpuBytes;
  *free = kGpuBytes - BytesInUse(PhysicalGpu(CurrentContext()->device));
  return 0;
}

Result cuMemHostRegister_v2(void* start, size_t size, unsigned flags) {
  TB_CUDA_REQUIRE(CheckContext());
  const auto address = reinterpret_cast<Address>(start);
  const bool read_only = (flags & kRegisterReadOnly) != 0;
  if (read_only && IsJetson()) return kErrorNotSupported;
  if (size == 0 || (!read_only && !IsWritable(address))) return kErrorInvalidValue;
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
