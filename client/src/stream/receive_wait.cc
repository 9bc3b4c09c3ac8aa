#include "client/src/stream/receive_wait.h"

#include "shm/os/interruption.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {

namespace {

constexpr int kPollsInARow = 256;  // Some microseconds.

// Whether a frame has come.
bool Poll(const stream::Reader& reader, uint64_t head, FrameHints::Lines lines) {
  for (int poll = 0; poll < kPollsInARow; ++poll) {
    const bool moved = reader.window().head != head;
    lines.Prefetch();  // So they travel beside the head's line, and not after it.
    if (moved) return true;
    CpuRelax();
  }
  return false;
}

}  // namespace

bool ReceiveWait::HasTime(Deadline answer_by) {
  // Only the first answer, or a publisher's false headers could keep us for good.
  if (patient_ && answer_by_ == Deadline::At(0)) answer_by_ = answer_by;
  awaits_answer_ = answer_by != Deadline::At(0) && !answer_by_.passed();
  if (awaits_answer_) return true;
  return timeout_ > absl::ZeroDuration() && !(deadline_ && deadline_->passed());
}

absl::Status ReceiveWait::Wait(const FrameSource& source, const std::atomic<uint32_t>& changes,
                               Sight seen, const FrameHints& hints, absl::Duration spin,
                               int fences) {
  if (pollfd signalled{fences, POLLIN, 0}; fences >= 0) {
    InterruptiblePoll({&signalled, 1}, deadline());
    return CheckInterruption();
  }
  const stream::Board& board = source.reader.board();
  const FrameHints::Lines lines = hints.In(board, board.LikelySlotOf(seen.head + 1));
  const bool spins = spin > absl::ZeroDuration();
  // Only once with no look at the clock, or a publisher's false news could keep us for good.
  if (spins && !std::exchange(polled_, true) && Poll(source.reader, seen.head, lines))
    return absl::OkStatus();
  TB_RETURN_IF_ERROR(CheckInterruption());
  const Deadline until = deadline();
  if (spins && !polling_until_) polling_until_ = Deadline::After(spin);
  if (spins && !polling_until_->passed()) {
    Poll(source.reader, seen.head, lines);
    return absl::OkStatus();
  }
  source.seating->Sleep([&] { return Sight::Of(source, changes) != seen; }, until);
  PrefetchToRead(&board.head_word());  // All three lines then travel at once.
  lines.Prefetch();
  return absl::OkStatus();
}

}  // namespace tensorbroker::internal
