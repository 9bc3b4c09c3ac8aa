// These are here and not in shm, which programs may link too. Their scopes must reach the library's
// own innermost_scope, and not a copy of it.

#include "tensorbroker/interrupt.h"

#include <sys/eventfd.h>

#include <mutex>
#include <utility>

#include "shm/os/futex.h"
#include "shm/os/interruption.h"

namespace tensorbroker {

InterruptScope::InterruptScope(const Interrupter* interrupter, bool (*ask)(void*), void* context)
    : interrupter_(interrupter),
      ask_(ask),
      context_(context),
      outer_(std::exchange(innermost_scope, this)) {}

InterruptScope::InterruptScope(bool (*ask)(void*), void* context)
    : InterruptScope(nullptr, ask, context) {
  asks_repeatedly_ = true;
}

InterruptScope::~InterruptScope() { innermost_scope = outer_; }

Interrupter::Interrupter() : state_(std::make_unique<State>()) {}

Interrupter::~Interrupter() = default;

void Interrupter::Interrupt() {
  if (state_->inherited()) return;
  const std::lock_guard lock(state_->mutex);
  state_->interrupted = true;
  for (const State::Sleeper& sleeper : state_->sleepers) {
    if (sleeper.futex != nullptr) FutexBump(*sleeper.futex);
    if (sleeper.eventfd != -1) eventfd_write(sleeper.eventfd, 1);
  }
  if (state_->event.valid()) eventfd_write(state_->event.get(), 1);
}

void Interrupter::Reset() {
  if (state_->inherited()) return;
  const std::lock_guard lock(state_->mutex);
  state_->interrupted = false;
  if (eventfd_t count = 0; state_->event.valid()) eventfd_read(state_->event.get(), &count);
}

bool Interrupter::interrupted() const { return state_->interrupted; }

}  // namespace tensorbroker
