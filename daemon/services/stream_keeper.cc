#include "daemon/services/stream_keeper.h"

#include <utility>

#include "daemon/io/log.h"
#include "daemon/services/forwarding.h"
#include "proto/wire.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

constexpr absl::Duration kRetryPeriod = absl::Milliseconds(250);

// Gives whether it had anything to do.
bool Supersede(const Tables& tables, const v1::StreamRecord& record, const MappedStream& mapped) {
  if (mapped.board().window().head == 0 && record.inherited_head() != 0)
    mapped.board().SetWindow({.head = record.inherited_head()});
  for (const v1::BlockRecord& block : BlocksOf(tables, record)) {
    // The same driver's buffers may be in the new pool, where no window of another board guards
    // them.
    const stream::Board* const board = Find(mapped.boards, block.epoch());
    if (board != nullptr && board != &mapped.board() && record.imported() &&
        FirstBufferOf(tables, block).backing().imported() != 0) {
      board->SetWindow(board->window().Last(0));
    }
  }
  bool announced = false;
  for (const auto& [epoch, board] : mapped.boards) {
    if (epoch == record.epoch() || board.presence().superseded()) continue;
    board.Announce(stream::Presence::kSuperseded);
    announced = true;
  }
  return announced;
}

void ActForMissingPublisher(const v1::StreamRecord& record, const MappedStream& mapped) {
  if (mapped.board().presence().live()) mapped.board().Announce(stream::Presence::kGone);
  for (const stream::SubscriberEntry& entry : mapped.subscribers)
    entry.link->seat.Admit(mapped.board().window().head, record.version(), entry.room);
}

}  // namespace

absl::StatusOr<stream::Board> MapBoard(const ObjectManager& object_manager, ObjectId id,
                                       const v1::Geometry& geometry) {
  TB_ASSIGN_OR_RETURN(const stream::Geometry checked, wire::ToGeometry(geometry));
  return stream::Board::Map(object_manager.Borrow(id), checked, /*writable=*/true);
}

absl::StatusOr<MappedStream> MappedStream::Map(const Ledger& ledger,
                                               const ObjectManager& object_manager,
                                               const v1::StreamRecord& record) {
  MappedStream mapped;
  for (const v1::StreamRecord::Board& each : BoardsOf(record)) {
    TB_ASSIGN_OR_RETURN(stream::Board board, MapBoard(object_manager, each.id(), each.geometry()));
    mapped.boards.insert_or_assign(each.epoch(), std::move(board));
  }
  for (const HoldKey key : ledger.SeatsOf(record)) {
    const v1::HoldRecord& hold = ledger.tables().holds.at(key);
    TB_ASSIGN_OR_RETURN(stream::Seat seat,
                        stream::Seat::Map(object_manager.Borrow(hold.subscriber().seat())));
    const v1::HoldRecord::Subscriber& subscriber = hold.subscriber();
    mapped.subscribers.push_back(
        {.link = std::make_shared<stream::SeatLink>(std::move(seat)),
         .room = subscriber.room(),
         .backlog = subscriber.backlog() != 0 ? subscriber.backlog() : record.geometry().depth(),
         .latest = subscriber.delivery() == v1::DELIVERY_LATEST,
         .passive = ledger.IsPassive(key)});
    mapped.holds.push_back(&hold);
  }
  return mapped;
}

absl::Status StreamKeeper::Start(EventLoop& loop) {
  TB_RETURN_IF_ERROR(timer_.Start(loop, [this] {
    Transaction transaction(core_);
    for (const std::string& name : std::exchange(unsettled_, {}))
      Reconcile(transaction.ledger(), name);
  }));
  observer_ = core_.Observe([this](Transaction& transaction, const v1::ChangeSet& change_set) {
    for (const std::string& name : ChangedStreams(change_set))
      Reconcile(transaction.ledger(), name);
  });
  // An earlier daemon may have died halfway through any of this.
  Transaction transaction(core_);
  for (const auto& [name, record] : std::map(transaction.ledger().tables().streams))
    Reconcile(transaction.ledger(), name);
  return absl::OkStatus();
}

void StreamKeeper::Reconcile(Ledger& ledger, const std::string& name) {
  const bool has_absentees = DropDeadAbsentees(ledger, name);
  const v1::StreamRecord* record = Find(ledger.tables().streams, name);
  if (record == nullptr) return;
  const absl::Status status = ReconcileMemory(ledger, *record);
  if (!status.ok()) Log(Priority::kWarning, Annotate(status, "stream " + Quote(name)).ToString());
  if (status.ok() && !has_absentees) return;
  if (unsettled_.empty()) timer_.Set(Deadline::After(kRetryPeriod));
  unsettled_.insert(name);
}

bool StreamKeeper::DropDeadAbsentees(Ledger& ledger, const std::string& name) {
  bool remains = false;
  for (const HoldKey key : std::set(ledger.records().AttachedTo(name).subscribers)) {
    const v1::ClientRecord& client = ledger.tables().clients.at(key.client);
    if (!client.absent()) continue;
    const ObjectId doorbell = ledger.tables().holds.at(key).subscriber().doorbell();
    if (client.lingering() ? !ShouldLinger(ledger, core_.object_manager(), key)
                           : stream::HasHungUp(core_.object_manager().Borrow(doorbell))) {
      ledger.Disconnect(key.client);
    } else {
      remains = true;
    }
  }
  return remains;
}

absl::Status StreamKeeper::ReconcileMemory(Ledger& ledger, const v1::StreamRecord& record) {
  const bool has_publisher = ledger.records().AttachedTo(record.name()).publisher.has_value();
  const bool unsettled = ledger.IsUnsettled(record);
  if (has_publisher && record.epoch() == 0 && !unsettled) return absl::OkStatus();
  TB_ASSIGN_OR_RETURN(const MappedStream mapped,
                      MappedStream::Map(ledger, core_.object_manager(), record));
  const bool superseded = Supersede(ledger.tables(), record, mapped);
  if (!has_publisher) ActForMissingPublisher(record, mapped);
  for (size_t index = 0; index < mapped.holds.size() && (superseded || !has_publisher); ++index) {
    mapped.subscribers[index].link->seat.Ring(
        core_.object_manager().Borrow(mapped.holds[index]->subscriber().doorbell()));
  }
  if (!unsettled) return absl::OkStatus();
  absl::flat_hash_set<uint64_t> busy;
  for (const auto& [epoch, board] : mapped.boards)
    busy.merge(stream::BlocksInUse(board, mapped.subscribers));
  ledger.SettlePool(std::string(record.name()), busy);
  return absl::OkStatus();
}

}  // namespace tensorbroker::daemon
