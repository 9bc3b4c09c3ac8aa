#include "client/src/stream/forwarder.h"

#include "client/src/stream/publisher_control.h"
#include "client/src/stream/subscriber_control.h"
#include "proto/layout_codec.h"
#include "shm/format.h"
#include "shm/scope_exit.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {

Forwarder::Forwarder(PublisherControl& owner)
    : owner_(owner), pins_(owner.data_path(), owner.hold()) {}

absl::StatusOr<uint64_t> Forwarder::Forward(absl::Span<const Frame> frames, bool parts,
                                            const ForwardOptions& options) {
  Loan* const own = options.tensors;
  if (own != nullptr) TB_RETURN_IF_ERROR(owner_.data_path().CheckPublishable(*own, {}));
  TB_ASSIGN_OR_RETURN(Shipment shipment, Shipment::Pack(frames, parts, options));
  auto& [story, layout, notes, pinned] = shipment;
  TB_RETURN_IF_ERROR(Admit(pinned));
  const bool whole_frame = pinned.size() == 1 && notes.copies.empty() && own == nullptr &&
                           layout == pinned.front()->layout();
  TB_RETURN_IF_ERROR(DescribeLayout(layout, whole_frame, notes));

  std::optional<Loan> borrowed;
  if (own == nullptr) {
    TB_ASSIGN_OR_RETURN(borrowed, owner_.AcquireSlow(options.timeout));
  }
  Loan& loan = own != nullptr ? *own : *borrowed;
  LoanStorage& storage = *StorageAs<LoanStorage>(loan.storage());
  TB_RETURN_IF_ERROR(storage.SwapNotes(notes));
  const ScopeExit restore([&] {
    if (loan) storage.RestoreNotes(std::move(shipment.notes));
  });
  TB_ASSIGN_OR_RETURN(const uint64_t sequence, owner_.data_path().PublishSlow(loan, story));
  Pin(sequence, std::move(pinned));
  return sequence;
}

absl::Status Forwarder::Admit(const Pins::Frames& pinned) {
  if (pinned.empty()) return absl::OkStatus();
  TB_RETURN_IF_ERROR(pins_.Admit(pinned));
  const std::shared_ptr<Pins> pins(owner_.shared_from_this(), &pins_);
  for (const StorageRef& frame : pinned)
    frame.get<FrameStorage>()->owner().data_path().forwarders().Add(pins);
  if (!has_pinned_.load(std::memory_order_relaxed)) owner_.data_path().BeginForwarding();
  has_pinned_.store(true, std::memory_order_relaxed);
  return absl::OkStatus();
}

absl::Status Forwarder::DescribeLayout(const Layout& layout, bool whole_frame, OwnNotes& notes) {
  const std::lock_guard lock(mutex_);
  if (layout != encoded_.first) {
    encoded_ = {layout, ToProto(layout).SerializeAsString()};
    if (!owner_.has_layout()) owner_.data_path().PostLayout(encoded_.second);
  }
  if (whole_frame) return absl::OkStatus();
  if (encoded_.second.size() > kMaxForwardedLayoutBytes) {
    return absl::InvalidArgumentError(
        Sprintf("the frame's layout takes %d bytes to describe; the limit is %d",
                encoded_.second.size(), kMaxForwardedLayoutBytes));
  }
  notes.layout = encoded_.second;
  return absl::OkStatus();
}

void Forwarder::ForgetPostedLayout() {
  const std::lock_guard lock(mutex_);
  encoded_ = {};
}

void Forwarder::Pin(uint64_t sequence, Pins::Frames frames) {
  for (const StorageRef& each : frames) {
    const FrameStorage& frame = *each.get<FrameStorage>();
    frame.owner().data_path().NoteFeed(frame, owner_.stream_id(), sequence);
  }
  pins_.Add(sequence, std::move(frames));
}

}  // namespace tensorbroker::internal
