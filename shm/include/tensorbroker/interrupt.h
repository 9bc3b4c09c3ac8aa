// Lets a program cancel a call that is waiting, for example on Ctrl-C or as it shuts down.

#ifndef TENSORBROKER_INTERRUPT_H_
#define TENSORBROKER_INTERRUPT_H_

#include <cstdint>
#include <memory>

#include "tensorbroker/export.h"

namespace tensorbroker {

// Ends the waits of other threads. Threads may share it, but a signal handler must not use it.
class TENSORBROKER_EXPORT Interrupter {
 public:
  Interrupter();
  Interrupter(const Interrupter&) = delete;
  Interrupter& operator=(const Interrupter&) = delete;
  ~Interrupter();

  // Ends each wait in an InterruptScope that has this interrupter, now and until Reset.
  void Interrupt();
  void Reset();
  bool interrupted() const;

 private:
  friend struct InterruptScopeAccess;
  struct State;

  const std::unique_ptr<State> state_;
};

// While the scope lives, any call of this thread can be interrupted as it waits. The call then
// gives CANCELLED, and leaves things as a timeout would. A call that need not wait is not affected.
// Scopes can be nested, and only the innermost counts.
//
// `ask(context)` interrupts by returning true. It runs on the waiting thread. It must not throw,
// nor use the object whose call is waiting.
class TENSORBROKER_EXPORT InterruptScope {
 public:
  // `interrupter` may be null, and must outlive the scope. `ask` runs when a signal's handler has
  // cut a sleep short, and once 50 ms into each sleep, for a signal that came just before it.
  explicit InterruptScope(const Interrupter* interrupter, bool (*ask)(void* context) = nullptr,
                          void* context = nullptr);
  // `ask` runs about every 50 ms.
  InterruptScope(bool (*ask)(void* context), void* context);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

  // Whether a call has been interrupted.
  bool interrupted() const { return interrupted_; }

 private:
  friend struct InterruptScopeAccess;

  const Interrupter* interrupter_;
  bool (*ask_)(void*);
  void* context_;
  InterruptScope* outer_;
  int64_t next_look_ns_ = 0;  // 0 until the first wait.
  bool asks_repeatedly_ = false;
  bool ask_said_so_ = false;
  bool interrupted_ = false;
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_INTERRUPT_H_
