// The processes that do the measuring. A forked child cannot use a library that its parent has
// started, so the main process only forks and collects.

#ifndef TENSORBROKER_TESTS_BENCH_CHILD_H_
#define TENSORBROKER_TESTS_BENCH_CHILD_H_

#include <sys/types.h>

#include <boost/interprocess/anonymous_shared_memory.hpp>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "tests/bench/harness.h"
#include "tests/support/process.h"

namespace tensorbroker::bench {

// Keeps the calling thread on one of the benchmark's cores. Index 0 has the first to itself, and
// the other indexes go round the rest.
void PinToCore(uint32_t index);

double ResidentMebibytes(pid_t pid);

// Raises this process's RLIMIT_NOFILE as far as it may.
void UseAllDescriptors();

// A zeroed T, on a page of its own.
template <typename T>
std::shared_ptr<T> SharedWithChildren() {
  const auto memory = std::make_shared<boost::interprocess::mapped_region>(
      boost::interprocess::anonymous_shared_memory(sizeof(T)));
  return {memory, static_cast<T*>(memory->get_address())};
}

// A forked child that reports samples. It dies with its parent, and with this object.
class Child {
 public:
  // Writes a count as a size_t, and then that many doubles.
  struct Report {
    void operator()(const Samples& samples) const;
    int fd;
  };
  using Body = std::function<void(const Report&)>;

  // `body` may report any number of times. Its standard output goes to standard error.
  explicit Child(const Body& body);

  pid_t pid() const { return process_.pid(); }

  // Waits for the next report. Throws if the child fails first, or takes over a minute.
  Samples Next() const;

  // Waits until the child has closed its descriptors, as it does when it exits.
  void AwaitHangUp() const { process_.ReadAll(); }

 private:
  mutable test::Process process_;
};

// Spins on the first two cores whenever nothing else runs there. A host moves a virtual core that
// halts, and a cache line can then take three times as long for one side as it did for the last.
class CoresAwake {
  static Child Spinner(uint32_t core);

  const Child first_ = Spinner(0);
  const Child second_ = Spinner(1);
};

// A body that runs on one core, as PinToCore numbers them.
Child::Body Pinned(uint32_t core, Child::Body body);

// A body that becomes a shell command, which reports on its standard output.
Child::Body Executing(std::string command);

// Runs `body` in a child, for its result.
Samples InChild(const std::function<Samples()>& body);

// Runs a shell command, for the numbers on its standard output.
Samples NumbersPrintedBy(const std::string& command);

}  // namespace tensorbroker::bench

#endif  // TENSORBROKER_TESTS_BENCH_CHILD_H_
