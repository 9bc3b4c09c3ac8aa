// An input is the bytes of a seat. The library's publisher and a real daemon read it, while a sound
// subscriber must get every frame and keep the one that it holds.

#include <algorithm>

#include "shm/os/region.h"
#include "shm/stream/seat.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/raw_client.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::fuzz {
namespace {

using test::Must;

constexpr uint32_t kMaxHeld = 3;
constexpr uint32_t kSlots = 2 + 1 + 2 + kMaxHeld;  // None to spare.

// A stream with a sound subscriber and a broken one.
class Stream {
 public:
  Stream(const Client& client, const std::string& name, v1::Delivery delivery)
      : name_(name),
        delivery_(delivery),
        publisher_(Must(client.CreateStream(name, {.layout = LayoutOf(test::Bytes(64)),
                                                   .depth = 2,
                                                   .loans = 1,
                                                   .slots = kSlots,
                                                   .allow_lossless = true}))),
        sound_(Must(client.Subscribe(name, {.max_held = 2}))) {}

  void PublishPast(std::string bytes) {
    TakeNewSeat();
    bytes.resize(sizeof(stream::SeatWords));
    std::ranges::copy(bytes, reinterpret_cast<char*>(seat_.data()));
    std::optional<Frame> held;
    for (uint64_t stamp = 0; stamp < kSlots + 1; ++stamp) {
      Loan loan = Must(publisher_.Acquire(absl::ZeroDuration()));
      test::Stamp(loan, stamp);
      const absl::Status published =
          publisher_.Publish(std::move(loan), {.timeout = absl::Microseconds(100)}).status();
      // The publisher allowed that.
      if (delivery_ == v1::DELIVERY_LOSSLESS && absl::IsDeadlineExceeded(published)) return;
      Must(published);
      const Frame frame = Must(sound_.Receive(absl::ZeroDuration()));
      if (!held) held = frame;
      Check(test::StampOf(frame) == stamp && test::StampOf(*held) == 0);
    }
  }

 private:
  // Or the publisher would go by what it remembers of an earlier input's cursor.
  void TakeNewSeat() {
    if (hold_ != 0) broken_.Release(hold_);
    const v1::Seat seat = broken_.Subscribe(++hold_, name_, kMaxHeld, delivery_);
    seat_ = Must(Region::Map(Must(broken_.Fetch(hold_, seat.id())).get(), sizeof(stream::SeatWords),
                             {.writable = true}));
    const auto& words = *reinterpret_cast<stream::SeatWords*>(seat_.data());
    Check(test::Eventually([&words] { return words.admitted != 0; }));
    publisher_.subscriber_count();  // It takes the lock, so the whole list has been applied.
  }

  const std::string name_;
  const v1::Delivery delivery_;
  Publisher publisher_;
  Subscriber sound_;
  test::RawClient broken_;
  uint64_t hold_ = 0;
  Region seat_;
};

struct Stage {
  test::TestDaemon daemon;
  std::unique_ptr<v1::Admin::Stub> admin = test::AdminStub(daemon.dir());
  Client client = test::Connect();
  Stream queue{client, "queue", v1::DELIVERY_QUEUE};
  Stream lossless{client, "lossless", v1::DELIVERY_LOSSLESS};
};

}  // namespace

std::vector<std::string> Seeds() {
  stream::SeatWords words{};
  words.admitted = 1;
  words.asleep = words.armed = 1;
  words.cursor = uint64_t{1} << 40;
  for (uint32_t claim = 0; claim <= kMaxHeld; ++claim) words.claims[claim] = claim + 1;
  return {{reinterpret_cast<char*>(&words), reinterpret_cast<char*>(&words.claims[kMaxHeld + 1])}};
}

void Try(std::string_view input) {
  static Stage stage;
  stage.queue.PublishPast(std::string(input));
  stage.lossless.PublishPast(std::string(input));
  const v1::ListStreamsResponse report =
      Must(test::CallStub(*stage.admin, &v1::Admin::Stub::ListStreams, v1::PageRequest()));
  for (const v1::StreamInfo& stream : report.streams()) {
    for (const v1::SubscriberInfo& subscriber : stream.subscribers()) {
      Check(std::cmp_less_equal(subscriber.held_size(), subscriber.max_held()));
      Check(subscriber.delivered() + subscriber.dropped() + subscriber.pending() <=
            stream.published());
    }
  }
}

}  // namespace tensorbroker::fuzz
