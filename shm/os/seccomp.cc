#include "shm/os/seccomp.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <optional>
#include <string_view>
#include <vector>

#include "shm/os/unique_fd.h"

namespace tensorbroker {
namespace {

// Nothing if /proc does not say.
std::optional<int> CountFilters() {
  if (prctl(PR_GET_SECCOMP) == 0) return 0;
  const UniqueFd status(open("/proc/thread-self/status", O_RDONLY | O_CLOEXEC));
  std::array<char, 4096> text = {};
  if (!status.valid() || read(status.get(), text.data(), text.size() - 1) <= 0) return std::nullopt;
  constexpr std::string_view kField = "\nSeccomp_filters:";
  const size_t found = std::string_view(text.data()).find(kField);
  if (found == std::string_view::npos) return std::nullopt;
  return static_cast<int>(std::strtol(&text[found + kField.size()], nullptr, 10));
}

// Nothing if no child can be made.
std::optional<bool> ChildSurvives(void (*call)()) {
  const auto run = [](void* function) {
    prctl(PR_SET_DUMPABLE, 0);
    (*static_cast<void (**)()>(function))();
    return 0;
  };
  // Unlike fork, this runs no fork handler and sends no SIGCHLD, and the program's own waits do not
  // see the child. It cannot share our memory: before Linux 5.16, SIGSYS kills all who share it.
  std::vector<char> stack(64 << 10);
  const pid_t child =
      clone(run, stack.data() + stack.size(), CLONE_FILES, static_cast<void*>(&call));
  int status = 0;
  if (child < 0 || waitpid(child, &status, __WALL) != child) return std::nullopt;
  return WIFEXITED(status);
}

}  // namespace

bool SeccompProbe::IsSafe() {
  const std::optional<int> filters = CountFilters();
  if (filters == filters_) return safe_;
  const std::optional<bool> survives = ChildSurvives(call_);
  if (filters && survives) {
    filters_ = *filters;
    safe_ = *survives;
  }
  return survives.value_or(false);
}

}  // namespace tensorbroker
