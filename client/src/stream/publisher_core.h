// What a Publisher and its loans share. See tensorbroker/publisher.h for each call's contract.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_PUBLISHER_CORE_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_PUBLISHER_CORE_H_

#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "client/src/stream/roster.h"
#include "client/src/stream/slot_storage.h"
#include "tensorbroker/publisher.h"

namespace tensorbroker::internal {

class LoanStorage final : public SlotStorage {
 public:
  static constexpr Role kRole = Role::kLoan;

  LoanStorage() : SlotStorage(kRole) {}

  absl::Status SetLayout(const Layout& layout);

 private:
  friend PublisherCore;

  void WriteHeader(stream::FrameHeader& header, const PublishOptions& options) const;
  Session& session() const override;
  void OnLastRef() override;

  std::shared_ptr<PublisherCore> core_;  // While it is on loan.
};

class PublisherCore {
 public:
  static absl::StatusOr<std::shared_ptr<PublisherCore>> Attach(Session& session, CallTimes times,
                                                               std::string_view name,
                                                               const StreamOptions& options);

  PublisherCore(Hold hold, const v1::CreateStreamRequest& request, uint64_t stream_id,
                MappedAttachment mapped);

  // `self` is this.
  absl::StatusOr<Loan> Acquire(const std::shared_ptr<PublisherCore>& self, absl::Duration timeout);
  absl::StatusOr<uint64_t> Publish(Loan& loan, const PublishOptions& options);
  absl::Status SetLayout(const Layout& layout);
  Layout layout() const;
  absl::Status End();
  absl::Status WaitForSubscribers(size_t count, absl::Duration timeout);
  size_t subscriber_count() const;
  bool orphaned() const { return hold_.session().lost(); }
  uint64_t stream_id() const { return stream_id_; }

 private:
  friend LoanStorage;

  bool inherited() const { return creator_.is_ancestor(); }
  absl::Status CheckNotInherited() const;
  absl::Status ReplacePool(const Layout& layout);
  void UseFormat(FrameFormat::Shared format);
  absl::Status AwaitLossless(std::unique_lock<LightMutex>& lock, absl::Duration timeout);
  absl::Status CheckPublishable(const LoanStorage* loan, const PublishOptions& options) const;
  // These need the lock. The first waits for an idle loan, and a free slot that no device is using.
  absl::Status AwaitRoom(std::unique_lock<LightMutex>& lock, absl::Duration timeout);
  void Return(LoanStorage& loan);

  Hold hold_;               // First, so that it is released after everything is unmapped.
  const std::string name_;  // Quoted.
  const uint64_t stream_id_;
  const Creator creator_;
  const google::protobuf::RepeatedPtrField<std::string> memory_;
  const std::shared_ptr<Roster> roster_;

  // Guarded by the roster's lock.
  FrameFormat::Shared format_;
  std::vector<LoanStorage> loans_;
  std::vector<LoanStorage*> idle_loans_;
  bool ended_ = false;

  // Held throughout SetLayout, which leaves the other lock free while the daemon allocates.
  std::mutex layout_mutex_;
  uint32_t last_generation_;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_PUBLISHER_CORE_H_
