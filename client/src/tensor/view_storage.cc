#include "client/src/tensor/view_storage.h"

#include <algorithm>
#include <utility>

#include "client/src/memory/broker_storage.h"
#include "client/src/stream/frame_storage.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {

namespace {

// Only a forwarded frame has buffers of several storages, and each of those is a frame.
absl::StatusOr<std::vector<Hold>> KeepAll(absl::Span<const Storage* const> frames) {
  std::vector<Hold> holds;
  for (const Storage* frame : frames) {
    TB_ASSIGN_OR_RETURN(Hold hold, KeepFrame(*frame));
    holds.push_back(std::move(hold));
  }
  return holds;
}

}  // namespace

BufferRef Underlying(const StorageRef& storage, size_t buffer) {
  const auto* const view = StorageAs<ViewStorage>(storage);
  return view != nullptr ? view->buffers()[buffer] : BufferRef{storage, buffer};
}

BufferRefs Underlying(const StorageRef& storage) {
  BufferRefs all;
  while (all.size() < storage->layout().buffers().size())
    all.push_back(Underlying(storage, all.size()));
  return all;
}

TensorSet WithOwnStory(const Tensor& tensor) {
  if (tensor.storage()->facts() == nullptr) return tensor.set();
  const absl::StatusOr<Frame> frame = Frame::From(tensor);
  return frame.ok() ? TensorSet(frame->storage()) : tensor.set();
}

bool IsPartial(const TensorSet& set) {
  return StorageAs<ViewStorage>(set.storage()) != nullptr &&
         std::ranges::any_of(set.layout().tensors(), &TensorSpec::view);
}

ViewStorage::ViewStorage(StorageRef parent, Layout layout, BufferRefs buffers)
    : Storage(kRole, *parent.get()),
      layout_(std::move(layout)),
      parent_(std::move(parent)),
      buffers_(std::move(buffers)) {
  if (const FrameFacts* const facts = parent_->facts()) facts_ = *facts;
}

absl::StatusOr<StorageRef> ViewStorage::Of(const StorageRef& parent, LayoutSpec spec, int64_t x,
                                           int64_t y) {
  absl::InlinedVector<size_t, kMaxBuffers> used;
  BufferRefs buffers;
  for (TensorSpec& tensor : spec.tensors) {
    const size_t place = std::ranges::find(used, tensor.buffer) - used.begin();
    if (place == used.size()) {
      used.push_back(tensor.buffer);
      spec.buffers.push_back(parent->layout().buffers()[tensor.buffer]);
      buffers.push_back(Underlying(parent, tensor.buffer));
    }
    tensor.buffer = place;
    tensor.view = true;
    tensor.segment_name.clear();
    tensor.name_id = tensor.backend_name_id = tensor.segment_name_id = -1;
  }
  TB_ASSIGN_OR_RETURN(Layout layout, Layout::Create(std::move(spec)));
  auto* const view = new ViewStorage(parent, std::move(layout), std::move(buffers));
  if (view->facts_) {
    view->facts_->x += x;
    view->facts_->y += y;
  }
  return StorageRef(view);
}

StorageRef ViewStorage::WithStory(const StorageRef& storage, std::shared_ptr<const Story> story) {
  auto* const view = new ViewStorage(storage, storage->layout(), Underlying(storage));
  view->facts_ = story->facts();
  view->owners_.push_back(std::move(story));
  return StorageRef(view);
}

void ViewStorage::SetSlot(StorageRef slot) {
  for (BufferRef& buffer : buffers_) {
    if (!buffer.storage) buffer.storage = slot;
  }
  facts_ = *slot->facts();
  parent_ = std::move(slot);
}

StorageKind ViewStorage::kind() const {
  const auto in_broker = [](const BufferRef& buffer) {
    return buffer.storage->kind() == StorageKind::kBroker;
  };
  return std::ranges::any_of(buffers_, in_broker) ? StorageKind::kBroker : At(0).kind();
}

bool ViewStorage::writable() const {
  return std::ranges::all_of(buffers_,
                             [](const BufferRef& buffer) { return buffer.storage->writable(); });
}

std::shared_ptr<void> ViewStorage::ExpectRelease() {
  auto all = std::make_shared<std::vector<std::shared_ptr<void>>>(1, parent_->ExpectRelease());
  for (const BufferRef& buffer : buffers_) all->push_back(buffer.storage->ExpectRelease());
  return all;
}

absl::StatusOr<absl::Span<std::byte>> ViewStorage::Borrow(size_t buffer) const {
  const uint64_t size = layout_.buffers()[buffer].size;
  if (const MappedBuffer* const whole = mapped(buffer);
      whole != nullptr && whole->plain() != nullptr)
    return absl::Span<std::byte>(whole->plain(), size);
  TB_ASSIGN_OR_RETURN(const absl::Span<std::byte> bytes, At(buffer).Borrow(Index(buffer)));
  return bytes.first(size);
}

std::pair<std::vector<const Storage*>, Selection> ViewStorage::Resolve(Selection selection) const {
  std::vector<const Storage*> storages;
  for (size_t& buffer : selection.buffers) {
    size_t first = 0;
    auto found = storages.begin();
    for (; found != storages.end() && *found != &At(buffer); ++found)
      first += (*found)->layout().buffers().size();
    if (found == storages.end()) storages.push_back(&At(buffer));
    buffer = first + Index(buffer);
  }
  return {std::move(storages), std::move(selection)};
}

absl::StatusOr<std::string> ViewStorage::Share(const Selection& selection, Access access,
                                               absl::Duration lifetime) {
  const auto [storages, resolved] = Resolve(selection);
  if (storages.size() == 1) return At(selection.buffers.front()).Share(resolved, access, lifetime);
  TB_ASSIGN_OR_RETURN(const std::vector<Hold> holds, KeepAll(storages));
  return ShareHolds(holds, resolved, access, lifetime);
}

absl::StatusOr<uint64_t> ViewStorage::Bind(const Selection& selection, std::string_view name,
                                           const Permissions& permissions) {
  const auto [storages, resolved] = Resolve(selection);
  if (storages.size() == 1) return At(selection.buffers.front()).Bind(resolved, name, permissions);
  TB_ASSIGN_OR_RETURN(const std::vector<Hold> holds, KeepAll(storages));
  return BindHolds(holds, resolved, name, permissions);
}

}  // namespace tensorbroker::internal
