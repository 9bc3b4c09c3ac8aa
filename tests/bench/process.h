// The processes that do the measuring. A forked child cannot use a library that its parent has
// started, so the main process only forks and collects.

#ifndef TENSORBROKER_TESTS_BENCH_PROCESS_H_
#define TENSORBROKER_TESTS_BENCH_PROCESS_H_

#include <sys/types.h>

#include <csignal>
#include <functional>
#include <string>

#include "shm/os/unique_fd.h"
#include "tests/bench/harness.h"

namespace tensorbroker::bench {

// Keeps the calling thread on the `index`th core that the benchmark may use.
void PinToCore(int index);

// A forked child. It dies with its parent, and with this object.
class Child {
 public:
  using Report = std::function<void(const Samples&)>;

  // `body` may report any number of times. Its standard output goes to standard error.
  explicit Child(const std::function<void(const Report&)>& body, int stop_signal = SIGKILL);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }

  // Waits for the next report. Throws if the child fails first, or takes over a minute.
  Samples Next() const;

  // Waits until the child has closed its descriptors, by exiting or by exec.
  void AwaitHangUp() const;

 private:
  pid_t pid_ = 0;
  int stop_signal_;
  UniqueFd reports_;
};

// Runs `body` in a child, for its result.
Samples InChild(const std::function<Samples()>& body);

// Runs a shell command, for the numbers on its standard output.
Samples NumbersPrintedBy(const std::string& command);

}  // namespace tensorbroker::bench

#endif  // TENSORBROKER_TESTS_BENCH_PROCESS_H_
