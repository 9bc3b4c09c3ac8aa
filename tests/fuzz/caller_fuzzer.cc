// An input is a script that flips bits of one caller's board, on which a sound request waits. The
// worker answers whatever it accepts there, and then another caller must get its reply.

#include <cstddef>

#include "shm/service/boards.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/local_daemon.h"
#include "tests/support/stamp.h"

namespace tensorbroker::fuzz {
namespace {

using service::CallBoard;
using service::CallSlot;
using test::Must;

// What a step's bytes are laid over, with exclusive or.
enum Action : uint8_t { kQueue, kHolders, kState, kHeader, kText, kActions };

constexpr uint64_t kMostRead = 4096;  // Larger requests are not read, for speed.

PendingReply Send(Caller& caller, uint64_t stamp) {
  Loan loan =
      Must(caller.Acquire(Must(Layout::Create(LayoutOf(test::Bytes(64)))), test::kPatience));
  test::Stamp(loan, stamp);
  Must(loan.SetMetadata({.regions = {{.label = "cat"}}}));
  return Must(caller.Send(std::move(loan), {.timeout = absl::InfiniteDuration()}));
}

Region MapFirstChannel(LocalDaemon& daemon) {
  daemon::Transaction transaction(daemon.core());
  for (const auto& [key, hold] : transaction.ledger().tables().holds) {
    if (hold.caller().channel() == 0) continue;
    return Must(Region::Map(daemon.core().object_manager().Borrow(hold.caller().board()),
                            sizeof(CallBoard), {.writable = true}));
  }
  throw std::runtime_error("there is no channel");
}

struct Stage {
  // Gives whether a request came.
  bool AnswerOne(absl::Duration timeout) {
    absl::StatusOr<Request> request = server.Receive(timeout);
    if (absl::IsDeadlineExceeded(request.status())) return false;
    Must(request.status());
    const Frame& frame = request->frame();
    frame.metadata().IgnoreError();
    if (frame.layout().total_bytes() <= kMostRead) {
      const absl::StatusOr<TensorSet> copy = TensorSet::CreateLocal(frame.layout().spec());
      if (copy.ok()) copy->CopyFrom(frame).IgnoreError();
    }
    Loan reply = Must(request->Acquire(layout));
    test::Stamp(reply, frame.sequence());
    Must(request->Reply(std::move(reply)));
    return true;
  }

  LocalDaemon daemon;
  Client client = Must(Client::Connect());
  const Layout layout = Must(Layout::Create(LayoutOf(test::Bytes(64))));
  Server server = Must(client.Serve("model"));
  Caller forger = Must(client.CreateCaller("model"));
  Region region = MapFirstChannel(daemon);
  CallBoard& board = *reinterpret_cast<CallBoard*>(region.data());
  // The second is left waiting. The first has given the channel memory for replies.
  const bool warm = (Send(forger, 1), AnswerOne(test::kPatience)) && forger.worker_count() == 1;
  PendingReply waiting = Send(forger, 2);
  const std::string sound_board{reinterpret_cast<const char*>(&board), sizeof board};
  Caller sound = Must(client.CreateCaller("model"));
  uint64_t calls = 0;
};

absl::Span<char> BytesOf(auto& words) { return {reinterpret_cast<char*>(&words), sizeof words}; }

absl::Span<char> TargetOf(CallBoard& board, uint8_t action) {
  CallSlot& slot = board.slots.front();
  const std::array<absl::Span<char>, kActions> targets = {
      BytesOf(board).first(offsetof(CallBoard, counters)), BytesOf(board.reply_holders),
      BytesOf(slot), BytesOf(slot.header), BytesOf(slot.text)};
  return targets[action % kActions];
}

}  // namespace

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  seeds.reserve(kActions);
  for (uint8_t action = 0; action < kActions; ++action)
    seeds.push_back(EncodeStep(action, std::string(sizeof(service::MessageHeader), '\0')));
  return seeds;
}

void Try(std::string_view input) {
  static Stage stage;
  Check(stage.warm);
  stage.sound_board.copy(BytesOf(stage.board).data(), sizeof(CallBoard));
  const std::vector<Step> steps = StepsOf(input);
  for (const Step& step : steps) {
    const absl::Span<char> target = TargetOf(stage.board, step.action);
    for (size_t at = 0; at < std::min(target.size(), step.bytes.size()); ++at)
      target[at] = static_cast<char>(target[at] ^ step.bytes[at]);
  }
  Check(stage.AnswerOne(absl::ZeroDuration()) || !steps.empty());

  PendingReply reply = Send(stage.sound, 3);
  for (int turn = 0; !reply.Wait(absl::ZeroDuration()); ++turn) {
    Check(turn < 100);
    stage.AnswerOne(absl::Milliseconds(100));
  }
  Check(test::StampOf(Must(reply.Get())) == ++stage.calls);
}

}  // namespace tensorbroker::fuzz
