// Rebuilding the ledger from saved state, which may be damaged.

#include <algorithm>

#include "absl/algorithm/container.h"
#include "daemon/ledger/ledger.h"
#include "proto/wire.h"
#include "shm/service/boards.h"

namespace tensorbroker::daemon {
namespace {

// Says whether a record finds all that it names.
struct Soundness {
  bool Has(ObjectId id, v1::ObjectRecord::Role role) const {
    const v1::ObjectRecord* object = Find(tables.objects, id);
    return object != nullptr && object->role() == role;
  }

  bool HasBoard(ObjectId id, uint64_t size) const {
    return Has(id, v1::ObjectRecord::BOARD) && tables.objects.at(id).size() == size;
  }

  bool Of(const v1::HoldWatermark& watermark) const {
    return tables.clients.contains(watermark.client());
  }
  bool Of(const v1::TicketRecord& ticket) const {
    return tables.views.contains(ticket.view()) &&
           (ticket.keeper() == 0 || tables.clients.contains(ticket.keeper()));
  }
  bool Of(const v1::NameRecord& name) const { return tables.views.contains(name.view()); }

  bool Of(const v1::ViewRecord& view) const {
    if (tables.objects.contains(view.id()))
      return false;  // They would share a count of references.
    return !view.buffers().empty() && absl::c_all_of(view.buffers(), [this](ObjectId id) {
      return Has(id, v1::ObjectRecord::BUFFER);
    });
  }

  bool Of(const v1::StreamRecord& stream) const {
    return wire::CheckName(stream.name()).ok() && wire::ToGeometry(stream.geometry()).ok() &&
           Has(stream.board(), v1::ObjectRecord::BOARD) &&
           absl::c_all_of(
               stream.old_boards(),
               [this](const auto& board) { return Has(board.id(), v1::ObjectRecord::BOARD); }) &&
           absl::c_all_of(stream.version1_pools(),
                          [this](const auto& pool) { return tables.views.contains(pool.view()); });
  }

  bool Of(const v1::ServiceRecord& service) const {
    return wire::CheckName(service.name()).ok() &&
           HasBoard(service.board(), sizeof(service::ServiceBoard)) &&
           Has(service.bell(), v1::ObjectRecord::EVENT);
  }

  bool OfMember(const v1::HoldRecord& hold) const {
    const v1::ClientRecord& client = tables.clients.at(hold.client());
    if (client.absent() || client.retired() || ServiceOf(hold).empty()) return false;
    const v1::ServiceRecord* const service = Find(tables.services, ServiceOf(hold));
    if (hold.has_worker())
      return service != nullptr && hold.worker().index() < service::kMaxWorkers;
    const v1::HoldRecord::Caller& caller = hold.caller();
    return caller.channel() == 0 ||
           ((caller.shut_out() || (service != nullptr && service->id() == caller.service_id())) &&
            HasBoard(caller.board(), sizeof(service::CallBoard)) &&
            Has(caller.bell(), v1::ObjectRecord::EVENT));
  }

  bool Of(const v1::HoldRecord& hold) const {
    if (!tables.clients.contains(hold.client())) return false;
    if (hold.has_handle()) return tables.views.contains(hold.handle().view());
    if (hold.has_worker() || hold.has_caller()) return OfMember(hold);
    const v1::ClientRecord& client = tables.clients.at(hold.client());
    if (!tables.streams.contains(StreamOf(hold))) return false;
    if (hold.has_publisher()) {
      return !client.absent() && !client.retired() &&
             records.AttachedTo(StreamOf(hold)).publisher == HoldKey{hold.client(), hold.id()};
    }
    const v1::HoldRecord::Subscriber& subscriber = hold.subscriber();
    return stream::CheckSeat(subscriber.room(), subscriber.backlog()).ok() &&
           Has(subscriber.seat(), v1::ObjectRecord::SEAT) &&
           Has(subscriber.doorbell(), v1::ObjectRecord::DOORBELL) &&
           (subscriber.doorbell_read() == 0 ||
            Has(subscriber.doorbell_read(), v1::ObjectRecord::DOORBELL));
  }

  const Records& records;
  const Tables& tables = records.tables();
};

}  // namespace

v1::ChangeSet Ledger::Snapshot() const {
  v1::ChangeSet snapshot = records_.Snapshot();
  snapshot.set_next_id(next_id_);
  return snapshot;
}

void Ledger::Replay(const v1::ChangeSet& change_set) {
  for (const v1::Change& change : change_set.changes()) records_.Apply(change);
  next_id_ = std::max(next_id_, change_set.next_id());
}

void Ledger::Repair(absl::FunctionRef<bool(const v1::ObjectRecord&)> present) {
  const auto unsound = [sound = Soundness{records_}](const auto& record) {
    return !sound.Of(record);
  };
  const auto unused = [this](const auto& record) { return !records_.IsReferenced(record.id()); };
  EraseIf(tables().objects, [&](const v1::ObjectRecord& object) { return !present(object); });
  EraseIf(tables().views, unsound);
  EraseIf(tables().streams, unsound);
  EraseIf(tables().services, unsound);
  EraseIf(tables().holds, unsound);
  EraseIf(tables().watermarks, unsound);
  EraseIf(tables().tickets, unsound);
  EraseIf(tables().names, unsound);
  EraseIf(tables().streams, [this](const v1::StreamRecord& stream) {
    const Attached& attached = records_.AttachedTo(stream.name());
    return !attached.publisher && attached.subscribers.empty();
  });
  std::set<uint64_t> streams;
  for (const auto& [name, stream] : tables().streams) streams.insert(stream.id());
  for (const auto& [name, members] : records_.members()) {
    for (const auto& [channel, hold] : members.channels) streams.insert(channel);
  }
  EraseIf(tables().services, [this](const v1::ServiceRecord& service) {
    const Members& members = records_.MembersOf(service.name());
    return members.workers.empty() && members.channels.empty();
  });
  EraseIf(tables().blocks, [&](const v1::BlockRecord& block) {
    return !streams.contains(block.stream()) ||
           (!tables().views.contains(block.view()) && (block.view() != 0 || !block.retired()));
  });
  EraseIf(tables().clients, [this](const v1::ClientRecord& client) {
    return client.absent() && records_.HoldsOf(client.id()).empty();
  });
  EraseIf(tables().views, unused);
  EraseIf(tables().objects, unused);
}

}  // namespace tensorbroker::daemon
