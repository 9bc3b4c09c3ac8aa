#include "daemon/services/forwarding.h"

#include <sys/stat.h>

#include <algorithm>

#include "absl/strings/str_format.h"
#include "daemon/services/stream_keeper.h"
#include "proto/layout_codec.h"
#include "shm/text.h"

namespace tensorbroker::daemon {

namespace {

bool IsAwaited(const Ledger& ledger, const ObjectManager& object_manager, uid_t forwarder,
               const stream::Feed& feed) {
  const uint64_t id = feed.stream.load();
  const v1::StreamRecord* const fed = id != 0 ? ledger.FindStream(id) : nullptr;
  if (fed == nullptr || fed->payer() != forwarder) return false;
  const absl::StatusOr<MappedStream> mapped = MappedStream::Map(ledger, object_manager, *fed);
  return mapped.ok() && std::ranges::any_of(mapped->subscribers, [&](const auto& entry) {
           return entry.Awaits(mapped->board().window(), feed.sequence.load());
         });
}

bool AreOneProcess(const Ledger& ledger, ClientId first, ClientId second) {
  const pid_t pid = ledger.ProcessOf(first).pid();
  return first == second || (pid != 0 && pid == ledger.ProcessOf(second).pid());
}

bool HasMemoryOf(const Ledger& ledger, const ObjectManager& object_manager,
                 const v1::StreamRecord& stream, const v1::ObjectRecord& imported) {
  const auto is_it = [&](ObjectId id) {
    struct stat file{};
    return ledger.tables().objects.at(id).backing().type() == imported.backing().type() &&
           fstat(object_manager.Borrow(id), &file) == 0 &&
           file.st_ino == imported.backing().imported();
  };
  return std::ranges::any_of(BlocksOf(ledger.tables(), stream), [&](const v1::BlockRecord& block) {
    return std::ranges::any_of(BuffersOf(ledger.tables(), block), is_it);
  });
}

}  // namespace

bool ShouldLinger(const Ledger& ledger, const ObjectManager& object_manager, HoldKey seat) {
  const v1::HoldRecord::Subscriber& record = ledger.tables().holds.at(seat).subscriber();
  const v1::StreamRecord& stream = ledger.tables().streams.at(record.stream());
  const bool can_grow = stream.geometry().elastic() && !stream.imported();
  if (!can_grow && ledger.records().AttachedTo(stream.name()).publisher) return false;
  const absl::StatusOr<stream::Seat> mapped =
      stream::Seat::Map(object_manager.Borrow(record.seat()));
  return mapped.ok() && std::ranges::any_of(mapped->words().feeds, [&](const stream::Feed& feed) {
           return IsAwaited(ledger, object_manager, ledger.ProcessOf(seat.client).uid(), feed);
         });
}

void DisconnectAndLinger(Ledger& ledger, const ObjectManager& object_manager, ClientId client) {
  for (const HoldKey key : ledger.records().HoldsOf(client)) {
    if (ledger.tables().holds.at(key).has_subscriber() && ShouldLinger(ledger, object_manager, key))
      ledger.LetSeatLinger(key);
  }
  ledger.Disconnect(client);
}

std::string ShownLayout(const ObjectManager& object_manager, const v1::StreamRecord& stream) {
  if (!ParseLayout(stream.layout()).value_or(Layout()).tensors().empty()) return stream.layout();
  const absl::StatusOr<stream::Board> board =
      MapBoard(object_manager, stream.board(), stream.geometry());
  std::string posted = board.ok() ? board->PostedLayout() : "";
  return ParseLayout(posted).ok() ? posted : stream.layout();
}

absl::Status CheckNotBorrowed(const Ledger& ledger, const ObjectManager& object_manager,
                              ClientId client, const std::string& into, NewObjects buffers) {
  const auto is_ours = [&](HoldKey key) { return AreOneProcess(ledger, client, key.client); };
  for (const v1::ObjectRecord& buffer : buffers) {
    if (buffer.backing().imported() == 0) continue;
    for (const auto& [name, stream] : ledger.tables().streams) {
      const Attached& attached = ledger.records().AttachedTo(name);
      // An imported pool is its driver's, which may be the caller's unless another publishes it.
      const bool anothers =
          !stream.imported() || (attached.publisher && !is_ours(*attached.publisher));
      if (!anothers || name == into || std::ranges::none_of(attached.subscribers, is_ours) ||
          !HasMemoryOf(ledger, object_manager, stream, buffer))
        continue;
      return absl::FailedPreconditionError(absl::StrFormat(
          "this memory is in the pool of stream %s, which writes it again once this process has "
          "gone; Forward the frame instead",
          Quote(name)));
    }
  }
  return absl::OkStatus();
}

}  // namespace tensorbroker::daemon
