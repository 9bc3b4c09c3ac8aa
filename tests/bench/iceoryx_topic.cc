// iceoryx at its fastest: untyped ports, no history, and one thread.

#include <sched.h>
#include <unistd.h>

#include <optional>

#include "iceoryx_hoofs/log/logmanager.hpp"
#include "iceoryx_posh/popo/untyped_publisher.hpp"
#include "iceoryx_posh/popo/untyped_subscriber.hpp"
#include "iceoryx_posh/popo/wait_set.hpp"
#include "iceoryx_posh/runtime/posh_runtime.hpp"
#include "tests/bench/topic.h"

namespace tensorbroker::bench {
namespace {

// It joins RouDi too, which a port needs first.
iox::capro::ServiceDescription JoinService(int number) {
  iox::log::LogManager::GetLogManager().SetDefaultLogLevel(iox::log::LogLevel::kError,
                                                           iox::log::LogLevelOutput::kHideLogLevel);
  iox::runtime::PoshRuntime::initRuntime(
      iox::RuntimeName_t(iox::cxx::TruncateToCapacity, "bench" + std::to_string(getpid())));
  return {"bench", "topic",
          iox::capro::IdString_t(iox::cxx::TruncateToCapacity, std::to_string(number))};
}

iox::popo::PublisherOptions PublisherOptionsFor(const Setup& setup) {
  iox::popo::PublisherOptions options;
  if (setup.lossless) {
    options.subscriberTooSlowPolicy = iox::popo::ConsumerTooSlowPolicy::WAIT_FOR_CONSUMER;
  }
  return options;
}

iox::popo::SubscriberOptions SubscriberOptionsFor(const Setup& setup) {
  iox::popo::SubscriberOptions options;
  options.queueCapacity = setup.depth;
  if (setup.lossless) options.queueFullPolicy = iox::popo::QueueFullPolicy::BLOCK_PRODUCER;
  return options;
}

class IceoryxSender final : public Sender {
 public:
  IceoryxSender(int topic, const Setup& setup)
      : port_(JoinService(topic), PublisherOptionsFor(setup)), bytes_(setup.bytes) {}

  bool has_subscribers() const { return port_.hasSubscribers(); }

  void AwaitSubscribers() override {
    while (!has_subscribers()) usleep(1000);
  }

  void Send(uint64_t value) override {
    const auto chunk = port_.loan(bytes_, sizeof(Line));
    if (chunk.has_error()) throw std::runtime_error("iceoryx has no chunk to loan");
    WriteLine(chunk.value(), value);
    port_.publish(chunk.value());
  }

 private:
  iox::popo::UntypedPublisher port_;
  const uint32_t bytes_;
};

class IceoryxReceiver final : public Receiver {
 public:
  IceoryxReceiver(int topic, const Setup& setup)
      : port_(JoinService(topic), SubscriberOptionsFor(setup)),
        yields_(setup.waiting == Waiting::kYield) {
    if (setup.waiting == Waiting::kSleep &&
        wait_set_.emplace().attachState(port_, iox::popo::SubscriberState::HAS_DATA).has_error()) {
      throw std::runtime_error("iceoryx cannot attach to a WaitSet");
    }
  }

  const void* Take() {
    while (true) {
      if (const auto chunk = port_.take(); !chunk.has_error()) return chunk.value();
      if (wait_set_) wait_set_->wait();
      if (yields_) sched_yield();
    }
  }

  uint64_t Receive() override {
    const void* chunk = Take();
    const uint64_t value = ReadLine(chunk);
    port_.release(chunk);
    return value;
  }

 private:
  iox::popo::UntypedSubscriber port_;
  const bool yields_;
  std::optional<iox::popo::WaitSet<1>> wait_set_;
};

}  // namespace

Topic IceoryxTopic(const Setup& setup) {
  static int topics = 0;
  const int topic = ++topics;
  return {[=] { return std::make_unique<IceoryxSender>(topic, setup); },
          [=] { return std::make_unique<IceoryxReceiver>(topic, setup); }};
}

void IceoryxOutliveHolder() {
  IceoryxSender sender(0, {});
  sender.AwaitSubscribers();
  sender.Send(1);
  while (sender.has_subscribers()) usleep(1000);
}

void IceoryxHoldChunk() {
  static IceoryxReceiver receiver(0, {.waiting = Waiting::kSleep});
  receiver.Take();
}

}  // namespace tensorbroker::bench
