// An input is a script that writes any bytes anywhere on a board, and has them read: by the
// library's subscriber, by a real daemon, and by the library's publisher as it takes over.

#include <algorithm>
#include <deque>

#include "shm/stream/board.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/raw_client.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::fuzz {
namespace {

using test::Must;

// A write's first two bytes are its offset. A take's first is its sequence number.
enum Action : uint8_t { kWrite, kReceive, kTake, kReport, kTakeOver, kActions };

constexpr int64_t kFrameBytes = 64;
const stream::Geometry kGeometry = Must(stream::Geometry::Create(2, 1, 8));

Publisher PublishTo(const Client& client) {
  return Must(client.CreateStream("s", {.layout = LayoutOf(test::Bytes(kFrameBytes)),
                                        .depth = kGeometry.depth(),
                                        .loans = kGeometry.loans(),
                                        .slots = kGeometry.slots(),
                                        .wait = test::kPatience}));
}

// A stream whose publisher has gone, and has kept its mapping of the board.
struct Stage {
  Stage() {
    const v1::Attachment attachment = broken.CreateStream(1, "s", kFrameBytes, kGeometry);
    const size_t size = stream::Board::SizeFor(kGeometry);
    region = Must(
        Region::Map(Must(broken.Fetch(1, attachment.board())).get(), size, {.writable = true}));
    board = {reinterpret_cast<char*>(region.data()), size};
    broken.Subscribe(2, "s", 1);  // So that the stream stays.
    broken.Release(1);
  }

  static Stage& Get() {
    static Stage stage;
    return stage;
  }

  test::TestDaemon daemon;
  std::unique_ptr<v1::Admin::Stub> admin = test::AdminStub(daemon.dir());
  Client client = test::Connect();
  test::RawClient broken;
  Region region;
  absl::Span<char> board;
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
  Must(frame->Clone());
  held.push_back(*std::move(frame));
  if (held.size() == 2) held.pop_front();
}

}  // namespace

std::vector<std::string> Seeds() {
  Stage& stage = Stage::Get();
  Publisher publisher = PublishTo(stage.client);
  std::vector<std::string> seeds;
  for (const Action last : {kReceive, kReport, kTakeOver}) {
    Loan loan = Must(publisher.Acquire());
    if (last != kReceive) Must(loan.SetLayout(Must(Layout::Create(Nv12(4, 2)))));
    Must(publisher.Publish(std::move(loan), {.timestamp_ns = 1, .user_data = "user"}));
    seeds.push_back(ScriptFor({stage.board.data(), stage.board.size()}) + EncodeStep(kReceive) +
                    EncodeStep(kTake, "\2") + EncodeStep(last) + EncodeStep(kReceive));
  }
  return seeds;
}

void Try(std::string_view input) {
  Stage& stage = Stage::Get();
  std::ranges::fill(stage.board, 0);
  Subscriber subscriber = Must(stage.client.Subscribe(
      "s", {.delivery = input.size() % 2 == 0 ? Delivery::kQueue : Delivery::kLatest}));
  std::deque<Frame> held;
  for (const auto [action, bytes] : StepsOf(input)) {
    switch (action % kActions) {
      case kWrite:
        Write(stage.board, bytes);
        break;
      case kReceive:
        Inspect(subscriber.Receive(absl::Microseconds(100)), held);
        break;
      case kTake:
        Inspect(subscriber.Take(bytes.empty() ? 0 : bytes[0]), held);
        break;
      case kReport:
        Must(test::CallStub(*stage.admin, &v1::Admin::Stub::ListStreams, v1::PageRequest()));
        break;
      default:
        Publisher publisher = PublishTo(stage.client);
        for (uint32_t stamp = 0; stamp < kGeometry.slots(); ++stamp) {
          test::PublishStamped(publisher, stamp);
        }
    }
  }
}

}  // namespace tensorbroker::fuzz
