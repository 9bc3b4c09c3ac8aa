#include <atomic>
#include <boost/interprocess/anonymous_shared_memory.hpp>

#include "shm/os/futex.h"
#include "tests/bench/endpoint.h"

namespace tensorbroker::bench {
namespace {

struct alignas(128) FloorLine {
  std::atomic<uint32_t> count;
  uint64_t value;
};

class FloorEndpoint final : public Endpoint {
 public:
  FloorEndpoint(FloorLine& out, FloorLine& in, Waiting waiting)
      : out_(out), in_(in), sleeps_(waiting == Waiting::kSleep) {}

  void Send(uint64_t value) override {
    out_.value = value;
    if (sleeps_) return FutexBump(out_.count);
    out_.count.store(++sent_, std::memory_order_release);
  }

  uint64_t Receive() override {
    while (in_.count.load(std::memory_order_acquire) == received_) {
      if (sleeps_) FutexWait(in_.count, received_, Deadline::Never());
    }
    ++received_;
    return in_.value;
  }

 private:
  FloorLine& out_;
  FloorLine& in_;
  const bool sleeps_;
  uint32_t sent_ = 0;
  uint32_t received_ = 0;
};

}  // namespace

Link FloorLink(Waiting waiting) {
  const auto memory = std::make_shared<boost::interprocess::mapped_region>(
      boost::interprocess::anonymous_shared_memory(2 * sizeof(FloorLine)));
  return [memory, waiting](int end) {
    auto* lines = static_cast<FloorLine*>(memory->get_address());
    return std::make_unique<FloorEndpoint>(lines[end], lines[1 - end], waiting);
  };
}

}  // namespace tensorbroker::bench
