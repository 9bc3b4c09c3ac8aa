// An input is a script that writes any bytes anywhere on a board, and has them read: by the
// library's subscriber, by the daemon, and by a publisher's writer as it takes over.

#include <cstring>
#include <deque>
#include <numeric>

#include "shm/stream/writer.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/local_daemon.h"
#include "tests/support/stamp.h"

namespace tensorbroker::fuzz {
namespace {

using test::Must;

// A write's first two bytes are its offset. A take's first is its sequence number or its time.
enum Action : uint8_t { kWrite, kReceive, kTake, kTakeNearest, kAsk, kReport, kTakeOver, kActions };

constexpr int64_t kFrameBytes = 64;
constexpr uint32_t kMaxHeld = 2;
// Small enough for an offset of two bytes.
const stream::Geometry kGeometry = Must(stream::Geometry::Create(2, 1, 6));

// A stream with two subscribers. They serve every input, since a new one takes milliseconds.
struct Stage {
  static Stage& Get() {
    static Stage stage;
    return stage;
  }

  LocalDaemon daemon;
  Client client = Must(Client::Connect());
  Publisher publisher = Must(client.CreateStream("s", {.layout = LayoutOf(test::Bytes(kFrameBytes)),
                                                       .depth = kGeometry.depth(),
                                                       .loans = kGeometry.loans(),
                                                       .slots = kGeometry.slots(),
                                                       .metadata_bytes = 1024}));
  Subscriber queue = Must(client.Subscribe("s", {.max_held = kMaxHeld}));
  Subscriber latest = Must(client.Subscribe("s", {.delivery = Delivery::kLatest, .max_held = 1}));
  std::vector<stream::Seat> seats = daemon.SeatsOf("s");
  int board_fd = daemon.BoardOf("s");
  size_t size = stream::Board::SizeFor(kGeometry);
  Region region = Must(Region::Map(board_fd, size, {.writable = true}));
  absl::Span<char> board{reinterpret_cast<char*>(region.data()), size};
};

void Write(absl::Span<char> board, std::string_view bytes) {
  if (bytes.size() < 2) return;
  const size_t offset = static_cast<uint8_t>(bytes[0]) | static_cast<uint8_t>(bytes[1]) << 8;
  const absl::Span<char> target = board.subspan(offset % board.size());
  bytes.copy(target.data(), target.size(), 2);
}

// Steps that write what is not zero.
std::string ScriptFor(std::string_view board) {
  std::string script;
  for (size_t at = 0; (at = board.find_first_not_of('\0', at)) != std::string::npos; at += 128) {
    const std::string offset = {static_cast<char>(at), static_cast<char>(at >> 8)};
    script += EncodeStep(kWrite, offset + std::string(board.substr(at, 128)));
  }
  return script;
}

void Inspect(absl::StatusOr<Frame> frame, std::deque<Frame>& held) {
  if (!frame.ok()) return;
  Check(frame->user_data().size() <= kMaxUserData);
  Check(frame->layout().total_bytes() <= RoundToPages(kFrameBytes));
  const Mapping mapping = Must(frame->Map(MapMode::kRead));
  Check(mapping.size() == 0 || mapping.bytes().back() == std::byte{0});  // It is the pool's.
  frame->metadata().IgnoreError();
  held.push_back(*std::move(frame));
  if (held.size() == kMaxHeld) held.pop_front();
}

// Whatever it finds on the board, a new publisher has a slot for each frame.
void TakeOver(int board_fd) {
  stream::Writer writer(Must(stream::Board::Map(board_fd, kGeometry, /*writable=*/true)));
  stream::LendingOrder order{.slots = std::vector<uint32_t>(kGeometry.slots()), .batch = 2};
  std::iota(order.slots.begin(), order.slots.end(), 0);
  writer.SwapOrder(order);
  for (uint32_t frame = 0; frame < kGeometry.slots(); ++frame) {
    writer.FindFreeSlots([](uint32_t) { return true; });
    Check(writer.KnowsFreeSlot());
    const uint32_t slot = writer.Lend();
    writer.Publish(slot);
    writer.Return(slot);
  }
}

}  // namespace

std::vector<std::string> Seeds() {
  Stage& stage = Stage::Get();
  std::vector<std::string> seeds;
  for (const Action last : {kTakeNearest, kAsk, kReport, kTakeOver}) {
    Loan loan = Must(stage.publisher.Acquire());
    if (last == kAsk) {
      Must(loan.SetLayout(Must(Layout::Create(Nv12(4, 2)))));
      Must(loan.SetMetadata(
          {.regions = std::vector<tensorbroker::RegionOfInterest>(12), .crop = Rectangle()}));
    }
    Must(stage.publisher.Publish(std::move(loan), {.timestamp_ns = 1, .user_data = "user"}));
    seeds.push_back(ScriptFor({stage.board.data(), stage.board.size()}) + EncodeStep(kReceive) +
                    EncodeStep(kTake, "\2") + EncodeStep(last) + EncodeStep(kReceive));
  }
  return seeds;
}

void Try(std::string_view input) {
  Stage& stage = Stage::Get();
  std::memset(stage.board.data(), 0, stage.board.size());
  for (const stream::Seat& seat : stage.seats) seat.words().cursor = 0;
  Subscriber& subscriber = input.size() % 2 == 0 ? stage.queue : stage.latest;
  std::deque<Frame> held;
  for (const auto [action, bytes] : StepsOf(input)) {
    const int number = bytes.empty() ? 0 : bytes[0];
    switch (action % kActions) {
      case kWrite:
        Write(stage.board, bytes);
        break;
      case kReceive:
        Inspect(subscriber.Receive(absl::ZeroDuration()), held);
        break;
      case kTake:
        Inspect(subscriber.Take(number), held);
        break;
      case kTakeNearest:
        Inspect(subscriber.TakeNearest(number), held);
        break;
      case kAsk:
        Check(!subscriber.layout().empty() && subscriber.stats().pending <= kGeometry.depth());
        break;
      case kReport:
        Check(std::cmp_less_equal(stage.daemon.Inspect("s").frames_size(), kGeometry.slots()));
        break;
      default:
        TakeOver(stage.board_fd);
    }
  }
}

}  // namespace tensorbroker::fuzz
