// Sends frames to itself, for callgrind to count what CountedHops does. "mapped" has the default
// options, and "borrowed" is the fastest way, which also reads no clock.
//
// usage: tensorbroker_hops RUNTIME_DIR mapped|borrowed COUNT

#include <unistd.h>

#include <cstring>
#include <iostream>
#include <string>

#include "tensorbroker/client.h"
#include "tests/bench/harness.h"
#include "tests/bench/topic.h"

namespace tensorbroker::bench {
namespace {

constexpr uint64_t kWarmUpHops = 200;

void Require(bool condition) {
  if (!condition) [[unlikely]]
    throw std::runtime_error("a hop failed");
}

// Calls `use` with the first byte of a loan or a frame.
template <bool kBorrowed, typename Set, typename Use>
void WithBytes(const Set& set, MapMode mode, const Use& use) {
  const auto bytes = [&] {
    if constexpr (kBorrowed) {
      return set.bytes();
    } else {
      return set.Map(mode);
    }
  }();
  Require(bytes.ok());
  use(bytes->data());
}

template <bool kBorrowed>
[[gnu::noinline]] void Hops(Publisher& publisher, Subscriber& subscriber, uint64_t count) {
  for (uint64_t value = 0; value < count; ++value) {
    absl::StatusOr<Loan> loan = publisher.Acquire();
    Require(loan.ok());
    WithBytes<kBorrowed>(*loan, MapMode::kWrite,
                         [value](std::byte* first) { std::memcpy(first, &value, sizeof value); });
    const PublishOptions options = kBorrowed ? PublishOptions{.timestamp_ns = 0} : PublishOptions();
    Require(publisher.Publish(*std::move(loan), options).ok());

    const absl::StatusOr<Frame> frame = subscriber.Receive(absl::Seconds(1));
    Require(frame.ok());
    WithBytes<kBorrowed>(*frame, MapMode::kRead, [value](const std::byte* first) {
      Require(std::memcmp(first, &value, sizeof value) == 0);
    });
  }
}

using AnyHops = decltype(&Hops<true>);

[[gnu::noinline]] void CountedHops(AnyHops hops, Publisher& publisher, Subscriber& subscriber,
                                   uint64_t count) {
  hops(publisher, subscriber, count);
  asm volatile("");  // Or the call above would be a jump, which callgrind does not see end.
}

void CountHops(const std::string& runtime_dir, AnyHops hops, uint64_t count) {
  const Client client = Must(Client::Connect({.runtime_dir = runtime_dir}));
  const std::string name = "hops" + std::to_string(getpid());
  Publisher publisher = Must(client.CreateStream(
      name, {.layout = LayoutOf({.dtype = DType::kUint8, .shape = {kNv12FrameBytes}})}));
  Subscriber subscriber = Must(client.Subscribe(name));
  sleep(3);  // Until the stream is past its first two seconds, in which it keeps its whole window.
  hops(publisher, subscriber, kWarmUpHops);
  CountedHops(hops, publisher, subscriber, count);
}

}  // namespace
}  // namespace tensorbroker::bench

int main(int argc, char** argv) try {
  namespace bench = tensorbroker::bench;
  if (argc != 4) throw std::runtime_error("tensorbroker_bench runs this program");
  const bool borrowed = std::string(argv[2]) == "borrowed";
  bench::CountHops(argv[1], borrowed ? bench::Hops<true> : bench::Hops<false>,
                   std::stoull(argv[3]));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
