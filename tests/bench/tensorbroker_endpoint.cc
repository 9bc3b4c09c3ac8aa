#include "absl/strings/str_cat.h"
#include "tensorbroker/client.h"
#include "tests/bench/endpoint.h"
#include "tests/bench/harness.h"

namespace tensorbroker::bench {
namespace {

constexpr absl::Duration kPeerTimeout = absl::Seconds(30);

class StreamEndpoint final : public Endpoint {
 public:
  StreamEndpoint(Publisher out, Subscriber in) : out_(std::move(out)), in_(std::move(in)) {
    Must(out_.WaitForSubscribers(1, kPeerTimeout));
  }

  void Send(uint64_t value) override {
    Loan loan = Must(out_.Acquire());
    WriteLine(Must(loan.Map(MapMode::kWrite)).data(), value);
    Must(out_.Publish(std::move(loan)));
  }

  uint64_t Receive() override {
    const Frame frame = Must(in_.Receive(kPeerTimeout));
    return ReadLine(Must(frame.Map(MapMode::kRead)).data());
  }

 private:
  Publisher out_;
  Subscriber in_;
};

}  // namespace

Link TensorbrokerLink(const std::string& runtime_dir, Waiting waiting,
                      const StreamOptions& options) {
  static int links = 0;
  return [=, link = ++links](int end) {
    const Client client = Must(Client::Connect({.runtime_dir = runtime_dir}));
    Publisher out = Must(client.CreateStream(absl::StrCat(link, "/", end), options));
    const absl::Duration spin = waiting == Waiting::kPoll ? kPeerTimeout : absl::ZeroDuration();
    Subscriber in = Must(client.Subscribe(absl::StrCat(link, "/", 1 - end), {.spin = spin}));
    return std::make_unique<StreamEndpoint>(std::move(out), std::move(in));
  };
}

}  // namespace tensorbroker::bench
