// What the tests of forwarding share.

#ifndef TENSORBROKER_TESTS_INTEGRATION_FORWARD_FIXTURE_H_
#define TENSORBROKER_TESTS_INTEGRATION_FORWARD_FIXTURE_H_

#include <string>
#include <utility>

#include "tests/integration/stream_fixture.h"

namespace tensorbroker::test {

inline Frame Next(Subscriber& subscriber) { return Must(subscriber.Receive(kPatience)); }

// A stream and one subscriber of it.
struct Hop {
  explicit Hop(const std::string& name, const StreamOptions& options = {},
               const SubscribeOptions& reading = {})
      : publisher(Must(Connect().CreateStream(name, options))),
        subscriber(Must(Connect().Subscribe(name, reading))) {}

  // Each gives the frame as the subscriber gets it.
  Frame Publish(uint64_t stamp, const PublishOptions& options = {},
                const FrameMetadata& metadata = {}) {
    Loan loan = Must(publisher.Acquire());
    Stamp(loan, stamp);
    Must(loan.SetMetadata(metadata));
    Must(publisher.Publish(std::move(loan), options));
    return Next(subscriber);
  }
  template <typename What>
  Frame Forward(const What& what, const ForwardOptions& options = {}) {
    Must(publisher.Forward(what, options));
    return Next(subscriber);
  }

  Publisher publisher;
  Subscriber subscriber;
};

class ForwardFixture : public StreamFixture {
 protected:
  using StreamFixture::StreamFixture;

  static StreamOptions Of(int64_t bytes) { return {.layout = LayoutOf(Bytes(bytes))}; }
};

}  // namespace tensorbroker::test

#endif  // TENSORBROKER_TESTS_INTEGRATION_FORWARD_FIXTURE_H_
