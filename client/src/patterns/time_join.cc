#include "tensorbroker/time_join.h"

#include <algorithm>
#include <atomic>
#include <optional>

#include "client/src/guard.h"
#include "client/src/stream/subscriber_control.h"
#include "shm/format.h"
#include "shm/os/per_process.h"

namespace tensorbroker {

namespace internal {

// Each input has a candidate. No later match can be before the latest of those, the pivot, so every
// other input moves up to it.
class JoinCore : public Uninheritable {
 public:
  struct Input {
    std::shared_ptr<SubscriberControl> subscriber;
    std::optional<Frame> candidate = {};
    std::optional<absl::Duration> last_time = {};  // Of its last frame.
    std::optional<absl::Duration> fell_from = {};  // That of the frame before, if it was later.
    Deadline heard_at = Deadline::At(NowNanos());  // When it had that frame, or the join was made.

    absl::Duration time() const { return absl::Nanoseconds(candidate->timestamp_ns()); }
  };

  JoinCore(std::vector<Input> inputs, absl::Duration tolerance)
      : inputs_(std::move(inputs)), tolerance_(tolerance) {}

  absl::StatusOr<std::vector<Frame>> Receive(Deadline deadline) {
    if (busy_.exchange(true))
      return absl::FailedPreconditionError("another thread is receiving from this join");
    const ScopeExit done([this] {
      const auto empty = std::ranges::find_if(inputs_, [](auto& each) { return !each.candidate; });
      awaited_ = empty != inputs_.end() ? empty - inputs_.begin() : 0;
      busy_ = false;
    });

    for (int rounds = 0; !deadline.passed() || rounds < kMostLateRounds; ++rounds) {
      for (Input& input : inputs_) {
        if (input.candidate) continue;
        const absl::Status received = Next(input, deadline.remaining());
        if (absl::IsDeadlineExceeded(received)) return NoMatch(&input);
        TB_RETURN_IF_ERROR(received);
      }
      if (MoveUp()) continue;
      TB_RETURN_IF_ERROR(StepOverPivot());
      if (Latest() - Earliest() <= tolerance_) return TakeCandidates();
    }
    return NoMatch(nullptr);
  }

  SubscriberControl& awaited() const { return *inputs_[awaited_].subscriber; }
  uint64_t unmatched() const { return unmatched_; }

 private:
  // So that a poll gets through a backlog, and still ends while frames that never match keep
  // coming.
  static constexpr int kMostLateRounds = 1 << 16;

  static absl::Status Next(Input& input, absl::Duration timeout) {
    TB_ASSIGN_OR_RETURN(input.candidate, input.subscriber->data_path().Receive(timeout));
    input.fell_from = input.last_time > input.time() ? input.last_time : std::nullopt;
    input.last_time = input.time();
    input.heard_at = Deadline::At(NowNanos());
    return absl::OkStatus();
  }

  // `awaited` is the input that has no frame, if any.
  absl::Status NoMatch(const Input* awaited) const {
    const auto [early, late] = std::ranges::minmax_element(inputs_, {}, &Input::last_time);
    std::string why;
    if (unmatched_ != unmatched_at_match_ && early->last_time) {
      why = Sprintf(
          "; the last timestamp of stream %s is %s before that of stream %s, and the tolerance is "
          "%s; do they share a clock?",
          early->subscriber->quoted_name(),
          absl::FormatDuration(*late->last_time - *early->last_time),
          late->subscriber->quoted_name(), absl::FormatDuration(tolerance_));
    }
    if (awaited != nullptr) {
      const absl::Duration quiet = absl::Nanoseconds(NowNanos() - awaited->heard_at.nanos());
      if (why.empty() || quiet > absl::Seconds(1)) {
        why = Sprintf("; stream %s has had no frame for %s", awaited->subscriber->quoted_name(),
                      absl::FormatDuration(absl::Trunc(quiet, absl::Milliseconds(1))));
      }
    }
    return absl::DeadlineExceededError("no frames have matched in time" + why);
  }

  // Whether time has jumped back since the candidate of `latest`: on its own stream, or on another
  // whose earlier frames it could only have matched.
  bool IsLeftBehind(const Input& latest) const {
    const auto fell_past_it = [&](const Input& input) {
      return input.fell_from && latest.time() <= *input.fell_from + tolerance_ &&
             !latest.fell_from && latest.time() - input.time() > tolerance_;
    };
    if (std::ranges::any_of(inputs_, fell_past_it)) return true;
    const std::shared_ptr<const FrameSource> source = latest.subscriber->data_path().source();
    const stream::Reader& reader = source->reader;
    const uint64_t fall = reader.board().last_fall().load();
    const std::optional<int64_t> after =
        fall > latest.candidate->sequence() ? reader.TimestampOf(fall) : std::nullopt;
    return std::min(after ? absl::Nanoseconds(*after) : latest.time(),
                    NextTime(latest).value_or(latest.time())) < latest.time();
  }

  static std::optional<absl::Duration> NextTime(const Input& input) {
    const std::shared_ptr<const FrameSource> source = input.subscriber->data_path().source();
    const stream::Reader& reader = source->reader;
    const std::optional<int64_t> timestamp = reader.TimestampOf(reader.Due(reader.window()));
    return timestamp ? std::optional(absl::Nanoseconds(*timestamp)) : std::nullopt;
  }

  absl::Duration Latest() const {
    return std::ranges::max_element(inputs_, {}, &Input::time)->time();
  }
  absl::Duration Earliest() const {
    return std::ranges::min_element(inputs_, {}, &Input::time)->time();
  }

  void PassOver(Input& input) {
    input.candidate.reset();
    ++unmatched_;
  }

  // Passes over candidates that are too early, or have a successor that is no later than the pivot.
  bool MoveUp() {
    const absl::Duration pivot = Latest();
    // The others may never reach a pivot from before a jump back.
    Input& latest = *std::ranges::max_element(inputs_, {}, &Input::time);
    if (pivot - Earliest() > tolerance_ && IsLeftBehind(latest)) {
      PassOver(latest);
      return true;
    }
    bool moved = false;
    for (Input& input : inputs_) {
      if (input.time() == pivot) continue;
      if (pivot - input.time() <= tolerance_ &&
          NextTime(input).value_or(absl::InfiniteDuration()) > pivot)
        continue;
      PassOver(input);
      moved = true;
    }
    return moved;
  }

  // The candidates match. A successor just after the pivot may be nearer to it, and still match.
  absl::Status StepOverPivot() {
    const absl::Duration pivot = Latest();
    const absl::Duration earliest = Earliest();
    for (Input& input : inputs_) {
      const absl::Duration next = NextTime(input).value_or(absl::InfiniteDuration());
      if (next - pivot >= pivot - input.time() || next - earliest > tolerance_) continue;
      PassOver(input);
      TB_RETURN_IF_ERROR(Next(input, absl::ZeroDuration()));
    }
    return absl::OkStatus();
  }

  std::vector<Frame> TakeCandidates() {
    unmatched_at_match_ = unmatched_;
    std::vector<Frame> frames;
    frames.reserve(inputs_.size());
    for (Input& input : inputs_) frames.push_back(*std::exchange(input.candidate, std::nullopt));
    return frames;
  }

  std::vector<Input> inputs_;
  const absl::Duration tolerance_;
  std::atomic<bool> busy_ = false;
  std::atomic<size_t> awaited_ = 0;
  std::atomic<uint64_t> unmatched_ = 0;
  uint64_t unmatched_at_match_ = 0;
};

}  // namespace internal

absl::StatusOr<TimeJoin> TimeJoin::Create(absl::Span<Subscriber* const> subscribers,
                                          absl::Duration tolerance) {
  return internal::Guard([&]() -> absl::StatusOr<TimeJoin> {
    constexpr size_t kMaxInputs = 64;
    const auto is_bad = [&](const Subscriber* each) {
      return each == nullptr || std::ranges::count(subscribers, each) > 1;
    };
    if (subscribers.size() < 2 || subscribers.size() > kMaxInputs ||
        std::ranges::any_of(subscribers, is_bad)) {
      return absl::InvalidArgumentError(
          Sprintf("a join takes 2 to %d different subscribers, none of them null", kMaxInputs));
    }
    if (tolerance < absl::ZeroDuration())
      return absl::InvalidArgumentError("the tolerance is negative");
    std::vector<internal::JoinCore::Input> inputs;
    for (const Subscriber* subscriber : subscribers) {
      TB_RETURN_IF_ERROR(internal::Admit(*subscriber->control_));
      inputs.push_back({subscriber->control_});
    }
    return TimeJoin(internal::MakeUninheritable<internal::JoinCore>(std::move(inputs), tolerance));
  });
}

absl::StatusOr<std::vector<Frame>> TimeJoin::Receive(absl::Duration timeout) {
  return internal::Guard(*core_, [&] { return core_->Receive(Deadline::After(timeout)); });
}

int TimeJoin::fd() {
  return internal::GuardOr(-1, *core_, [this] { return core_->awaited().data_path().fd(); });
}

uint64_t TimeJoin::unmatched() const { return core_->unmatched(); }

}  // namespace tensorbroker
