// Drives a Ledger through a random history, beside a model that is too simple to be wrong.

#ifndef TENSORBROKER_TESTS_UNIT_DAEMON_LEDGER_DRIVER_H_
#define TENSORBROKER_TESTS_UNIT_DAEMON_LEDGER_DRIVER_H_

#include <map>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "daemon/ledger/ledger.h"
#include "proto/layout_codec.h"
#include "proto/wire.h"
#include "tests/support/status_matchers.h"

namespace tensorbroker::daemon {

// Three clients (root, and two users), few names and few streams, so that they collide.
class LedgerDriver {
 public:
  static constexpr uint32_t kSlots =
      8;  // On a board. Depth and 1 loan leave the rest for subscribers.

  explicit LedgerDriver(uint32_t seed, int64_t start = 0) : random_(seed), now_(start) {
    for (ClientId client = 0; client < 3; ++client) Connect(client);
  }

  Ledger& ledger() { return ledger_; }

  // One operation, which must succeed just when the model says so.
  void Step() {
    refused_ = false;
    Operate();
    if (!refused_) SettleAndCheckPools();
  }

  bool refused() const { return refused_; }  // In the last step.

  // The objects whose descriptors a hold entitles its client to, by the model.
  std::set<ObjectId> ReachOf(HoldKey key) const {
    const Hold& hold = holds_.at(key);
    std::set<ObjectId> reach(hold.objects.begin(), hold.objects.end());
    if (hold.stream.empty()) return reach;
    const Stream& stream = streams_.at(hold.stream);
    for (const auto& [epoch, board] : stream.boards) {
      if (epoch >= hold.epoch) reach.insert(board);
    }
    // Which blocks there are is the ledger's choice, and SettleAndCheckPools judges it.
    for (const v1::BlockRecord& block : BlocksOf(ledger_.tables(), RecordOf(hold.stream))) {
      if (block.epoch() >= hold.epoch) reach.insert(BuffersOf(ledger_.tables(), block).front());
    }
    for (const auto& [other_key, other] : holds_) {
      // A publisher gets each seat and doorbell, and not the doorbell's other end.
      if (hold.room != 0 || other.room == 0 || other.stream != hold.stream) continue;
      reach.insert({other.objects[0], other.objects[1]});
    }
    return reach;
  }

  // Every object that something holds, by the model.
  std::set<ObjectId> HeldObjects() const {
    std::set<ObjectId> held;
    for (const auto& [key, hold] : holds_) held.merge(ReachOf(key));
    for (const auto& [key, stream] : streams_) held.insert(stream.boards.rbegin()->second);
    for (const auto& [key, ticket] : tickets_) held.insert(ticket.buffer);
    for (const auto& [key, name] : names_) held.insert(name.objects[0]);
    return held;
  }

 private:
  struct Hold {
    std::vector<ObjectId> objects;
    std::string stream = {};
    uint32_t room = 0;  // 0 for a publisher.
    uint32_t epoch = 0;
  };
  struct Ticket {
    ObjectId buffer;
    int64_t expires;
  };
  struct Owned {
    ClientId owner;
    std::vector<ObjectId> objects = {};
  };

  struct Stream {
    ClientId owner;
    uid_t payer = 0;
    uint32_t depth = 0;
    std::map<uint32_t, ObjectId> boards = {};  // By epoch.
  };

  void Operate() {
    const ClientId client = Pick(3);
    const HoldKey fresh{client, ++last_hold_};
    const HoldKey old = SomeHoldOf(client);
    const std::string key(1, static_cast<char>('a' + Pick(3)));
    switch (Pick(16)) {
      case 0:
        return Allocate(fresh);
      case 1:
        return Share(old, key + std::to_string(last_hold_));
      case 2:
        return Redeem(fresh);
      case 3:
        return Bind(old, key);
      case 4:
        return Open(fresh, key);
      case 5:
        return Unbind(client, key);
      case 6:
        return Publish(fresh, key);
      case 7:
        return Subscribe(fresh, key);
      case 8:
        return Tick();
      case 9:
        return Pick(4) == 0 ? Die(client) : Release(old);
      case 10:
      case 11:
        return ChangeRoom(old);
      case 12:
        return Resize(old);
      case 13:
        return KeepFrame(fresh, old);
      default:
        return Release(old);
    }
  }

  // Does what the daemon and each publisher do after any change, with no frame in any block. Each
  // pool must then have just the slots that it needs, and each user pay for their own.
  void SettleAndCheckPools() {
    for (const auto& [name, stream] : streams_) {
      const v1::StreamRecord& record = RecordOf(name);
      if (ledger_.IsUnsettled(record)) ledger_.SettlePool(name, {});
      v1::UpdateTableRequest request;
      for (const v1::BlockRecord& block : BlocksOf(ledger_.tables(), record))
        request.add_drop(block.id());
      ledger_.RetireAndDrop(record, request);

      std::map<uid_t, uint32_t> owed = {{stream.payer, stream.depth + 1}};
      for (const auto& [key, hold] : holds_) {
        if (hold.stream == name && hold.room != 0) owed[key.client] += hold.room;
      }
      std::map<uid_t, uint32_t> paid;
      std::set<uint32_t> slots;
      for (const v1::BlockRecord& block : BlocksOf(ledger_.tables(), record)) {
        EXPECT_TRUE(IsActive(block) && block.first_slot() < kSlots &&
                    slots.insert(block.first_slot()).second);
        ++paid[FirstBufferOf(ledger_.tables(), block).payer()];
      }
      EXPECT_EQ(slots.size(), stream.depth + 1 + HeldIn(name));
      for (const auto& [uid, count] : paid)
        EXPECT_TRUE(uid == stream.payer || count <= owed[uid]) << uid;
    }
  }

  const v1::StreamRecord& RecordOf(const std::string& name) const {
    return ledger_.tables().streams.at(name);
  }

  uint32_t HeldIn(const std::string& name) const {
    uint32_t held = 0;
    for (const auto& [key, hold] : holds_) held += hold.stream == name ? hold.room : 0;
    return held;
  }

  // Gives each block its buffer.
  BlockPlan Supplied(BlockPlan plan) {
    buffers_ = Make(std::vector(plan.size(), v1::ObjectRecord::BUFFER));
    for (size_t index = 0; index < plan.size(); ++index) {
      buffers_[index].set_payer(plan[index].payer);
      plan[index].buffers = {&buffers_[index], 1};
    }
    return plan;
  }

  uint32_t Pick(size_t count) { return random_() % count; }
  template <typename Record>
  static bool May(ClientId client, const Record& owned) {
    return client == 0 || client == owned.owner;
  }
  bool IsHandle(HoldKey key) const { return holds_.contains(key) && holds_.at(key).stream.empty(); }

  HoldKey SomeHoldOf(ClientId client) {
    const auto found = holds_.lower_bound({client, Pick(last_hold_)});
    return {client, found == holds_.end() ? 0 : found->first.id};  // Sometimes another's id.
  }

  bool Expect(bool allowed, const absl::Status& status) {
    refused_ = !allowed;
    EXPECT_EQ(status.ok(), allowed) << status;
    return allowed;
  }

  std::vector<v1::ObjectRecord> Make(const std::vector<v1::ObjectRecord::Role>& roles) {
    std::vector<v1::ObjectRecord> objects(roles.size());
    made_.clear();
    for (size_t index = 0; index < roles.size(); ++index) {
      objects[index].set_id(made_.emplace_back(ledger_.NewId()));
      objects[index].set_role(roles[index]);
      objects[index].set_size(8);
    }
    return objects;
  }

  void Select(HoldKey hold, v1::Selection& selection) const {
    selection.set_hold(hold.id);
    selection.add_buffers(0);
    *selection.mutable_layout() = ToProto(layout_);
  }

  void Connect(ClientId client) {
    v1::Process process;
    process.set_uid(client);
    ledger_.Connect(client, std::to_string(client), process, wire::OwnVersions());
  }

  void Allocate(HoldKey hold) {
    EXPECT_OK(ledger_.Allocate(hold, layout_, Make({v1::ObjectRecord::BUFFER})));
    holds_[hold] = {made_};
  }

  void Share(HoldKey hold, const std::string& secret) {
    v1::ShareRequest request;
    Select(hold, *request.mutable_selection());
    request.set_lifetime_ms(1 + Pick(3000));
    if (!Expect(IsHandle(hold), ledger_.Share(hold.client, request, secret))) return;
    const auto lifetime = static_cast<int64_t>(request.lifetime_ms()) * 1'000'000;
    tickets_[secret] = {holds_[hold].objects[0], now_ + lifetime};
    secrets_.push_back(secret);
  }

  void Redeem(HoldKey hold) {
    v1::RedeemRequest request;
    request.set_hold(hold.id);
    request.set_ticket(secrets_[secrets_.size() - 1 - Pick(std::min<size_t>(secrets_.size(), 3))]);
    if (!Expect(tickets_.contains(request.ticket()), ledger_.Redeem(hold.client, request))) return;
    holds_[hold] = {{tickets_.extract(request.ticket()).mapped().buffer}};
  }

  void Bind(HoldKey hold, const std::string& name) {
    v1::BindRequest request;
    Select(hold, *request.mutable_selection());
    request.set_name(name);
    const bool allowed =
        IsHandle(hold) && (!names_.contains(name) || May(hold.client, names_[name]));
    if (!Expect(allowed, ledger_.Bind(hold.client, request).status())) return;
    names_.try_emplace(name, Owned{hold.client}).first->second.objects = holds_[hold].objects;
  }

  void Open(HoldKey hold, const std::string& name) {
    v1::OpenRequest request;
    request.set_hold(hold.id);
    request.set_name(name);
    const bool allowed = names_.contains(name) && May(hold.client, names_[name]);
    if (Expect(allowed, ledger_.Open(hold.client, request))) holds_[hold] = {names_[name].objects};
  }

  void Unbind(ClientId client, const std::string& name) {
    const bool allowed = names_.contains(name) && May(client, names_[name]);
    if (Expect(allowed, ledger_.Unbind(ledger_.ProcessOf(client), name))) names_.erase(name);
  }

  void Publish(HoldKey hold, const std::string& name) {
    v1::CreateStreamRequest request;
    request.set_hold(hold.id);
    request.set_name(name);
    const uint32_t depth = 1 + Pick(2);
    request.mutable_geometry()->set_depth(depth);
    request.mutable_geometry()->set_loans(1);
    request.mutable_geometry()->set_slots(kSlots);
    request.mutable_geometry()->set_elastic(true);
    const bool taken = std::ranges::any_of(holds_, [&name](const auto& other) {
      return other.second.stream == name && other.second.room == 0;
    });
    const bool allowed = !streams_.contains(name) || (!taken && May(hold.client, streams_[name]));
    absl::StatusOr<StreamDraft> draft = ledger_.DraftStream(hold.client, request, layout_);
    if (!Expect(allowed, draft.status())) return;

    Stream& stream = streams_.try_emplace(name, Stream{hold.client}).first->second;
    stream.payer = hold.client;
    ASSERT_EQ(draft->needs_board, std::exchange(stream.depth, depth) != depth);
    const auto board = Make(std::vector(draft->needs_board ? 1 : 0, v1::ObjectRecord::BOARD));
    BlockPlan blocks;
    if (draft->needs_board) {
      stream.boards[stream.boards.empty() ? 0 : stream.boards.rbegin()->first + 1] = made_[0];
      uint32_t needed = depth + 1;  // Seats follow in order, while they fit.
      std::erase_if(holds_, [&](const auto& other) {
        const uint32_t room = other.second.stream == name ? other.second.room : 0;
        if (needed + room > kSlots) return true;
        needed += room;
        return false;
      });
      blocks = Supplied(test::Must(ledger_.PlanPool(draft->stream, draft->seats, {})));
    }
    EXPECT_OK(ledger_.CreateStream(hold, *std::move(draft), board, blocks));
    holds_[hold] = {{}, name, 0, stream.boards.rbegin()->first};
    ForgetUnusedStreams();
  }

  void Subscribe(HoldKey hold, const std::string& name) {
    v1::SubscribeRequest request;
    request.set_hold(hold.id);
    request.set_name(name);
    const uint32_t room = 1 + Pick(2);
    request.set_room(room);
    const bool allowed = streams_.contains(name) && May(hold.client, streams_[name]) &&
                         streams_[name].depth + 1 + HeldIn(name) + room <= kSlots;
    const auto stream = ledger_.CheckSubscriber(hold.client, request);
    const auto plan =
        stream.ok() ? ledger_.PlanGrowth(**stream, {}, hold.client, room, room) : stream.status();
    if (!Expect(allowed, plan.status())) return;
    const auto objects =
        Make({v1::ObjectRecord::SEAT, v1::ObjectRecord::DOORBELL, v1::ObjectRecord::DOORBELL});
    holds_[hold] = {made_, name, room, streams_[name].boards.rbegin()->first};
    EXPECT_OK(ledger_.Subscribe(hold.client, request, objects, Supplied(*plan)));
  }

  // The subscriber also moves on to the newest board.
  void ChangeRoom(HoldKey key) {
    v1::UpdateSeatRequest request;
    request.set_hold(key.id);
    request.set_since(UINT64_MAX);
    request.set_room(1 + Pick(4));
    request.set_epoch(UINT32_MAX);
    const absl::StatusOr<uint32_t> room = ledger_.RoomFor(key.client, request, /*slot_bytes=*/8);
    if (!Expect(holds_.contains(key) && holds_[key].room != 0, room.status())) return;
    Hold& hold = holds_[key];
    const Stream& stream = streams_[hold.stream];
    const auto plan = *room > hold.room ? ledger_.PlanGrowth(RecordOf(hold.stream), {}, key.client,
                                                             *room - hold.room, *room)
                                        : BlockPlan();
    if (!Expect(stream.depth + 1 + HeldIn(hold.stream) - hold.room + request.room() <= kSlots,
                plan.status()))
      return;
    EXPECT_OK(ledger_.UpdateSeat(key.client, request, *room, Supplied(*plan)));
    hold.room = request.room();
    hold.epoch = stream.boards.rbegin()->first;
    ForgetUnusedStreams();
  }

  void Resize(HoldKey key) {
    const auto stream = ledger_.PublishedStream(key);
    if (!Expect(holds_.contains(key) && !IsHandle(key) && holds_[key].room == 0, stream.status()))
      return;
    const BlockPlan plan =
        Supplied(test::Must(ledger_.PlanPool(**stream, ledger_.SeatsOf(**stream), {})));
    EXPECT_OK(ledger_.Resize(**stream, layout_, {}, plan));
  }

  void KeepFrame(HoldKey hold, HoldKey attachment) {
    v1::KeepFrameRequest request;
    request.set_hold(hold.id);
    request.set_attachment(attachment.id);
    const bool attached = holds_.contains(attachment) && !IsHandle(attachment);
    if (attached)
      request.set_block(
          BlocksOf(ledger_.tables(), RecordOf(holds_[attachment].stream)).back().id());
    const auto block = ledger_.CheckKeepFrame(hold.client, request);
    if (!Expect(attached, block.status())) return;
    holds_[hold] = {{BuffersOf(ledger_.tables(), **block).front()}};
    EXPECT_OK(ledger_.KeepFrame(hold.client, request,
                                Supplied({{.first_slot = (*block)->first_slot(),
                                           .payer = static_cast<uid_t>(hold.client)}})));
  }

  void Tick() {
    now_ += int64_t{Pick(1000)} * 1'000'000;
    ledger_.ExpireTickets();
    std::erase_if(tickets_, [this](const auto& ticket) { return ticket.second.expires <= now_; });
  }

  void Release(HoldKey hold) {
    v1::ReleaseRequest request;
    request.add_holds(hold.id);
    request.set_next_hold(last_hold_ + 1);
    EXPECT_OK(ledger_.Release(hold.client, request));
    holds_.erase(hold);
    ForgetUnusedStreams();
  }

  void Die(ClientId client) {
    ledger_.Disconnect(client);
    Connect(client);
    std::erase_if(holds_, [client](const auto& hold) { return hold.first.client == client; });
    ForgetUnusedStreams();
  }

  void ForgetUnusedStreams() {
    std::erase_if(streams_, [this](const auto& stream) {
      return std::ranges::none_of(
          holds_, [&](const auto& hold) { return hold.second.stream == stream.first; });
    });
    // A stream keeps its present board, and up to 8 before it.
    for (auto& [name, stream] : streams_) {
      while (stream.boards.size() > 9) stream.boards.erase(stream.boards.begin());
    }
  }

  std::mt19937 random_;
  int64_t now_;
  Ledger ledger_{{}, 100, [this] { return now_; }};
  const Layout layout_ =
      test::Must(Layout::Create(LayoutOf({.dtype = DType::kUint8, .shape = {8}})));
  uint64_t last_hold_ = 0;
  bool refused_ = false;
  std::vector<ObjectId> made_;
  std::vector<v1::ObjectRecord> buffers_;
  std::vector<std::string> secrets_ = {"never issued"};

  std::map<HoldKey, Hold> holds_;
  std::map<std::string, Ticket> tickets_;
  std::map<std::string, Owned> names_;
  std::map<std::string, Stream> streams_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_TESTS_UNIT_DAEMON_LEDGER_DRIVER_H_
