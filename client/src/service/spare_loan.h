// The worker's own memory, for a reply that its caller has none for. A caller that dies, or is over
// its budget, then makes no call of the worker's fail.

#ifndef TENSORBROKER_CLIENT_SRC_SERVICE_SPARE_LOAN_H_
#define TENSORBROKER_CLIENT_SRC_SERVICE_SPARE_LOAN_H_

#include <optional>

#include "client/src/service/peer.h"

namespace tensorbroker::internal {

// Its block has the id 0.
class SpareLoan final : public MessageLoan {
 public:
  // Only a device's memory comes from the daemon, whose budget may be what the caller has used up.
  static absl::StatusOr<StorageRef> Create(const Peer& peer, const Layout& layout,
                                           const absl::Status& why);

  HoldRef attachment() const override { return attachment_; }

  const absl::Status why;

 private:
  SpareLoan(const Peer& peer, std::optional<Hold> hold, const Block::Shared& block,
            absl::Status cause);

  const std::optional<Hold> hold_;
  const HoldRef attachment_;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SERVICE_SPARE_LOAN_H_
