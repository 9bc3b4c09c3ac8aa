// Who holds what, and the rules by which that changes. It does no I/O: each call checks, changes
// the records and notes the changes. Its caller takes them, saves them and acts on them. A call
// that fails changes nothing.
//
//   hold, ticket, name, block  ->  view (a layout over buffers)  ->  object (a descriptor)
//
// A view or an object goes in the same transaction as the last record that names it.

#ifndef TENSORBROKER_DAEMON_LEDGER_LEDGER_H_
#define TENSORBROKER_DAEMON_LEDGER_LEDGER_H_

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "daemon/ledger/blocks.h"
#include "daemon/ledger/records.h"
#include "daemon/ledger/rights.h"
#include "daemon/limits.h"
#include "tensorbroker/layout.h"
#include "tensorbroker/v1/broker.pb.h"
#include "tensorbroker/v1/link.pb.h"

namespace tensorbroker::daemon {

// A stream as a call to create it would leave it.
struct StreamDraft {
  v1::StreamRecord stream;
  std::vector<HoldKey> seats = {};  // The subscribers that may stay.
  bool needs_board = true;  // And a pool. Otherwise the call takes over those that there are.
};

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
    return {stream, rules_.For(stream.name())};
  }
  Rights RightsOf(const v1::ServiceRecord& service) const {
    return {service, rules_.For(service.name())};
  }
  int64_t Now() const { return clock_(); }
  uint64_t NewId() { return next_id_++; }
  uint64_t next_id() const { return next_id_; }

  // What has changed since the last call.
  v1::ChangeSet TakeChanges();

  // Clients and their holds: ledger.cc.

  void Connect(ClientId client, std::string token, v1::Process process,
               const v1::Versions& versions);
  void Disconnect(ClientId client);
  // Whether `hold`, which does not exist, may be taken. Every call that takes one checks this.
  absl::Status CheckNewHold(HoldKey hold) const;
  absl::Status Allocate(HoldKey hold, const Layout& layout, NewObjects buffers,
                        bool pass_on_read_only = false);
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
  // What `request` would make of its stream, which may exist. ALREADY_EXISTS while that has a
  // publisher.
  absl::StatusOr<StreamDraft> DraftStream(ClientId client, const v1::CreateStreamRequest& request,
                                          const Layout& layout) const;
  // `board` and `blocks` are given if the draft needs a board.
  absl::Status CreateStream(HoldKey hold, StreamDraft draft, NewObjects board = {},
                            const BlockPlan& blocks = {});
  // The stream to join. NOT_FOUND until it exists.
  absl::StatusOr<const v1::StreamRecord*> CheckSubscriber(
      ClientId client, const v1::SubscribeRequest& request) const;
  // It follows that check. `objects` is the seat and both ends of its doorbell.
  absl::Status Subscribe(ClientId client, const v1::SubscribeRequest& request, NewObjects objects,
                         const BlockPlan& blocks);
  // The room that a subscriber gets for its request, if the pool can get the slots for it.
  absl::StatusOr<uint32_t> RoomFor(ClientId client, const v1::UpdateSeatRequest& request,
                                   uint64_t slot_bytes) const;
  absl::Status UpdateSeat(ClientId client, const v1::UpdateSeatRequest& request, uint32_t room,
                          const BlockPlan& blocks);
  // The stream that `hold` is attached to, or that it publishes.
  absl::StatusOr<const v1::StreamRecord*> AttachedStream(HoldKey hold) const;
  absl::StatusOr<const v1::StreamRecord*> PublishedStream(HoldKey hold) const;

  std::optional<v1::Access> AccessTo(const v1::StreamRecord& stream, ClientId client) const {
    return RightsOf(stream).Of(ProcessOf(client));
  }

  // Seats that only hold forwarded frames: forwarding.cc.
  const v1::StreamRecord* FindStream(uint64_t id) const;
  bool IsPassive(HoldKey seat) const;
  absl::Status CheckCallerReads(const v1::HoldRecord& channel, uint64_t stream) const;
  // Gives a seat to an absent client, so that it outlasts its own.
  void LetSeatLinger(HoldKey seat);

  // How many slots a pool needs, and who pays for them: pool_size.cc. A plan says which blocks to
  // make. Its caller gets their buffers, and passes it on in the same transaction.
  std::vector<HoldKey> SeatsOf(const v1::StreamRecord& stream) const;  // By rising hops.
  uint64_t NeededSlots(const v1::StreamRecord& stream) const {
    return NeededSlots(stream, SeatsOf(stream));
  }
  // How many blocks of a sparse pool stay committed.
  uint64_t WarmSlots(const v1::StreamRecord& stream) const;
  // A whole pool, for a stream with these seats.
  absl::StatusOr<BlockPlan> PlanPool(const v1::StreamRecord& stream,
                                     absl::Span<const HoldKey> seats, PoolShape shape) const;
  // What the pool lacks once it needs `added` more slots, for a seat whose share is then `share`.
  absl::StatusOr<BlockPlan> PlanGrowth(const v1::StreamRecord& stream, PoolShape shape, uid_t payer,
                                       uint32_t added, uint32_t share) const;
  // Whether SettlePool may have something to do.
  bool IsUnsettled(const v1::StreamRecord& stream) const;
  // Retires the blocks that nobody needs, drops those that have no publisher to do that, and has
  // each user pay for their own share. `busy` are the blocks that frames are in.
  void SettlePool(const std::string& name, const absl::flat_hash_set<uint64_t>& busy);

  // Changes to blocks: blocks.cc. Each `stream` is a record of the tables.
  const v1::BlockRecord* FindBlock(const v1::StreamRecord& stream, uint64_t id) const {
    return Find(tables().blocks, std::pair(stream.id(), id));
  }
  void RetireAndDrop(const v1::StreamRecord& stream, const v1::UpdateTableRequest& request);
  // Each of `blocks` has the stream's layout, and retires any regular block that starts at its
  // slot.
  absl::Status AddBlocks(const v1::StreamRecord& stream, const BlockPlan& blocks);
  // The same for blocks that `caller` has been charged for. It pays for those that they replace
  // instead, so the pool costs everyone what it did.
  absl::Status ReplaceBlocks(const v1::StreamRecord& stream, const BlockPlan& blocks, uid_t caller);
  absl::Status Resize(const v1::StreamRecord& stream, const Layout& layout, PoolShape shape,
                      const BlockPlan& blocks);
  // See UpdateTableRequest.NewBlock.
  absl::StatusOr<BlockPlan> PlanBlock(const v1::StreamRecord& stream,
                                      const v1::UpdateTableRequest::NewBlock& wanted) const;
  absl::Status AddBlock(const v1::StreamRecord& stream, const Layout& layout,
                        const BlockPlan& block);
  // `buffers` are the new records of some that were sparse.
  void NoteCommitted(const v1::StreamRecord& stream, absl::Span<const uint64_t> blocks,
                     NewObjects buffers);
  // The frame's block. If it is active, KeepFrame needs a replacement for it.
  absl::StatusOr<const v1::BlockRecord*> CheckKeepFrame(ClientId client,
                                                        const v1::KeepFrameRequest& request) const;
  absl::Status KeepFrame(ClientId client, const v1::KeepFrameRequest& request,
                         const BlockPlan& replacement);

  // Services: services.cc. Each `objects` is a board and then a bell.

  // Whether the worker needs a new service, and so its objects.
  absl::StatusOr<bool> CheckWorker(ClientId client, const v1::ServeRequest& request) const;
  absl::Status Serve(ClientId client, const v1::ServeRequest& request, NewObjects objects);
  void CloseWorker(HoldKey worker);
  // The service that a caller could open a channel to now, or null.
  const v1::ServiceRecord* CallableService(ClientId client, const std::string& name) const;
  absl::Status CheckCaller(ClientId client, const v1::OpenChannelRequest& request) const;
  // It follows that check. A hold with no channel has no objects.
  void OpenChannel(ClientId client, const v1::OpenChannelRequest& request, NewObjects objects);
  // A worker's or a caller's hold.
  absl::StatusOr<const v1::HoldRecord*> MemberOf(HoldKey hold) const;
  // The caller's hold on a channel that `hold` may use. With 0, that is its own.
  absl::StatusOr<const v1::HoldRecord*> ChannelFor(HoldKey hold, uint64_t channel) const;

  // A channel's blocks: channels.cc. Each `channel` is a caller's hold in the tables.

  // A block of `count` chunks, with all but its id and its view.
  absl::StatusOr<v1::BlockRecord> DraftChunks(const v1::HoldRecord& channel, v1::BlockUse use,
                                              uint32_t count) const;
  // Gives the block's id.
  absl::StatusOr<uint64_t> AddChunks(v1::BlockRecord draft, const Layout& layout,
                                     NewObjects buffers);
  void DropChunks(const v1::HoldRecord& channel, absl::Span<const uint64_t> blocks,
                  bool only_replies);
  absl::StatusOr<const v1::BlockRecord*> CheckKeepMessage(
      ClientId client, const v1::KeepFrameRequest& request) const;
  void KeepMessage(HoldKey hold, const v1::BlockRecord& block);

  // Streams that an earlier daemon had: adoption.cc.
  absl::Status CheckAdoption(ClientId client, const v1::AdoptStreamRequest& request) const;
  // `layouts` are those of the stream and then of each block that has buffers. `objects` are in the
  // order of the offer.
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
  // Those that it keeps go to another connection of its process, or else start to run out.
  void PassOnTickets(ClientId leaver);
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

  void PutPublisher(HoldKey key, const std::string& stream, bool took_over = false);
  absl::StatusOr<v1::StreamRecord> NewStream(ClientId client,
                                             const v1::CreateStreamRequest& request,
                                             const Layout& layout) const;
  uint64_t QuarterOfBudget(ClientId client) const;
  absl::StatusOr<StreamDraft> DraftTakeover(ClientId client, const v1::StreamRecord& old,
                                            const v1::StreamRecord& wanted,
                                            uint64_t slot_bytes) const;
  absl::Status RequireReader(const v1::StreamRecord& stream, ClientId client) const;
  // The stream that `request` asks for as the upstream of a stream, or of a service.
  absl::StatusOr<const v1::StreamRecord*> CheckUpstream(ClientId client,
                                                        const v1::SubscribeRequest& request) const;
  // Whether the publisher of the stream `name` may read `upstream`.
  bool ForwarderReads(const std::string& name, const v1::StreamRecord& upstream) const;
  // Gives the key of the only hold of a new absent client.
  HoldKey AddAbsentClient(v1::Process process, bool lingering = false);
  // After a hold on `stream` has come or gone.
  void AttachmentsChanged(const std::string& stream);
  absl::StatusOr<v1::Access> AuthorizeAttachment(const v1::HoldRecord& hold, ObjectId object) const;

  // The service as a worker's request would leave it. Its id is 0 if it is a new one.
  absl::StatusOr<v1::ServiceRecord> DraftService(ClientId client,
                                                 const v1::ServeRequest& request) const;
  // Shuts out the channels that `service` would not admit now.
  void ShutOutCallers(const v1::ServiceRecord& service);
  // After a hold on a service has gone.
  void MemberLeft(const v1::HoldRecord& hold);
  absl::StatusOr<v1::Access> AuthorizeMember(const v1::HoldRecord& hold, ObjectId object) const;
  // Puts an object or a hold that exists already.
  template <typename Record>
  void Update(Record record) {
    v1::Change change = ChangeOf(std::move(record));
    change.set_update(true);
    Note(std::move(change));
  }

  uint64_t NeededSlots(const v1::StreamRecord& stream, absl::Span<const HoldKey> seats) const;
  // By user, how many more slots they pay for than their share.
  std::map<uid_t, int64_t> Surpluses(const v1::StreamRecord& stream) const;

  // A change to a stream's table goes through a copy of its record, which Revise gives a new
  // version. The caller puts that after its last PutBlock.
  v1::StreamRecord Revise(v1::StreamRecord stream);
  // Whether new blocks with this encoded layout are within the limits. It gives their view.
  absl::StatusOr<v1::ViewRecord> CheckBlocks(const v1::StreamRecord& stream,
                                             const std::string& layout,
                                             const BlockPlan& blocks) const;
  void PutBlocks(v1::StreamRecord& stream, const v1::ViewRecord& view, const BlockPlan& blocks);
  void RetireIf(const v1::StreamRecord& stream,
                absl::FunctionRef<bool(const v1::BlockRecord&)> which);
  void DropIf(v1::StreamRecord& stream, absl::FunctionRef<bool(const v1::BlockRecord&)> which);
  // Drops the old boards that no subscriber needs, or that are past the limit, with their blocks.
  void DropOldBoards(v1::StreamRecord& stream);
  void SetPayer(const v1::BlockRecord& block, uid_t payer);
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
