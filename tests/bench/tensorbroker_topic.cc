#include <sched.h>

#include "absl/strings/str_cat.h"
#include "tensorbroker/client.h"
#include "tests/bench/harness.h"
#include "tests/bench/topic.h"

namespace tensorbroker::bench {
namespace {

constexpr absl::Duration kPeerTimeout = absl::Seconds(30);

class StreamSender final : public Sender {
 public:
  StreamSender(Publisher publisher, const Setup& setup)
      : publisher_(std::move(publisher)), setup_(setup) {}

  void AwaitSubscribers() override {
    Must(publisher_.WaitForSubscribers(setup_.subscribers, kPeerTimeout));
  }

  void Send(uint64_t value) override {
    absl::StatusOr<Loan> loan = publisher_.Acquire();
    if (setup_.borrowed) {
      WriteFrame(loan.value().bytes().value().data(), setup_.bytes, value);
      Must(publisher_.Publish(*std::move(loan), {.timestamp_ns = 0, .timeout = kPeerTimeout}));
    } else {
      WriteFrame(loan.value().Map(MapMode::kWrite).value().data(), setup_.bytes, value);
      Must(publisher_.Publish(*std::move(loan), {.timeout = kPeerTimeout}));
    }
  }

 private:
  Publisher publisher_;
  const Setup setup_;
};

class StreamReceiver final : public Receiver {
 public:
  StreamReceiver(Subscriber subscriber, const Setup& setup)
      : subscriber_(std::move(subscriber)),
        setup_(setup),
        timeout_(setup.waiting == Waiting::kYield ? absl::ZeroDuration() : kPeerTimeout) {}

  uint64_t Receive() override {
    for (;; sched_yield()) {
      const absl::StatusOr<Frame> frame = subscriber_.Receive(timeout_);
      if (frame.ok()) {
        return setup_.borrowed ? ReadFrame(frame->bytes().value().data(), setup_.bytes)
                               : ReadFrame(frame->Map(MapMode::kRead).value().data(), setup_.bytes);
      }
      if (timeout_ == kPeerTimeout || !absl::IsDeadlineExceeded(frame.status())) {
        Must(frame.status());
      }
    }
  }

 private:
  Subscriber subscriber_;
  const Setup setup_;
  const absl::Duration timeout_;
};

}  // namespace

Topic TensorbrokerTopic(const std::string& runtime_dir, const Setup& setup) {
  static int topics = 0;
  const std::string name = absl::StrCat(++topics);
  const auto connect = [runtime_dir] {
    return Must(Client::Connect({.runtime_dir = runtime_dir}));
  };
  const auto publish = [=] {
    const StreamOptions options = {
        .layout = LayoutOf({.dtype = DType::kUint8, .shape = {static_cast<int64_t>(setup.bytes)}}),
        .depth = setup.depth,
        .loans = setup.frugal ? 1U : 2U,
        .slots = setup.frugal ? 0 : 2 * (setup.depth + setup.subscribers + 1),
        .allow_lossless = setup.lossless};
    return std::make_unique<StreamSender>(
        Must(connect().CreateStream(
            name, setup.defaults ? StreamOptions{.layout = options.layout} : options)),
        setup);
  };
  const auto subscribe = [=] {
    const SubscribeOptions options = {
        .delivery = setup.lossless ? Delivery::kLossless : Delivery::kQueue,
        .max_held = setup.frugal ? 1U : 2U,
        .spin = setup.waiting == Waiting::kPoll ? kPeerTimeout : absl::ZeroDuration()};
    return std::make_unique<StreamReceiver>(
        Must(connect().Subscribe(name, setup.defaults ? SubscribeOptions() : options)), setup);
  };
  return {publish, subscribe};
}

}  // namespace tensorbroker::bench
