#include <atomic>

#include "shm/os/futex.h"
#include "tests/bench/child.h"
#include "tests/bench/topic.h"

namespace tensorbroker::bench {
namespace {

struct FloorLine {
  std::atomic<uint32_t> count;
  uint64_t value;
};

class FloorEnd final : public Sender, public Receiver {
 public:
  FloorEnd(FloorLine& line, Waiting waiting) : line_(line), sleeps_(waiting == Waiting::kSleep) {}

  void AwaitSubscribers() override {}

  void Send(uint64_t value) override {
    line_.value = value;
    if (sleeps_) return FutexBump(line_.count);
    line_.count.store(++count_, std::memory_order_release);
  }

  uint64_t Receive() override {
    while (line_.count.load(std::memory_order_acquire) == count_) {
      if (sleeps_) FutexWait(line_.count, count_, Deadline::Never());
    }
    ++count_;
    return line_.value;
  }

 private:
  FloorLine& line_;
  const bool sleeps_;
  uint32_t count_ = 0;
};

}  // namespace

Topic FloorTopic(const Setup& setup) {
  const auto open = [line = SharedWithChildren<FloorLine>(), setup] {
    return std::make_unique<FloorEnd>(*line, setup.waiting);
  };
  return {open, open};
}

}  // namespace tensorbroker::bench
