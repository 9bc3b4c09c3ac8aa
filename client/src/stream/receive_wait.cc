#include "client/src/stream/receive_wait.h"

#include "shm/os/cpu.h"

namespace tensorbroker::internal {
namespace {

constexpr int kPollsInARow = 256;  // Some microseconds.

// Whether a frame has come.
bool Poll(const StreamMonitor& monitor) {
  const uint64_t cursor = monitor.reader.seat().Cursor();
  const StreamMonitor::Lines lines = monitor.LinesOf(cursor);
  for (int poll = 0; poll < kPollsInARow; ++poll) {
    const uint64_t head = monitor.reader.head();
    lines.Prefetch();  // So they travel beside the head's line, and not after it.
    if (head >= cursor) return true;
    CpuRelax();
  }
  return false;
}

}  // namespace

bool ReceiveWait::Wait(StreamMonitor& monitor, absl::Duration spin) {
  // Before the head, so that the last frames come before the news that they were the last.
  const StreamHealth health = monitor.health();
  trouble_.reset();
  if (!monitor.reader.HasFrame()) {
    if (monitor.replaced()) return false;
    if (health.troubled()) trouble_ = health;
    // Every thread hears of trouble that comes while it waits.
    if (monitor.Report(health) || (trouble_ && began_ && *began_ != health)) return false;
  }
  if (timeout_ <= absl::ZeroDuration()) return false;

  const bool spins = spin > absl::ZeroDuration();
  if (!began_) {
    began_ = health;
    // Only once with no look at the clock, or a publisher's false news could keep us for good.
    if (spins && Poll(monitor)) return true;
  }
  if (deadline_ && deadline_->passed()) return false;
  const Deadline until = deadline();
  if (spins && !polling_until_) polling_until_ = Deadline::After(spin);
  if (spins && !polling_until_->passed()) {
    Poll(monitor);
    return true;
  }
  const StreamMonitor::Lines lines = monitor.LinesOf(monitor.reader.seat().Cursor());
  monitor.reader.Sleep([&] { return monitor.HasNews() || monitor.health() != health; }, until);
  lines.Prefetch();
  return true;
}

}  // namespace tensorbroker::internal
