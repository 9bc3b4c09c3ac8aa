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
  static constexpr uint32_t kSlots = 5;  // Depth 1 and 1 loan leave 3 for subscribers.

  explicit LedgerDriver(uint32_t seed, int64_t start = 0) : random_(seed), now_(start) {
    for (ClientId client = 0; client < 3; ++client) Connect(client);
  }

  Ledger& ledger() { return ledger_; }

  // One operation, which must succeed just when the model says so.
  void Step() {
    refused_ = false;
    const ClientId client = Pick(3);
    const HoldKey fresh{client, ++last_hold_};
    const HoldKey old = SomeHoldOf(client);
    const std::string key(1, static_cast<char>('a' + Pick(3)));
    switch (Pick(12)) {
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
      default:
        return Release(old);
    }
  }

  bool refused() const { return refused_; }  // In the last step.

  // The objects whose descriptors a hold entitles its client to, by the model.
  std::set<ObjectId> ReachOf(HoldKey key) const {
    const Hold& hold = holds_.at(key);
    std::set<ObjectId> reach(hold.objects.begin(), hold.objects.end());
    if (hold.stream.empty()) return reach;
    reach.insert(streams_.at(hold.stream).objects.begin(), streams_.at(hold.stream).objects.end());
    for (const auto& [other_key, other] : holds_) {
      // A publisher gets each seat and doorbell, and not the doorbell's ear.
      if (hold.max_held != 0 || other.max_held == 0 || other.stream != hold.stream) continue;
      reach.insert({other.objects[0], other.objects[1]});
    }
    return reach;
  }

  // Every object that something holds, by the model.
  std::set<ObjectId> HeldObjects() const {
    std::set<ObjectId> held;
    for (const auto& [key, hold] : holds_) held.merge(ReachOf(key));
    for (const auto& [key, ticket] : tickets_) held.insert(ticket.buffer);
    for (const auto& [key, name] : names_) held.insert(name.objects[0]);
    return held;
  }

 private:
  struct Hold {
    std::vector<ObjectId> objects;
    std::string stream = {};
    uint32_t max_held = 0;  // 0 for a publisher.
  };
  struct Ticket {
    ObjectId buffer;
    int64_t expires;
  };
  struct Owned {
    ClientId owner;
    std::vector<ObjectId> objects = {};
  };

  uint32_t Pick(size_t count) { return random_() % count; }
  static bool May(ClientId client, const Owned& owned) {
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
    request.mutable_geometry()->set_depth(1);
    request.mutable_geometry()->set_loans(1);
    request.mutable_geometry()->set_slots(kSlots);
    if (streams_.contains(name)) {
      const bool taken = std::ranges::any_of(holds_, [&name](const auto& other) {
        return other.second.stream == name && other.second.max_held == 0;
      });
      if (!Expect(!taken && May(hold.client, streams_[name]),
                  ledger_.TakeOver(hold.client, request)))
        return;
    } else {
      std::vector roles(kSlots + 1, v1::ObjectRecord::BUFFER);
      roles[0] = v1::ObjectRecord::BOARD;
      EXPECT_OK(ledger_.CreateStream(hold.client, request, layout_, Make(roles)));
      streams_[name] = {hold.client, made_};
    }
    holds_[hold] = {{}, name};
  }

  void Subscribe(HoldKey hold, const std::string& name) {
    v1::SubscribeRequest request;
    request.set_hold(hold.id);
    request.set_name(name);
    request.set_max_held(1 + Pick(2));
    uint32_t held = request.max_held();
    for (const auto& [key, other] : holds_) held += other.stream == name ? other.max_held : 0;
    const bool allowed =
        streams_.contains(name) && May(hold.client, streams_[name]) && held + 2 <= kSlots;
    const auto objects =
        Make({v1::ObjectRecord::SEAT, v1::ObjectRecord::DOORBELL, v1::ObjectRecord::DOORBELL});
    if (!Expect(allowed, ledger_.Subscribe(hold.client, request, objects))) return;
    holds_[hold] = {made_, name, request.max_held()};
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
  }

  std::mt19937 random_;
  int64_t now_;
  Ledger ledger_{{}, 100, [this] { return now_; }};
  const Layout layout_ =
      test::Must(Layout::Create(LayoutOf({.dtype = DType::kUint8, .shape = {8}})));
  uint64_t last_hold_ = 0;
  bool refused_ = false;
  std::vector<ObjectId> made_;
  std::vector<std::string> secrets_ = {"never issued"};

  std::map<HoldKey, Hold> holds_;
  std::map<std::string, Ticket> tickets_;
  std::map<std::string, Owned> names_;
  std::map<std::string, Owned> streams_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_TESTS_UNIT_DAEMON_LEDGER_DRIVER_H_
