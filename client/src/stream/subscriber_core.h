// One seat on one stream, which its frames keep alive. It owns the SubscriberState, which is the
// frame path, and makes the calls to the daemon that fetch pools and heal the seat.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_SUBSCRIBER_CORE_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_SUBSCRIBER_CORE_H_

#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "client/src/session/watched_hold.h"
#include "client/src/stream/subscriber_state.h"

namespace tensorbroker::internal {

struct SeatRequest {
  std::string name;
  SubscribeOptions options;
  FrameId resumed =
      {};  // If the stream has this id, its history starts no earlier than this frame.
  // Whether to get a seat on a stream that takes this one's name while it is orphaned.
  bool follow = false;
};

// Thread-safe.
class SubscriberCore final : public Watcher {
 public:
  // It does not wait for the publisher to admit the seat.
  static absl::StatusOr<std::shared_ptr<SubscriberCore>> Attach(Session& session, CallTimes times,
                                                                const SeatRequest& request);

  SubscriberCore(Hold hold, const SeatRequest& request, uint64_t stream_id,
                 stream::Reader::Parts parts, Pool::Shared pool);

  SubscriberState& state() { return state_; }
  const WatchedHold& hold() const { return hold_; }
  const std::string& name() const { return request_.name; }

  absl::Status AwaitAdmission(Deadline deadline);
  absl::StatusOr<Pool::Shared> FetchPool(uint32_t generation, std::vector<Pool::Shared> known);
  // For a call that needs the daemon now, and may come before the session's thread heals the seat.
  // It fails only if it is interrupted; otherwise that call finds out whether the seat has healed.
  absl::Status HealIfLost(CallTimes times);
  // Wants no more frames. Gives the seat that replaces this one, if there is one.
  std::shared_ptr<SubscriberCore> Retire();

  absl::Status Sync() override;
  void Orphaned(Session* successor) override;
  void Detach() override { hold_.Drop(); }

 private:
  Pool::Source SourceWith(std::vector<Pool::Shared> known) const;
  absl::Status Reclaim(Session& successor);
  void Follow(Session& successor);

  WatchedHold hold_;
  const SeatRequest request_;
  const uint64_t key_;
  SubscriberState state_;

  std::mutex healing_;
  std::optional<Hold> unanswered_;  // The daemon may have moved the seat to it.
  // When to stop waiting for a new daemon to adopt the stream.
  Deadline give_up_ = Deadline::Never();

  LightMutex replacement_mutex_;
  std::shared_ptr<SubscriberCore> replacement_;
  bool retired_ = false;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_SUBSCRIBER_CORE_H_
