// A request that a worker has taken.

#ifndef TENSORBROKER_CLIENT_SRC_SERVICE_ASSIGNMENT_H_
#define TENSORBROKER_CLIENT_SRC_SERVICE_ASSIGNMENT_H_

#include <memory>

#include "client/src/service/peer.h"

namespace tensorbroker::internal {

// It has the request's slot, until the Request and all that shows its bytes have gone. If it has
// been neither begun nor answered by then, the caller posts the request again. One thread at a time
// may use it, but any may drop it.
class Assignment : public Uninheritable, public std::enable_shared_from_this<Assignment> {
 public:
  Assignment(std::shared_ptr<Peer> peer, uint32_t slot);
  Assignment(const Assignment&) = delete;
  Assignment& operator=(const Assignment&) = delete;
  ~Assignment();

  int64_t deadline_ns() const { return deadline_ns_; }
  bool wanted() const;

  // The request, which may take calls to the daemon. If it gives none, it has either failed the
  // request or left that for later.
  std::optional<Frame> Read();
  // Just before the program gets it. If this gives false, the program must not.
  bool Begin();

  // See Request. Announce must follow an answer, unless this is dropped at once.
  absl::StatusOr<Loan> Acquire(const Layout& layout);
  absl::Status Reply(Loan& loan, std::string_view user_data);
  void Fail(const absl::Status& error);
  void Announce() const { peer_->board().Announce(slot_, service::CallSlot::kAnswered); }

 private:
  class RequestFrame;

  service::CallSlot& shared() const { return peer_->board().slots[slot_]; }
  // Null if it cannot be read yet.
  absl::StatusOr<StorageRef> ReadStorage();
  void Answer(Message& reply);

  const std::shared_ptr<Peer> peer_;
  const uint32_t slot_;
  const int64_t deadline_ns_;
  const service::MessageHeader header_;  // A copy, since the caller can change its own.
  bool answered_ = false;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SERVICE_ASSIGNMENT_H_
