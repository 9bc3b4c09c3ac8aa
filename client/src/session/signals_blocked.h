#ifndef TENSORBROKER_CLIENT_SRC_SESSION_SIGNALS_BLOCKED_H_
#define TENSORBROKER_CLIENT_SRC_SESSION_SIGNALS_BLOCKED_H_

#include <pthread.h>

#include <csignal>

namespace tensorbroker::internal {

// Threads that start in its scope inherit a full mask, so the program's signals go to its own.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SESSION_SIGNALS_BLOCKED_H_
