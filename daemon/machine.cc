#include "daemon/machine.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"

namespace tensorbroker::daemon {
namespace {

uint64_t TightestLimit(const std::filesystem::path& mount, std::filesystem::path group,
                       const char* file) {
  uint64_t tightest = kUnlimited;
  for (;; group = group.parent_path()) {
    // No limit is written as "max", which does not parse.
    if (uint64_t limit = 0; std::ifstream(mount / group.relative_path() / file) >> limit) {
      tightest = std::min(tightest, limit);
    }
    if (!group.has_relative_path()) return tightest;
  }
}

// Boards' vendor kernels still mount either version of cgroups.
uint64_t CgroupLimit() {
  uint64_t limit = kUnlimited;
  std::ifstream memberships("/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    if (fields[1].empty()) {
      limit = std::min(limit, TightestLimit("/sys/fs/cgroup", fields[2], "memory.max"));
    } else if (fields[1] == "memory") {
      limit = std::min(limit,
                       TightestLimit("/sys/fs/cgroup/memory", fields[2], "memory.limit_in_bytes"));
    }
  }
  return limit;
}

}  // namespace

Machine ExamineMachine() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  return {.memory_bytes = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE),
          .cgroup_bytes = CgroupLimit(),
          .open_files = files.rlim_max};
}

}  // namespace tensorbroker::daemon
