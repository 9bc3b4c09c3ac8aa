#include "client/src/stream/frame_storage.h"

#include <algorithm>
#include <climits>
#include <thread>
#include <utility>

#include "client/src/memory/broker_storage.h"
#include "client/src/stream/metadata_codec.h"
#include "client/src/stream/subscriber_core.h"
#include "shm/format.h"
#include "shm/os/dma_buf.h"
#include "shm/os/futex.h"
#include "shm/os/interruption.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {

absl::Status FrameStorage::HoldUntil(int sync_file, absl::Duration timeout) {
  TB_RETURN_IF_ERROR(pool().AddFence(slot_, sync_file, MapMode::kRead, timeout));
  if (AwaitFence(sync_file, Deadline::At(0)).ok()) return absl::OkStatus();
  // The dma-buf's fence keeps the slot from being written. The claim makes a slow device run out of
  // its own max_held, and not the publisher out of slots.
  TB_ASSIGN_OR_RETURN(UniqueFd fence, Duplicate(sync_file));
  const std::lock_guard lock(owner_->state().mutex_);
  fences_.push_back(std::move(fence));
  set_lean(false);
  return absl::OkStatus();
}

std::shared_ptr<void> FrameStorage::ExpectRelease() {
  const auto count = owner_->state().expected_releases_;
  ++*count;
  return {count.get(), [count](void*) {
            --*count;
            FutexWake(*count, INT_MAX);
          }};
}

std::string_view FrameStorage::stream_name() const { return owner_->name(); }

absl::StatusOr<FrameMetadata> FrameStorage::ReadMetadata() const {
  const stream::Board& board = owner_->state().reader().board();
  const stream::FrameHeader& header = board.header(slot_);
  if (header.metadata_sequence.load(std::memory_order_relaxed) != id.sequence)
    return FrameMetadata();
  const auto encoded =
      board.metadata(slot_).subspan(0, header.metadata_size.load(std::memory_order_relaxed));
  return DecodeMetadata({encoded.begin(), encoded.end()});
}

void FrameStorage::CopyUserData(const stream::FrameHeader& header) {
  user_size = std::min<size_t>(user_size, user.size());
  std::copy_n(header.user.begin(), user_size, user.begin());
}

HoldRef FrameStorage::attachment() const { return owner_->hold().ref(); }

absl::StatusOr<Hold> FrameStorage::Keep() const {
  TB_RETURN_IF_ERROR(owner_->HealIfLost(attachment().session->UsualTimes()));
  const HoldRef hold = attachment();
  v1::KeepFrameRequest request;
  request.set_attachment(hold.id);
  request.set_generation(generation_);
  request.set_slot(slot_);
  const CallTimes times = hold.session->UsualTimes();
  TB_ASSIGN_OR_RETURN(Held<v1::Grant> kept, hold.session->Acquire(request, times));

  // Until the publisher has the slot's new buffers, only our claim keeps it from writing these.
  const stream::Board& board = owner_->state().reader().board();
  for (absl::Duration pause = absl::Microseconds(100);
       board.generation().load() < kept.response.generation();
       pause = std::min(2 * pause, absl::Milliseconds(10))) {
    if (hold.session->lost()) return DaemonLostError();
    if (times.answer.passed()) {
      return absl::DeadlineExceededError(
          Sprintf("the publisher of stream %s has not let this frame go; it may be "
                  "stopped; try again, or Clone it",
                  owner_->state().name()));
    }
    TB_RETURN_IF_ERROR(CheckInterruption());
    std::this_thread::sleep_for(absl::ToChronoNanoseconds(pause));
  }
  return std::move(kept.hold);
}

absl::StatusOr<std::string> FrameStorage::Share(const Selection& selection, Access access,
                                                absl::Duration lifetime) {
  TB_ASSIGN_OR_RETURN(const Hold hold, Keep());
  return ShareHold(hold, selection, access, lifetime);
}

absl::StatusOr<uint64_t> FrameStorage::Bind(const Selection& selection, std::string_view name,
                                            const Permissions& permissions) {
  TB_RETURN_IF_ERROR(wire::CheckName(name));
  TB_ASSIGN_OR_RETURN(const Hold hold, Keep());
  return BindHold(hold, selection, name, permissions);
}

void FrameStorage::OnLastRef() noexcept { owner_->state().Return(*this); }

}  // namespace tensorbroker::internal
