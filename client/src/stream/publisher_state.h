// A publisher's frame path: its loans, its writer and their lock. It never calls the daemon. See
// tensorbroker/publisher.h for each call's contract.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_PUBLISHER_STATE_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_PUBLISHER_STATE_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "client/src/stream/slot_storage.h"
#include "shm/os/event_count.h"
#include "shm/os/light_mutex.h"
#include "shm/stream/writer.h"
#include "tensorbroker/publisher.h"

namespace tensorbroker::internal {

class PublisherCore;

class LoanStorage final : public SlotStorage {
 public:
  static constexpr Role kRole = Role::kLoan;

  LoanStorage() : SlotStorage(kRole) {}

  absl::Status SetLayout(const Layout& layout);
  absl::StatusOr<std::string> Share(const Selection& selection, Access access,
                                    absl::Duration lifetime) override;
  absl::StatusOr<uint64_t> Bind(const Selection& selection, std::string_view name,
                                const Permissions& permissions) override;

  const PublisherCore* owner() const { return owner_.get(); }

 private:
  friend PublisherState;

  void WriteHeader(const stream::Board& board, const PublishOptions& options) const;
  HoldRef attachment() const override;
  void OnLastRef() override;

  std::shared_ptr<PublisherCore> owner_;  // While it is on loan.
  uint32_t generation_ = 0;
};

// Thread-safe.
class PublisherState {
 public:
  PublisherState(std::string_view name, stream::Board board, const Pool::Shared& pool);

  // `owner` has this.
  absl::StatusOr<Loan> Acquire(const std::shared_ptr<PublisherCore>& owner, absl::Duration timeout);
  absl::StatusOr<uint64_t> Publish(Loan& loan, const PublishOptions& options);
  absl::Status End();

  const std::string& name() const { return name_; }
  const stream::Board& board() const { return writer_.board(); }
  bool inherited() const { return creator_.is_ancestor(); }
  FrameFormat::Shared format() const;
  size_t loans_out() const;
  size_t subscriber_count() const;
  // Gives how many there are, once there are `count`, or `give_up` says so after a call to Wake.
  size_t AwaitSubscribers(size_t count, Deadline deadline, absl::FunctionRef<bool()> give_up);
  void Wake();

  // A change of format, of subscribers or of both, which must happen in one step: a pool has room
  // only for the subscribers that it was made for.
  struct Change {
    FrameFormat::Shared from;
    FrameFormat::Shared to;
    uint32_t generation = 0;  // If the pool changes, what its frames' headers name.
    const stream::SubscriberEntries* subscribers = nullptr;
  };
  // False, with no effect, if the format is no longer `from`.
  bool Apply(const Change& change);

  // Leaves the board to another publisher of this process, and writes to it no more.
  void Retire();

 private:
  friend LoanStorage;
  using Lock = std::unique_lock<LightMutex>;

  absl::Status CheckPublishable(const LoanStorage* loan, const PublishOptions& options) const;

  // These need the lock. The first waits for an idle loan, and a free slot that no device is using.
  absl::Status AwaitRoom(Lock& lock, absl::Duration timeout);
  absl::Status AwaitLossless(Lock& lock, absl::Duration timeout);
  absl::Status Stopped() const;
  void Return(LoanStorage& loan);

  const std::string name_;  // Quoted.
  const Creator creator_;

  mutable LightMutex mutex_;
  EventCount changed_;   // The subscribers.
  EventCount returned_;  // A loan.
  stream::Writer writer_;
  FrameFormat::Shared format_;
  uint32_t generation_;
  std::vector<LoanStorage> loans_;
  std::vector<LoanStorage*> idle_loans_;
  bool ended_ = false;
  bool retired_ = false;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_PUBLISHER_STATE_H_
