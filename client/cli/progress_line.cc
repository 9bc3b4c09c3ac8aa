#include "client/cli/progress_line.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <utility>

#include "absl/strings/str_format.h"
#include "client/cli/stop_signal.h"
#include "shm/text.h"

namespace tensorbroker::cli {
namespace {

constexpr char kEraseLine[] = "\r\033[K";
constexpr absl::Duration kBetweenDraws = absl::Milliseconds(100);

}  // namespace

ProgressLine::ProgressLine(std::string label, uint64_t total_bytes)
    : label_(std::move(label)), total_(total_bytes), shown_(isatty(STDERR_FILENO) != 0) {
  Draw();
}

ProgressLine::~ProgressLine() {
  if (shown_) std::cerr << kEraseLine;
}

absl::Status ProgressLine::Add(uint64_t bytes) {
  done_ += bytes;
  if (next_draw_.passed()) Draw();
  return StopRequested() ? absl::CancelledError("stopped by a signal") : absl::OkStatus();
}

void ProgressLine::Draw() {
  if (!shown_) return;
  next_draw_ = Deadline::After(kBetweenDraws);
  std::cerr << absl::StrFormat("%s%s: %s of %s (%d%%)", kEraseLine, label_, FormatBytes(done_),
                               FormatBytes(total_), 100 * done_ / std::max<uint64_t>(total_, 1));
}

}  // namespace tensorbroker::cli
