#include "shm/os/interruption.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <cerrno>
#include <mutex>

#include "absl/container/inlined_vector.h"
#include "shm/os/futex.h"
#include "shm/status_macros.h"

namespace tensorbroker {

constinit thread_local InterruptScope* innermost_scope = nullptr;

// What the functions below need of the innermost scope.
struct InterruptScopeAccess {
  static constexpr absl::Duration kBetweenLooks = absl::Milliseconds(50);
  static constexpr int64_t kAfterSignal = 1;  // A time that has passed.

  // A forked child has no other thread to interrupt it, and must not take its parent's lock.
  Interrupter::State* interrupter() const {
    const Interrupter* const given = scope.interrupter_;
    return given == nullptr || given->state_->inherited() ? nullptr : given->state_.get();
  }

  bool told() const {
    return scope.ask_said_so_ || (interrupter() != nullptr && interrupter()->interrupted);
  }

  // When to call `ask`.
  Deadline NextLook() const {
    if (scope.ask_ == nullptr) return Deadline::Never();
    if (scope.next_look_ns_ == 0) scope.next_look_ns_ = Deadline::After(kBetweenLooks).nanos();
    return Deadline::At(scope.next_look_ns_);
  }

  void Woke(bool by_signal) const {
    if (by_signal) scope.next_look_ns_ = kAfterSignal;
    if (scope.next_look_ns_ == Deadline::Never().nanos()) scope.next_look_ns_ = 0;
  }

  bool Interrupted() const {
    if (told()) return scope.interrupted_ = true;
    innermost_scope = nullptr;  // Its own calls do not ask it again.
    scope.ask_said_so_ = scope.ask_ != nullptr && scope.ask_(scope.context_);
    scope.interrupted_ |= scope.ask_said_so_;
    innermost_scope = &scope;
    const bool again = scope.asks_repeatedly_ || scope.next_look_ns_ == kAfterSignal;
    scope.next_look_ns_ = again ? 0 : Deadline::Never().nanos();
    return scope.ask_said_so_;
  }

  // `sleep` takes a deadline, and gives whether a signal ended it.
  template <typename Sleep>
  void Wait(Interrupter::State::Sleeper sleeper, Deadline deadline, Sleep sleep) const {
    Interrupter::State* const state = interrupter();
    if (state != nullptr) {
      const std::lock_guard lock(state->mutex);
      state->sleepers.push_back(sleeper);
    }
    if (!told()) Woke(sleep(std::min(deadline, NextLook())));
    if (state == nullptr) return;
    const std::lock_guard lock(state->mutex);
    state->sleepers.erase(state->sleepers.iterator_to(sleeper));
  }

  // A descriptor that an interruption makes readable, or -1.
  int Event() const {
    Interrupter::State* const state = interrupter();
    if (state == nullptr) return -1;
    const std::lock_guard lock(state->mutex);
    if (!state->event.valid()) state->event = UniqueFd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    return state->event.get();
  }

  InterruptScope& scope = *innermost_scope;
};

void InterruptibleWait(std::atomic<uint32_t>& word, uint32_t seen, Deadline deadline) {
  const auto sleep = [&](Deadline until) { return FutexWait(word, seen, until) == EINTR; };
  if (innermost_scope != nullptr)
    return InterruptScopeAccess().Wait({{}, &word, -1}, deadline, sleep);
  sleep(deadline);
}

size_t InterruptibleEpollWait(int epoll, int alarm, absl::Span<epoll_event> events,
                              Deadline deadline) {
  int count = 0;
  const auto sleep = [&](Deadline until) {
    const int64_t millis =
        until == Deadline::Never() ? -1 : absl::ToInt64Milliseconds(until.remaining());
    if (pollfd readable{epoll, POLLIN, 0}; millis == 0) {  // epoll_wait cannot time the rest.
      const timespec rest = absl::ToTimespec(until.remaining());
      count = ppoll(&readable, 1, &rest, nullptr);
      if (count <= 0) return count < 0;
    }
    count = epoll_wait(epoll, events.data(), static_cast<int>(events.size()),
                       static_cast<int>(std::min<int64_t>(millis, INT32_MAX)));
    return count < 0;
  };
  if (innermost_scope != nullptr) {
    InterruptScopeAccess().Wait({{}, nullptr, alarm}, deadline, sleep);
  } else {
    sleep(deadline);
  }
  return std::max(count, 0);
}

bool InterruptiblePoll(absl::Span<pollfd> fds, Deadline deadline) {
  absl::InlinedVector<pollfd, 17> all(fds.begin(), fds.end());
  if (innermost_scope != nullptr && deadline != Deadline::At(0)) {
    const InterruptScopeAccess access;
    all.push_back({access.Event(), POLLIN, 0});
    deadline = access.told() ? Deadline::At(0) : std::min(deadline, access.NextLook());
    if (access.interrupter() != nullptr && all.back().fd < 0) {  // Out of descriptors.
      deadline = std::min(deadline, Deadline::After(InterruptScopeAccess::kBetweenLooks));
    }
  }
  const timespec wait = absl::ToTimespec(deadline.remaining());
  const bool by_signal = ppoll(all.data(), all.size(), &wait, nullptr) < 0 && errno == EINTR;
  if (innermost_scope != nullptr) InterruptScopeAccess().Woke(by_signal);
  std::copy_n(all.begin(), fds.size(), fds.begin());
  return std::ranges::any_of(fds, &pollfd::revents);
}

bool InterruptionDue() {
  if (innermost_scope == nullptr) return false;
  const InterruptScopeAccess access;
  return access.told() || access.NextLook().passed();
}

absl::Status CheckInterruption() {
  if (!InterruptionDue() || !InterruptScopeAccess().Interrupted()) return absl::OkStatus();
  return absl::CancelledError("the call was interrupted");
}

absl::Status InterruptibleSleep(Deadline deadline) {
  for (std::atomic<uint32_t> word = 0; !deadline.passed();) {
    TB_RETURN_IF_ERROR(CheckInterruption());
    InterruptibleWait(word, word, deadline);
  }
  return absl::OkStatus();
}

}  // namespace tensorbroker
