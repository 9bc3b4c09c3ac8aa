// A way out of a call that waits for a process which has stopped, say on Ctrl-C.

#ifndef TENSORBROKER_INTERRUPT_H_
#define TENSORBROKER_INTERRUPT_H_

#include <cstdint>

#include "tensorbroker/export.h"

namespace tensorbroker {

// While it lives, this thread's calls run `ask(context)` about every 50 ms of the waits
// that the Client's timeout bounds: for the daemon, for a publisher to answer, and for a fence.
// Once it says true, they give CANCELLED, and leave things as a timeout would. A wait that has a
// timeout of its own, such as for a frame, is not ended: keep that short.
//
// `ask` must not throw, nor use the object whose call is waiting. Scopes can be nested.
class TENSORBROKER_EXPORT InterruptScope {
 public:
  InterruptScope(bool (*ask)(void* context), void* context);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

  // Whether the function has said true.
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
