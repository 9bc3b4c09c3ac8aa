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
  StreamSender(Publisher publisher, size_t subscribers)
      : publisher_(std::move(publisher)), subscribers_(subscribers) {}

  void AwaitSubscribers() override {
    Must(publisher_.WaitForSubscribers(subscribers_, kPeerTimeout));
  }

  void Send(uint64_t value) override {
    absl::StatusOr<Loan> loan = publisher_.Acquire();
    WriteLine(loan.value().Map(MapMode::kWrite).value().data(), value);
    Must(publisher_.Publish(*std::move(loan), {.timeout = kPeerTimeout}));
  }

 private:
  Publisher publisher_;
  const size_t subscribers_;
};

class StreamReceiver final : public Receiver {
 public:
  StreamReceiver(Subscriber subscriber, Waiting waiting)
      : subscriber_(std::move(subscriber)),
        timeout_(waiting == Waiting::kYield ? absl::ZeroDuration() : kPeerTimeout) {}

  uint64_t Receive() override {
    for (;; sched_yield()) {
      const absl::StatusOr<Frame> frame = subscriber_.Receive(timeout_);
      if (frame.ok()) return ReadLine(frame->Map(MapMode::kRead).value().data());
      if (timeout_ == kPeerTimeout || !absl::IsDeadlineExceeded(frame.status())) {
        Must(frame.status());
      }
    }
  }

 private:
  Subscriber subscriber_;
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
    // With the default depth and one subscriber, these are the default options.
    const StreamOptions options = {
        .layout = LayoutOf({.dtype = DType::kUint8, .shape = {static_cast<int64_t>(setup.bytes)}}),
        .depth = setup.depth,
        .slots = 2 * (setup.depth + setup.subscribers + 1),
        .allow_lossless = setup.lossless};
    return std::make_unique<StreamSender>(Must(connect().CreateStream(name, options)),
                                          setup.subscribers);
  };
  const auto subscribe = [=] {
    const SubscribeOptions options = {
        .delivery = setup.lossless ? Delivery::kLossless : Delivery::kQueue,
        .spin = setup.waiting == Waiting::kPoll ? kPeerTimeout : absl::ZeroDuration()};
    return std::make_unique<StreamReceiver>(Must(connect().Subscribe(name, options)),
                                            setup.waiting);
  };
  return {publish, subscribe};
}

}  // namespace tensorbroker::bench
