#include "daemon/services/stream_keeper.h"

#include <utility>

#include "daemon/io/log.h"
#include "proto/wire.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

constexpr absl::Duration kTendPeriod = absl::Milliseconds(250);

// A frame moves from the publisher's next loan to a loan, the window and a claim. Looking in that
// order, none is missed on its way.
std::set<uint32_t> GenerationsInUse(const MappedStream& mapped) {
  const stream::Board& board = mapped.board;
  const uint32_t slots = board.geometry().slots();
  std::set<uint32_t> in_use = {board.generation().load()};
  for (uint32_t slot = 0; slot < slots; ++slot) in_use.insert(board.loan_mark(slot).load());
  const auto add = [&](uint32_t slot) { in_use.insert(board.header(slot).generation.load()); };
  board.ForEachInWindow(board.head().load(), add);
  for (const auto& subscriber : mapped.subscribers) subscriber.seat.ForEachClaim(slots, add);
  return in_use;
}

}  // namespace

absl::StatusOr<MappedStream> MappedStream::Map(const Ledger& ledger,
                                               const ObjectManager& object_manager,
                                               const v1::StreamRecord& record) {
  TB_ASSIGN_OR_RETURN(const stream::Geometry geometry, wire::ToGeometry(record.geometry()));
  TB_ASSIGN_OR_RETURN(stream::Board board, stream::Board::Map(object_manager.Borrow(record.board()),
                                                              geometry, /*writable=*/true));
  MappedStream mapped{.board = std::move(board)};
  for (const HoldKey key : ledger.records().AttachedTo(record.name()).subscribers) {
    const v1::HoldRecord& hold = ledger.tables().holds.at(key);
    TB_ASSIGN_OR_RETURN(stream::Seat seat,
                        stream::Seat::Map(object_manager.Borrow(hold.subscriber().seat()),
                                          hold.subscriber().max_held()));
    mapped.subscribers.push_back({&hold, std::move(seat)});
  }
  return mapped;
}

absl::Status StreamKeeper::Start(EventLoop& loop) {
  TB_RETURN_IF_ERROR(timer_.Start(loop, [this] {
    Transaction transaction(core_);
    for (const std::string& name : std::exchange(unsettled_, {})) Tend(transaction.ledger(), name);
  }));
  observer_ = core_.Observe([this](Transaction& transaction, const v1::ChangeSet& change_set) {
    for (const std::string& name : ChangedStreams(change_set)) Tend(transaction.ledger(), name);
  });
  // An earlier daemon may have died halfway through any of this.
  Transaction transaction(core_);
  for (const auto& [name, record] : transaction.ledger().tables().streams)
    Tend(transaction.ledger(), name);
  return absl::OkStatus();
}

void StreamKeeper::Tend(Ledger& ledger, const std::string& name) {
  const v1::StreamRecord* record = Find(ledger.tables().streams, name);
  if (record == nullptr) return;
  const bool has_publisher = ledger.records().AttachedTo(name).publisher.has_value();
  if (has_publisher && record->pools_size() == 1) return;

  const absl::StatusOr<MappedStream> mapped =
      MappedStream::Map(ledger, core_.object_manager(), *record);
  if (mapped.ok()) {
    if (!has_publisher) StandIn(*mapped);
    if (record->pools_size() > 1) ledger.TrimPools(name, GenerationsInUse(*mapped));
  } else {
    Log(Priority::kWarning, Annotate(mapped.status(), "stream " + Quote(name)).ToString());
  }
  if (mapped.ok() && record->pools_size() == 1) return;
  if (unsettled_.empty()) timer_.Set(Deadline::After(kTendPeriod));
  unsettled_.insert(name);
}

void StreamKeeper::StandIn(const MappedStream& mapped) {
  if (mapped.board.presence().live()) mapped.board.Announce(stream::Presence::kGone);
  for (const auto& [hold, seat] : mapped.subscribers) {
    seat.Admit(mapped.board.head().load());
    seat.Ring(core_.object_manager().Borrow(hold->subscriber().doorbell()));
  }
}

}  // namespace tensorbroker::daemon
