#include "daemon/io/log.h"

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "shm/os/clock.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

constexpr int kWarningBurst = 20;
constexpr absl::Duration kWarningPeriod = absl::Seconds(10);

void WriteLine(Priority priority, std::string_view line) {
  static const bool to_journal = std::getenv("JOURNAL_STREAM") != nullptr;
  const std::string prefix =
      to_journal ? absl::StrFormat("<%d>", static_cast<int>(priority)) : "tensorbrokerd: ";
  std::fputs(absl::StrFormat("%s%s\n", prefix, std::string(line)).c_str(), stderr);
}

bool MayWarn() {
  static std::mutex mutex;
  static Deadline period_end = Deadline::At(0);
  static int64_t count = 0;
  const std::lock_guard lock(mutex);
  if (period_end.passed()) {
    period_end = Deadline::After(kWarningPeriod);
    if (const int64_t unsaid = std::exchange(count, 0) - kWarningBurst; unsaid > 0) {
      WriteLine(Priority::kWarning, absl::StrFormat("%d more warnings were not logged", unsaid));
    }
  }
  return ++count <= kWarningBurst;
}

}  // namespace

void Log(Priority priority, std::string_view message) {
  if (priority == Priority::kWarning && !MayWarn()) return;
  WriteLine(priority, IsPlainText(message) ? std::string(message) : Escape(message));
}

}  // namespace tensorbroker::daemon
