#include "daemon/machine.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_split.h"
#include "absl/types/span.h"

namespace tensorbroker::daemon {
namespace {

namespace fs = std::filesystem;

// Boards' vendor kernels still mount either version of cgroups.
struct CgroupFiles {
  const char* mount;
  const char* limit;
  const char* usage;
  // The rows of memory.stat for caches that the kernel can drop. Shared memory is in none of them.
  std::array<std::string_view, 3> caches;
};
constexpr CgroupFiles kVersion1 = {"/sys/fs/cgroup/memory",
                                   "memory.limit_in_bytes",
                                   "memory.usage_in_bytes",
                                   {"total_active_file", "total_inactive_file", ""}};
constexpr CgroupFiles kVersion2 = {"/sys/fs/cgroup",
                                   "memory.max",
                                   "memory.current",
                                   {"active_file", "inactive_file", "slab_reclaimable"}};

struct Cgroup {
  fs::path folder;
  const CgroupFiles* files;
  uint64_t limit;
};

std::optional<uint64_t> NumberIn(const fs::path& file) {
  if (uint64_t number = 0; std::ifstream(file) >> number) return number;
  return std::nullopt;
}

// Adds up the rows with these keys, in a file whose lines each have a key and then a number.
std::optional<uint64_t> SumIn(const fs::path& file, absl::Span<const std::string_view> keys) {
  std::ifstream rows(file);
  std::optional<uint64_t> sum;
  size_t found = 0;
  uint64_t number = 0;
  for (std::string word; found < keys.size() && rows >> word >> number;) {
    if (absl::c_linear_search(keys, word)) {
      sum = sum.value_or(0) + number;
      ++found;
    }
    rows.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return sum;
}

// This process's cgroup and those above it, if they limit memory.
std::vector<Cgroup> LimitedCgroups() {
  // No limit is written as "max" in version 2, and in version 1 as nearly 2^63.
  constexpr uint64_t kNoLimit = uint64_t{1} << 62;
  std::vector<Cgroup> limited;
  std::ifstream memberships("/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3 || (!fields[1].empty() && fields[1] != "memory")) continue;
    const CgroupFiles& files = fields[1].empty() ? kVersion2 : kVersion1;
    for (fs::path group = fields[2];; group = group.parent_path()) {
      const fs::path folder = files.mount / group.relative_path();
      const uint64_t limit = NumberIn(folder / files.limit).value_or(kNoLimit);
      if (limit < kNoLimit) limited.push_back({folder, &files, limit});
      if (!group.has_relative_path()) break;
    }
  }
  return limited;
}

uint64_t FreeIn(const Cgroup& cgroup) {
  const uint64_t room =
      cgroup.limit + SumIn(cgroup.folder / "memory.stat", cgroup.files->caches).value_or(0);
  const uint64_t usage = NumberIn(cgroup.folder / cgroup.files->usage).value_or(0);
  return std::min(cgroup.limit, room - std::min(room, usage));
}

}  // namespace

bool IsOvercommitStrict() { return std::ifstream("/proc/sys/vm/overcommit_memory").get() == '2'; }

Machine ExamineMachine() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  Machine machine{
      .memory_bytes = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE),
      .open_files = files.rlim_max};
  for (const Cgroup& cgroup : LimitedCgroups()) {
    machine.cgroup_bytes = std::min(machine.cgroup_bytes, cgroup.limit);
  }
  return machine;
}

FreeMemory MeasureFreeMemory() {
  FreeMemory free;
  if (const auto kib = SumIn("/proc/meminfo", {"MemAvailable:"})) free.machine_bytes = *kib << 10;
  for (const Cgroup& cgroup : LimitedCgroups()) {
    free.cgroup_bytes = std::min(free.cgroup_bytes, FreeIn(cgroup));
  }
  return free;
}

}  // namespace tensorbroker::daemon
