// Lets a program cancel a call that is waiting for a stopped process, for example on Ctrl-C.

#ifndef TENSORBROKER_INTERRUPT_H_
#define TENSORBROKER_INTERRUPT_H_

#include <cstdint>

#include "tensorbroker/export.h"

namespace tensorbroker {

// While the scope lives, a call on this thread runs `ask(context)` about every 50 ms as it waits
// for the daemon, for a publisher to answer, or for a fence. These are the waits that the Client's
// timeout bounds. Once `ask` returns true, the call gives CANCELLED, and leaves things as a timeout
// would. A wait that has its own timeout, such as for a frame, is not interrupted, so keep that
// timeout short.
//
// `ask` must not throw, nor use the object whose call is waiting. Scopes can be nested.
class TENSORBROKER_EXPORT InterruptScope {
 public:
  InterruptScope(bool (*ask)(void* context), void* context);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

  // Whether `ask` has returned true.
  bool interrupted() const { return interrupted_; }

 private:
  friend struct InterruptScopeAccess;

  bool (*ask_)(void*);
  void* context_;
  InterruptScope* outer_;
  int64_t next_look_ns_ = 0;  // 0 until the first wait.
  bool interrupted_ = false;
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_INTERRUPT_H_
