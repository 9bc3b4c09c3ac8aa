// Who holds what, and the rules by which that changes. It does no I/O: each call checks, changes
// the records and notes the changes. Its caller takes them, saves them and acts on them. A call
// that fails changes nothing.
//
//   hold, ticket, name, stream  ->  view (a layout over buffers)  ->  object (a descriptor)
//
// A view or an object goes in the same transaction as the last record that names it.

#ifndef TENSORBROKER_DAEMON_LEDGER_LEDGER_H_
#define TENSORBROKER_DAEMON_LEDGER_LEDGER_H_

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "daemon/ledger/pools.h"
#include "daemon/ledger/records.h"
#include "daemon/ledger/rights.h"
#include "daemon/limits.h"
#include "tensorbroker/layout.h"
#include "tensorbroker/v1/broker.pb.h"
#include "tensorbroker/v1/link.pb.h"

namespace tensorbroker::daemon {

// Objects that have been made and that no record names yet.
using NewObjects = absl::Span<const v1::ObjectRecord>;

// Not thread-safe. A ClientId, also in a HoldKey, must be that of a connected client.
class Ledger {
 public:
  using Clock = std::function<int64_t()>;
  // Whether the daemon has the memory for one more record of a user's, with a layout of that size.
  using RoomCheck = std::function<absl::Status(uid_t, uint64_t layout_bytes)>;

  Ledger(
      Limits limits, uint64_t first_id, Clock clock, AccessRules rules = {},
      RoomCheck check_room = [](uid_t, uint64_t) { return absl::OkStatus(); });

  const Records& records() const { return records_; }
  const Tables& tables() const { return records_.tables(); }
  const v1::Process& ProcessOf(ClientId client) const {
    return tables().clients.at(client).process();
  }
  Rights RightsOf(const v1::NameRecord& name) const { return {name, rules_.For(name.name())}; }
  Rights RightsOf(const v1::StreamRecord& stream) const {
    return {stream, rules_.For(stream.service().empty() ? stream.name() : stream.service())};
  }
  int64_t Now() const { return clock_(); }
  uint64_t NewId() { return next_id_++; }

  // What has changed since the last call.
  v1::ChangeSet TakeChanges();

  // Clients and their holds: ledger.cc.

  void Connect(ClientId client, std::string token, v1::Process process,
               const v1::Versions& versions);
  void Disconnect(ClientId client);
  // Whether `hold`, which does not exist, may be taken. Every call that takes one checks this.
  absl::Status CheckNewHold(HoldKey hold) const;
  absl::Status Allocate(HoldKey hold, const Layout& layout, NewObjects buffers);
  absl::Status Release(ClientId client, const v1::ReleaseRequest& request);
  absl::StatusOr<const v1::HoldRecord::Handle*> HandleOf(HoldKey hold) const;
  // What `hold` lets its client do with an object's descriptor.
  absl::StatusOr<v1::Access> Authorize(HoldKey hold, ObjectId object) const;

  // Tickets and names: sharing.cc.

  absl::Status Share(ClientId client, const v1::ShareRequest& request, std::string secret);
  absl::Status Redeem(ClientId client, const v1::RedeemRequest& request);
  void ExpireTickets();
  size_t RevokeTickets(absl::FunctionRef<bool(const v1::TicketRecord&)> which);
  absl::StatusOr<uint64_t> Bind(ClientId client, const v1::BindRequest& request);
  // NOT_FOUND until the name, or the generation that was asked for, is there.
  absl::Status Open(ClientId client, const v1::OpenRequest& request);
  absl::Status Unbind(const v1::Process& process, const std::string& name);

  // Streams: streams.cc.

  // Whether `request` makes sense, whatever streams there are.
  absl::Status CheckStreamRequest(ClientId client, const v1::CreateStreamRequest& request) const;
  // For a stream that does not exist. `objects` is the board, then the pool slot by slot.
  absl::Status CreateStream(ClientId client, const v1::CreateStreamRequest& request,
                            const Layout& layout, NewObjects objects);
  // For a stream that exists; ALREADY_EXISTS while it has a publisher.
  absl::Status TakeOver(ClientId client, const v1::CreateStreamRequest& request);
  // NOT_FOUND until the stream exists. This check and CheckKeepFrame give the number of new slots
  // that the change needs, and the caller passes their `buffers`.
  absl::StatusOr<uint32_t> CheckSubscriber(ClientId client,
                                           const v1::SubscribeRequest& request) const;
  // `objects` is the seat and both ends of its doorbell.
  absl::Status Subscribe(ClientId client, const v1::SubscribeRequest& request, NewObjects objects,
                         NewObjects buffers = {});
  // The stream that `hold` is attached to, or that it publishes.
  absl::StatusOr<const v1::StreamRecord*> AttachedStream(HoldKey hold) const;
  absl::StatusOr<const v1::StreamRecord*> PublishedStream(HoldKey hold) const;

  // Pools: pools.cc.
  // The slots that a stream's window, loans and seats need.
  uint64_t NeededSlots(const v1::StreamRecord& stream) const;
  // Who should pay for each slot of a new elastic pool.
  std::vector<uid_t> PayersOfSlots(const v1::StreamRecord& stream, uid_t publisher,
                                   uint64_t frame_bytes) const;
  absl::Status CheckNewPool(HoldKey hold) const;
  // `buffers` fill the first slots. `serial` is that of the publisher's request.
  absl::Status AddPool(HoldKey hold, const Layout& layout, NewObjects buffers, uint64_t serial);
  // Adds a generation with `buffers` in one slot; see ReplacePoolRequest.Import.
  absl::Status ImportSlot(HoldKey hold, const v1::ReplacePoolRequest& request, const Layout& layout,
                          NewObjects buffers);
  // Adds a generation in which the `renewed` slots, which must have buffers, get new ones.
  void RenewSlots(const std::string& name, const std::set<uint32_t>& renewed, NewObjects buffers,
                  uint64_t serial);
  absl::StatusOr<uint32_t> CheckKeepFrame(ClientId client,
                                          const v1::KeepFrameRequest& request) const;
  absl::Status KeepFrame(ClientId client, const v1::KeepFrameRequest& request, NewObjects buffers);
  // How many slots ShrinkPool would take the buffers from.
  uint32_t SpareSlots(const v1::StreamRecord& stream) const;
  void ShrinkPool(const std::string& name, const PoolUse& use);
  // Drops the generations that are out of use, and merges one into the next if that has all the
  // buffers which it still needs.
  void TrimPools(const std::string& name, const PoolUse& use);

  // Who may use a stream, and the rules of services: stream_rights.cc.
  std::optional<v1::Access> AccessTo(const v1::StreamRecord& stream, ClientId client) const;
  absl::Status RequireCaller(ClientId client, const std::string& service) const;
  // Who pays for the board and the pools of a stream that has passed CheckStreamRequest.
  uid_t PayerFor(ClientId client, const std::string& peer) const;

  // Streams that an earlier daemon had: adoption.cc.
  // `layouts` are those of the request's pools.
  absl::Status CheckAdoption(ClientId client, const v1::AdoptStreamRequest& request,
                             absl::Span<const Layout> layouts) const;
  // `objects` are in the order of the request's offer, and then a new pool's, if it asks for one.
  absl::Status AdoptStream(ClientId client, const v1::AdoptStreamRequest& request,
                           absl::Span<const Layout> layouts, NewObjects objects);
  // `key_of` reads the key in a seat.
  absl::Status ReclaimSeat(ClientId client, const v1::ReclaimSeatRequest& request,
                           absl::FunctionRef<uint64_t(ObjectId)> key_of);

  // Saved state: recovery.cc.

  v1::ChangeSet Snapshot() const;
  void Replay(const v1::ChangeSet& change_set);
  // After replaying: drops the objects that are not `present`, and every record that needs them or
  // is invalid in itself. The rest of this class can then assume that whatever a record names
  // exists.
  void Repair(absl::FunctionRef<bool(const v1::ObjectRecord&)> present);

  // Earlier versions of it: migration.cc. It follows Repair.
  void MigrateFromVersion1();

 private:
  template <typename Record>
  void Put(Record record) {
    Note(ChangeOf(std::move(record)));
  }
  template <typename Record>
  void Erase(Record record) {
    v1::Change change = ChangeOf(std::move(record));
    change.set_erase(true);
    Note(std::move(change));
  }
  template <typename Table, typename Predicate>
  void EraseIf(const Table& table, Predicate doomed) {
    for (auto next = table.begin(); next != table.end();) {
      const auto& record = (next++)->second;
      if (doomed(record)) Erase(record);
    }
  }
  void Note(v1::Change change);
  void Collect();

  v1::HoldRecord NewHold(HoldKey key) const;
  void PutHandle(HoldKey key, ViewId view, v1::Access access, uint64_t generation);
  void DropHold(HoldKey key);
  void PutObjects(NewObjects objects);
  static absl::StatusOr<v1::ViewRecord> DraftView(uid_t payer, const Layout& layout);
  // Whether `payer` may have the daemon keep this many more bytes of layouts.
  absl::Status CheckLayoutRoom(uid_t payer, uint64_t bytes) const;
  // Both of those.
  absl::StatusOr<v1::ViewRecord> NewView(uid_t payer, const Layout& layout) const;
  ViewId PutView(v1::ViewRecord view, NewObjects buffers);

  struct Selected {
    v1::ViewRecord view;  // Its id is 0 if it is not in the tables yet.
    v1::Access access;    // The most that may be passed on.
  };
  absl::StatusOr<Selected> Select(ClientId client, const v1::Selection& selection) const;

  void PutPublisher(HoldKey key, const std::string& stream);
  v1::StreamRecord DraftStream(ClientId client, const v1::CreateStreamRequest& request) const;
  absl::Status CheckServiceStream(ClientId client, const v1::CreateStreamRequest& request) const;
  absl::Status RequireStreamCreator(ClientId client, const v1::CreateStreamRequest& request) const;
  absl::Status RequireReader(const v1::StreamRecord& stream, ClientId client) const;
  absl::Status CheckRoom(const v1::StreamRecord& stream, uint32_t max_held) const;
  // After a hold on `stream` has come or gone.
  void AttachmentsChanged(const std::string& stream);
  absl::StatusOr<v1::Access> AuthorizeAttachment(const v1::HoldRecord& hold, ObjectId object) const;

  // Whether another generation with the newest one's layout is within every limit.
  absl::Status CheckDerivable(const v1::StreamRecord& stream) const;
  // How many slots must be added to the newest pool for it to have `wanted`.
  absl::StatusOr<uint32_t> MissingSlots(const v1::StreamRecord& stream, uint32_t wanted) const;
  // Adds a pool of all new buffers to a record that the caller then puts.
  absl::Status AppendPool(v1::StreamRecord& stream, uint32_t generation, uid_t payer,
                          const Layout& layout, NewObjects buffers);
  // Adds the next generation. `view` has its layout, and no buffers yet.
  void PutNextPool(v1::StreamRecord stream, v1::ViewRecord view, const Slots& slots,
                   uint32_t origin);
  // The same, with the layout of the last.
  void DerivePool(const std::string& name, const Slots& slots);
  void GrowPool(const v1::StreamRecord& stream, NewObjects buffers);
  absl::Status AdoptPools(v1::StreamRecord& stream, const v1::AdoptStreamRequest& request,
                          absl::Span<const Layout> layouts, NewObjects buffers);
  void SetPayer(ObjectId id, uid_t payer);
  // Turns each attachment into a plain hold on all the stream's buffers, and frees its name.
  void DissolveStream(const v1::StreamRecord& stream);

  Limits limits_;
  uint64_t first_id_;
  uint64_t next_id_;
  Clock clock_;
  AccessRules rules_;
  RoomCheck check_room_;
  Records records_;
  v1::ChangeSet changes_;
};

// RESOURCE_EXHAUSTED for a uid that has `limit` of `what` already.
absl::Status AtUserLimit(uid_t uid, uint64_t limit, std::string_view what, std::string_view cure);

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_LEDGER_LEDGER_H_
