// What a Publisher and its loans share: the frame path, and the dealings with the daemon that keep
// it supplied with a pool and a list of subscribers.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_PUBLISHER_CORE_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_PUBLISHER_CORE_H_

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "client/src/session/watched_hold.h"
#include "client/src/stream/imported_slots.h"
#include "client/src/stream/kept_pools.h"
#include "client/src/stream/pool_requests.h"
#include "client/src/stream/publisher_state.h"
#include "client/src/stream/seat_list.h"

namespace tensorbroker::internal {

// A stream's place in a service; see CreateStreamRequest.
struct ServiceRole {
  std::string service;
  std::string peer = {};
};

// Thread-safe.
class PublisherCore final : public Watcher {
 public:
  static absl::StatusOr<std::shared_ptr<PublisherCore>> Attach(Session& session, CallTimes times,
                                                               std::string_view name,
                                                               const StreamOptions& options,
                                                               const ServiceRole& role = {});

  PublisherCore(Hold hold, v1::CreateStreamRequest request, uint64_t stream_id,
                MappedAttachment mapped, PoolRequests pools);

  PublisherState& state() { return state_; }
  const WatchedHold& hold() const { return hold_; }
  const std::string& name() const { return request_.name(); }
  uint64_t stream_id() const { return stream_id_; }
  bool orphaned() const { return hold_.lost(); }

  // If the layout does not fit the slots, the first says why, and the second asks the daemon.
  absl::Status TrySetLayout(const Layout& layout);
  absl::Status SetLayout(const Layout& layout);
  absl::StatusOr<Loan> Import(const Layout& layout, absl::Span<const int> fds,
                              std::shared_ptr<void> holder);
  size_t ReleaseImports();
  absl::Status WaitForSubscribers(size_t count, absl::Duration timeout);

  absl::Status Sync() override;
  void Orphaned(Session* successor) override;
  void Detach() override;

 private:
  // Needs importing_. Makes sure that the pool has this layout, and these files in `slot`.
  absl::Status ImportIntoPool(const Layout& layout, uint32_t slot, absl::Span<const int> fds);

  // These need upkeep_.
  absl::Status HealIfLost();
  Pool::Source SourceWith(Pool::Shared known) const;
  // Moves to the daemon's present seats and its newest pool, which `pool` may be, and to `layout`
  // if there is one.
  absl::Status Refresh(Pool::Shared pool, const std::optional<Layout>& layout);
  void UseSeats(SeatList seats);
  uint32_t NewestGeneration() const;
  absl::Status Heal(Session& successor);
  absl::Status AskForAdoption(Session& successor, KeptPools::Part part);

  WatchedHold hold_;
  const v1::CreateStreamRequest request_;  // As the daemon settled it.
  const uint64_t stream_id_;
  const std::unique_ptr<KeptFd> board_fd_;
  PublisherState state_;

  std::atomic<bool> refused_ = false;  // Whether refusal_ is an error.

  std::mutex importing_;  // Taken before upkeep_.
  ImportedSlots imported_;

  std::mutex upkeep_;  // Held while the daemon works, so never on a frame's path.
  PoolRequests pools_;
  KeptPools kept_pools_;
  SeatList seats_;
  absl::Status refusal_;            // Why the daemon that serves now has not adopted the stream.
  std::optional<Hold> unanswered_;  // Of an adoption that the daemon may have made.
  Deadline next_adoption_ = Deadline::At(0);
  // The number that the daemon gave to the pool that it adopted. Frames go on naming the number
  // from before, which is the one that subscribers know until they have healed.
  uint32_t adopted_generation_ = 0;
  bool renumbered_ = false;  // The daemon has other ids for the seats and buffers than we have.
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_PUBLISHER_CORE_H_
