#include "daemon/services/stream_keeper.h"

#include <utility>

#include "daemon/io/log.h"
#include "proto/wire.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

constexpr absl::Duration kTendPeriod = absl::Milliseconds(250);
// So that a subscriber which restarts finds its room still there.
constexpr absl::Duration kQuietBeforeShrinking = absl::Seconds(1);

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

// A frame moves from the publisher's next loan to a loan, the window and a claim. Looking in that
// order, none is missed on its way.
PoolUse MappedStream::UseOfPools() const {
  const uint32_t slots = board.geometry().slots();
  PoolUse use{.next_loan = board.generation().load()};
  for (uint32_t slot = 0; slot < slots; ++slot) {
    if (const uint32_t loaned = board.loan_mark(slot).load()) use.frames.emplace(loaned, slot);
  }
  const auto add = [&](uint32_t slot) {
    use.frames.emplace(board.header(slot).generation.load(), slot);
  };
  board.ForEachInWindow(board.head().load(), add);
  for (const auto& subscriber : subscribers) subscriber.seat.ForEachClaim(slots, add);
  return use;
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
  const bool has_absent = TendAbsent(ledger, name);
  const v1::StreamRecord* record = Find(ledger.tables().streams, name);
  if (record == nullptr || ledger.SpareSlots(*record) == 0) shrinking_.erase(name);
  if (record == nullptr || !(TendPools(ledger, *record) || has_absent)) return;
  if (unsettled_.empty()) timer_.Set(Deadline::After(kTendPeriod));
  unsettled_.insert(name);
}

bool StreamKeeper::TendAbsent(Ledger& ledger, const std::string& name) {
  bool remains = false;
  for (const HoldKey key : std::set(ledger.records().AttachedTo(name).subscribers)) {
    if (!ledger.tables().clients.at(key.client).absent()) continue;
    const ObjectId doorbell = ledger.tables().holds.at(key).subscriber().doorbell();
    if (stream::HasHungUp(core_.object_manager().Borrow(doorbell))) {
      ledger.Disconnect(key.client);
    } else {
      remains = true;
    }
  }
  return remains;
}

bool StreamKeeper::TendPools(Ledger& ledger, const v1::StreamRecord& record) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): trimming replaces the record.
  const std::string name = record.name();
  const bool has_publisher = ledger.records().AttachedTo(name).publisher.has_value();
  const bool has_spare = ledger.SpareSlots(record) != 0;
  const bool shrink = has_spare && HasBeenQuiet(record);
  if (has_publisher && record.pools_size() == 1 && !shrink) return has_spare;
  const absl::StatusOr<MappedStream> mapped =
      MappedStream::Map(ledger, core_.object_manager(), record);
  if (!mapped.ok()) {
    Log(Priority::kWarning, Annotate(mapped.status(), "stream " + Quote(name)).ToString());
    return true;
  }
  if (!has_publisher) StandIn(record, *mapped);
  if (shrink || record.pools_size() > 1) {
    const PoolUse use = mapped->UseOfPools();
    ledger.TrimPools(name, use);
    if (shrink) ledger.ShrinkPool(name, use);
  }
  return has_spare || record.pools_size() > 1;
}

bool StreamKeeper::HasBeenQuiet(const v1::StreamRecord& record) {
  const std::pair fresh(record.seats_version(), Deadline::After(kQuietBeforeShrinking));
  auto& known = shrinking_.try_emplace(record.name(), fresh).first->second;
  if (known.first != record.seats_version()) known = fresh;
  return known.second.passed();
}

void StreamKeeper::StandIn(const v1::StreamRecord& record, const MappedStream& mapped) {
  mapped.board.generation().store(NewestPool(record).generation());  // The next one starts there.
  if (mapped.board.presence().live()) mapped.board.Announce(stream::Presence::kGone);
  for (const auto& [hold, seat] : mapped.subscribers) {
    seat.Admit(mapped.board.head().load());
    seat.Ring(core_.object_manager().Borrow(hold->subscriber().doorbell()));
  }
}

}  // namespace tensorbroker::daemon
