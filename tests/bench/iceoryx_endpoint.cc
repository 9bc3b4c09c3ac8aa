// iceoryx at its fastest: untyped ports, no history, and one thread.

#include <unistd.h>

#include <optional>

#include "iceoryx_hoofs/log/logmanager.hpp"
#include "iceoryx_posh/popo/untyped_publisher.hpp"
#include "iceoryx_posh/popo/untyped_subscriber.hpp"
#include "iceoryx_posh/popo/wait_set.hpp"
#include "iceoryx_posh/runtime/posh_runtime.hpp"
#include "tests/bench/endpoint.h"

namespace tensorbroker::bench {
namespace {

iox::capro::ServiceDescription IceoryxTopic(int number) {
  return {"bench", "link",
          iox::capro::IdString_t(iox::cxx::TruncateToCapacity, std::to_string(number))};
}

void JoinRoudi() {
  iox::log::LogManager::GetLogManager().SetDefaultLogLevel(iox::log::LogLevel::kError,
                                                           iox::log::LogLevelOutput::kHideLogLevel);
  iox::runtime::PoshRuntime::initRuntime(
      iox::RuntimeName_t(iox::cxx::TruncateToCapacity, "bench" + std::to_string(getpid())));
}

class IceoryxEndpoint final : public Endpoint {
 public:
  IceoryxEndpoint(int link, int end, Waiting waiting)
      : out_(IceoryxTopic(2 * link + end)), in_(IceoryxTopic(2 * link + 1 - end)) {
    if (waiting == Waiting::kSleep &&
        wait_set_.emplace().attachState(in_, iox::popo::SubscriberState::HAS_DATA).has_error()) {
      throw std::runtime_error("iceoryx cannot attach to a WaitSet");
    }
    while (!has_peer()) usleep(1000);
  }

  bool has_peer() const { return out_.hasSubscribers(); }

  void Send(uint64_t value) override {
    const auto chunk = out_.loan(kNv12FrameBytes, sizeof(Line));
    if (chunk.has_error()) throw std::runtime_error("iceoryx has no chunk to loan");
    WriteLine(chunk.value(), value);
    out_.publish(chunk.value());
  }

  const void* Take() {
    while (true) {
      if (wait_set_) wait_set_->wait();
      if (const auto chunk = in_.take(); !chunk.has_error()) return chunk.value();
    }
  }

  uint64_t Receive() override {
    const void* chunk = Take();
    const uint64_t value = ReadLine(chunk);
    in_.release(chunk);
    return value;
  }

 private:
  iox::popo::UntypedPublisher out_;
  iox::popo::UntypedSubscriber in_;
  std::optional<iox::popo::WaitSet<1>> wait_set_;
};

}  // namespace

Link IceoryxLink(Waiting waiting) {
  static int links = 0;
  return [waiting, link = ++links](int end) {
    JoinRoudi();
    return std::make_unique<IceoryxEndpoint>(link, end, waiting);
  };
}

void IceoryxOutliveHolder() {
  JoinRoudi();
  IceoryxEndpoint endpoint(0, 0, Waiting::kPoll);
  endpoint.Send(1);
  while (endpoint.has_peer()) usleep(1000);
}

void IceoryxHoldChunk() {
  JoinRoudi();
  static IceoryxEndpoint endpoint(0, 1, Waiting::kSleep);
  endpoint.Take();
}

}  // namespace tensorbroker::bench
