// A caller's channel: the board and the blocks that it shares with a service's workers, and its
// dealings with the daemon about them. It lasts until its last loan and its last reply have gone.

#ifndef TENSORBROKER_CLIENT_SRC_SERVICE_CHANNEL_H_
#define TENSORBROKER_CLIENT_SRC_SERVICE_CHANNEL_H_

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "client/src/service/last_call.h"
#include "client/src/service/message.h"
#include "client/src/service/presence.h"
#include "client/src/service/reply_pool.h"
#include "client/src/service/request_pool.h"

namespace tensorbroker::internal {

// What a caller knows of its service's workers.
struct Roster {
  uint32_t serving = 0;
  uint32_t max_outstanding = 0;  // 0 for no limit.
  bool shut_out = false;         // They no longer serve this channel.

  friend bool operator==(Roster, Roster) = default;
};

// Thread-safe. Any thread can take its lock as it drops a handle, so none is dropped under it.
class Channel final : public Watcher {
 public:
  // Runs on the session's thread, when workers or blocks may have changed. IsDead is for it.
  using Observer = std::function<void(Channel&, Roster)>;

  // `caller` is the lender of its loans. Start must follow.
  static absl::StatusOr<std::shared_ptr<Channel>> Open(Session& session, const std::string& name,
                                                       uint64_t service, const void* caller);
  Channel(Hold hold, std::string name, const v1::ServiceTable& table, const void* caller,
          std::unique_ptr<Presence> presence, Region board, UniqueFd bell);
  Roster roster() const { return roster_; }  // Only before Start.
  void Start(Observer observer);

  uint64_t service_id() const { return service_id_; }
  bool orphaned() const { return hold_.session().lost(); }
  const HoldRef& attachment() const { return hold_.ref(); }
  service::CallBoard& board() const {
    return *reinterpret_cast<service::CallBoard*>(board_.data());
  }

  LastCall& last_call() { return last_call_; }
  // After a request has been posted.
  void WakeAWorker() const;
  // It does not change while the observer runs.
  bool IsDead(uint64_t worker);

  // A MessageLoan, or nothing for now: then the board's bell rings when it is worth asking again.
  // `can_wait` is as in RequestPool::Take. No more than `most_unsent` loans are out and not sent.
  absl::StatusOr<StorageRef> TryLend(const ChunkNeeds& needs, bool can_wait,
                                     size_t most_unsent = SIZE_MAX);
  bool awaits_daemon() const;
  // Both are for a loan of any channel. After the first, it no longer counts as unsent.
  static void MarkSent(MessageLoan& loan);
  bool Lent(const StorageRef& loan) const;

  // The outcome of a call whose slot has been answered. Nothing if its blocks are not mapped yet.
  std::optional<absl::StatusOr<Frame>> TakeReply(const service::CallSlot& slot);
  // See ReplyPool::Reclaim.
  void ReclaimReplies();

  absl::Status Sync() override;
  void Tick() override;
  void Orphaned(Session* successor) override;
  // It will carry no more calls, so all its memory goes as soon as it is idle.
  void Detach() override;

 private:
  class RequestLoan;
  class ReplyFrame;

  void SyncSoon() const { hold_.session().SyncBy(hold_.id(), Deadline::At(0)); }
  // Sends the drops, asks for a block unless `wish` is null, and catches up with the daemon.
  absl::Status Update(const NewBlock* wish);
  absl::Status Apply(const v1::ServiceTable& table);
  void ReadRoster(const v1::ServiceTable& table);

  // These need the lock.
  absl::StatusOr<StorageRef> ReadReply(const service::CallSlot& slot,
                                       const service::MessageHeader& header);
  void Trim(bool all);
  void PlanTrim();
  void RoomMade();

  const Hold hold_;
  const std::string name_;
  const uint64_t id_;
  const uint64_t service_id_;
  const void* const caller_;
  const std::unique_ptr<Presence> presence_;
  const Region board_;
  const UniqueFd bell_;
  MessageLayouts layouts_;
  LastCall last_call_;

  // Only the session's thread uses these.
  Observer observer_;
  Roster roster_;
  std::set<uint64_t> workers_;    // Those that are alive.
  uint64_t workers_version_ = 0;  // The daemon has yet to tell of a worker with a later id.
  std::set<uint64_t> dead_;       // Those that have died since the daemon was lost.
  Deadline unmapped_by_ = Deadline::At(0);  // The blocks that were last dropped, by the workers.

  mutable LightMutex mutex_;
  RequestPool requests_;
  ReplyPool replies_{board()};
  uint64_t blocks_version_ = 0;  // A block with a later id is not yet in the pools.
  std::vector<uint64_t> drops_;  // Blocks that the daemon has yet to free.
  size_t unsent_ = 0;
  bool starved_ = false;  // TryLend has given nothing, since the bell last rang for that.
  bool detached_ = false;
  Deadline next_trim_ = Deadline::Never();
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SERVICE_CHANNEL_H_
