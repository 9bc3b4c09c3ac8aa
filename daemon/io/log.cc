#include "daemon/io/log.h"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "absl/types/span.h"
#include "shm/os/clock.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

constexpr size_t kWarningBurst = 20;
constexpr absl::Duration kWarningPeriod = absl::Seconds(10);

void WriteLine(Priority priority, std::string_view line) {
  static const bool to_journal = std::getenv("JOURNAL_STREAM") != nullptr;
  const std::string prefix =
      to_journal ? absl::StrFormat("<%d>", static_cast<int>(priority)) : "tensorbrokerd: ";
  std::fputs(absl::StrFormat("%s%s\n", prefix, std::string(line)).c_str(), stderr);
}

bool MayWarn(std::string_view message) {
  static std::mutex mutex;
  static Deadline period_end = Deadline::At(0);
  // Hashes, of which the first `count` are in use.
  static std::array<size_t, kWarningBurst> said{};
  static size_t count = 0;
  static uint64_t unsaid = 0;
  static bool said_full = false;
  const std::lock_guard lock(mutex);
  if (period_end.passed()) {
    period_end = Deadline::After(kWarningPeriod);
    if (unsaid > 0) {
      WriteLine(Priority::kWarning, absl::StrFormat("%d more warnings were not logged", unsaid));
    }
    count = unsaid = 0;
    said_full = false;
  }
  const size_t hash = std::hash<std::string_view>()(message);
  const bool repeated = absl::c_linear_search(absl::MakeSpan(said).first(count), hash);
  if (repeated || count == said.size()) {
    if (!repeated && !std::exchange(said_full, true)) {
      WriteLine(Priority::kWarning, "warnings come too fast, and are only counted for a while");
    }
    ++unsaid;
    return false;
  }
  said[count++] = hash;
  return true;
}

}  // namespace

void Log(Priority priority, std::string_view message) {
  if (priority == Priority::kWarning && !MayWarn(message)) return;
  WriteLine(priority, Printable(message));
}

}  // namespace tensorbroker::daemon
