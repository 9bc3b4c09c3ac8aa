// Publishers and subscribers that several tests run as processes of their own.

#include "tests/support/stamp.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::test {
namespace {

// Stream args[0], whose frames have args[1] bytes, or 4096.
Publisher CreateLossless(const std::vector<std::string>& args) {
  const int64_t size = args.size() > 1 ? std::stoll(args[1]) : 4096;
  return Must(Connect().CreateStream(
      args[0], {.layout = LayoutOf(Bytes(size)), .allow_lossless = true, .wait = kPatience}));
}

// Publishes to stream args[0] until it is killed. A frame's stamp is also its timestamp.
TB_ROLE(Flood) {
  Publisher publisher = CreateLossless(args);
  Say("publishing");
  for (int64_t stamp = int64_t{getpid()} << 32;; ++stamp) {
    Loan loan = Must(publisher.Acquire());
    Stamp(loan, stamp);
    Must(publisher.Publish(std::move(loan), {.timestamp_ns = stamp, .timeout = kPatience}));
  }
}

// Publishes a frame with each stamp that it reads, and says its sequence number.
TB_ROLE(PublishOnCue) {
  Publisher publisher = CreateLossless(args);
  Say("ready");
  for (std::string cue; !(cue = Listen()).empty();) {
    Say(std::to_string(PublishStamped(publisher, std::stoull(cue))));
  }
}

// Takes one frame and says its stamp, then says it again on cue.
TB_ROLE(HoldOneFrame) {
  Subscriber subscriber = Must(Connect().Subscribe(args[0], {.wait = kPatience}));
  Say("subscribed");
  const Frame frame = Must(subscriber.Receive(kPatience));
  do {
    Say(std::to_string(StampOf(frame)));
  } while (!Listen().empty());
}

// Takes frames without loss until it is killed.
TB_ROLE(Drain) {
  Subscriber subscriber = Must(Connect().Subscribe(args[0], {.delivery = Delivery::kLossless}));
  Say("subscribed");
  while (true) {
    const absl::StatusOr<Frame> frame = subscriber.Receive(kPatience);
    if (frame.ok()) StampOf(*frame);
  }
}

}  // namespace
}  // namespace tensorbroker::test
