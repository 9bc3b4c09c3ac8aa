#include "client/src/stream/frame_storage.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "client/src/memory/broker_storage.h"
#include "client/src/session/connector.h"
#include "client/src/stream/subscriber_control.h"
#include "client/src/tensor/view_storage.h"
#include "proto/layout_codec.h"
#include "proto/wire.h"
#include "shm/os/dma_buf.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {

namespace {

// A small frame has no buffer of its own to pass on, so Share and Bind pass on a copy. The hold on
// it is read-only, as one on a frame's own buffers is.
absl::StatusOr<Hold> HoldCopy(const Storage& frame, Connector& connector) {
  return connector.Run(
      absl::ZeroDuration(), [&frame](Session& session, CallTimes times) -> absl::StatusOr<Hold> {
        v1::AllocateRequest request;
        *request.mutable_layout() = ToProto(frame.layout());
        request.add_memory("shm");
        request.set_pass_on_read_only(true);
        TB_ASSIGN_OR_RETURN(Held<v1::Grant> copy, session.Acquire(request, times));
        TB_ASSIGN_OR_RETURN(const std::vector<MappedBuffer> buffers,
                            MapBuffers(copy.hold.ref(), copy.response.buffers(), frame.layout(),
                                       {.writable = true}));
        for (size_t index = 0; index < buffers.size(); ++index) {
          TB_ASSIGN_OR_RETURN(const absl::Span<std::byte> bytes, frame.Borrow(index));
          std::ranges::copy(bytes, buffers[index].plain());
        }
        return std::move(copy.hold);
      });
}

}  // namespace

bool IsSmallFrame(const StorageRef& frame) {
  if (const auto* const view = StorageAs<ViewStorage>(frame))
    return std::ranges::all_of(view->buffers(), IsSmallFrame, &BufferRef::storage);
  const auto* const slot = StorageAs<FrameStorage>(frame);
  return slot == nullptr || slot->block().packed();
}

absl::StatusOr<Hold> KeepFrame(const Storage& frame) {
  if (frame.role() == FrameCopy::kRole)
    return HoldCopy(frame, static_cast<const FrameCopy&>(frame).connector());
  const auto& slot = static_cast<const ReceivedStorage&>(frame);
  return slot.block().packed() ? HoldCopy(frame, *slot.attachment().session->connector())
                               : slot.KeepBlock();
}

FrameStorage::FrameStorage(SubscriberControl& owner, uint32_t claim)
    : ReceivedStorage(kRole), owner_(owner), claim_(claim) {
  facts_.stream_name = owner.name();
}

absl::Status FrameStorage::HoldUntil(int sync_file, absl::Duration timeout) {
  TB_RETURN_IF_ERROR(block_->AddFence(sync_file, MapMode::kRead, timeout));
  if (AwaitFence(sync_file, Deadline::At(0)).ok()) return absl::OkStatus();
  // The dma-buf's fence keeps the slot from being written. The claim makes a slow device run out of
  // its own room, and not the publisher out of slots.
  TB_ASSIGN_OR_RETURN(UniqueFd fence, Duplicate(sync_file));
  const std::lock_guard lock(owner_.data_path().mutex_);
  fences_.push_back(std::move(fence));
  set_fast_path(false);
  return absl::OkStatus();
}

std::shared_ptr<void> FrameStorage::ExpectRelease() {
  owner_.data_path().NoteGpuHolds(1);
  return {&owner_, [owner = owner_.shared_from_this()](SubscriberControl* control) {
            if (!control->inherited()) control->data_path().NoteGpuHolds(-1);
          }};
}

void FrameStorage::CopyUserData(const stream::FrameExtras& extras) {
  facts_.user_size = std::min<size_t>(facts_.user_size, facts_.user.size());
  std::copy_n(extras.user.begin(), facts_.user_size, facts_.user.begin());
}

absl::StatusOr<Hold> FrameStorage::KeepBlock() const { return owner_.Keep(block_->id); }

HoldRef FrameStorage::attachment() const { return owner_.hold().ref(); }

absl::StatusOr<std::string> ReceivedStorage::Share(const Selection& selection, Access access,
                                                   absl::Duration lifetime) {
  TB_ASSIGN_OR_RETURN(const Hold hold, KeepFrame(*this));
  return ShareHolds({&hold, 1}, selection, access, lifetime);
}

absl::StatusOr<uint64_t> ReceivedStorage::Bind(const Selection& selection, std::string_view name,
                                               const Permissions& permissions) {
  TB_RETURN_IF_ERROR(wire::CheckName(name));
  TB_ASSIGN_OR_RETURN(const Hold hold, KeepFrame(*this));
  return BindHolds({&hold, 1}, selection, name, permissions);
}

void FrameStorage::OnLastRef() noexcept { owner_.data_path().Return(*this); }

absl::StatusOr<StorageRef> FrameCopy::Of(const Storage& frame,
                                         std::shared_ptr<Connector> connector) {
  absl::InlinedVector<std::string_view, 4> buffers;
  while (buffers.size() < frame.layout().buffers().size()) {
    TB_ASSIGN_OR_RETURN(const absl::Span<std::byte> bytes, frame.Borrow(buffers.size()));
    buffers.push_back(BytesOfEntries<std::byte>(bytes));
  }
  return StorageRef(new FrameCopy(*frame.facts(), frame.layout(), buffers, std::move(connector)));
}

FrameCopy::FrameCopy(const FrameFacts& facts, Layout layout,
                     absl::Span<const std::string_view> buffers,
                     std::shared_ptr<Connector> connector)
    : Storage(kRole), story_(facts), layout_(std::move(layout)), connector_(std::move(connector)) {
  const auto alignment = [this](size_t index) {
    return stream::PackedStride(1, layout_.buffers()[index].alignment);
  };
  size_t room = 0;
  for (size_t index = 0; index < buffers.size(); ++index)
    room += buffers[index].size() + alignment(index);
  bytes_.resize(room);
  void* next = bytes_.data();
  for (const std::string_view buffer : buffers) {
    auto* const start =
        static_cast<std::byte*>(std::align(alignment(buffers_.size()), buffer.size(), next, room));
    buffers_.emplace_back(start, buffer.size());
    next = std::ranges::copy(buffer, reinterpret_cast<char*>(start)).out;
    room -= buffer.size();
  }
  plain_data_ = buffers_.front().data();
  plain_size_ = buffers_.front().size();
}

absl::StatusOr<StorageRef> FrameCopy::AllocateSibling(const Layout& layout) {
  return AllocateForCloneOfFrame(*connector_, layout);
}

absl::StatusOr<std::string> FrameCopy::Share(const Selection& selection, Access access,
                                             absl::Duration lifetime) {
  TB_ASSIGN_OR_RETURN(const Hold hold, KeepFrame(*this));
  return ShareHolds({&hold, 1}, selection, access, lifetime);
}

absl::StatusOr<uint64_t> FrameCopy::Bind(const Selection& selection, std::string_view name,
                                         const Permissions& permissions) {
  TB_ASSIGN_OR_RETURN(const Hold hold, KeepFrame(*this));
  return BindHolds({&hold, 1}, selection, name, permissions);
}

}  // namespace tensorbroker::internal
