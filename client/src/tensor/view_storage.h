// Storage whose buffers are those of others: a crop, a part, a forwarded frame, or a frame's clone.

#ifndef TENSORBROKER_CLIENT_SRC_TENSOR_VIEW_STORAGE_H_
#define TENSORBROKER_CLIENT_SRC_TENSOR_VIEW_STORAGE_H_

#include <memory>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "client/src/stream/story.h"
#include "client/src/tensor/storage.h"

namespace tensorbroker::internal {

// One buffer of a storage that is not a view.
struct BufferRef {
  StorageRef storage;
  size_t index = 0;
};
using BufferRefs = absl::InlinedVector<BufferRef, 2>;

// What is behind a buffer of any storage, and behind all of them.
BufferRef Underlying(const StorageRef& storage, size_t buffer);
BufferRefs Underlying(const StorageRef& storage);

class ViewStorage final : public Storage {
 public:
  static constexpr Role kRole = Role::kView;
  using Owners = absl::InlinedVector<std::shared_ptr<const void>, 1>;

  // A view of `parent`, with its story. Of `spec`'s buffers, which are the parent's, it keeps those
  // that have tensors. Its top left pixel is the parent's at `x` and `y`.
  static absl::StatusOr<StorageRef> Of(const StorageRef& parent, LayoutSpec spec, int64_t x = 0,
                                       int64_t y = 0);
  // All of `storage`, with a story.
  static StorageRef WithStory(const StorageRef& storage, std::shared_ptr<const Story> story);

  // A forwarded frame. Its own slot is null in `buffers`, until SetSlot.
  ViewStorage(Layout layout, BufferRefs buffers, Owners owners)
      : Storage(kRole),
        layout_(std::move(layout)),
        owners_(std::move(owners)),
        buffers_(std::move(buffers)) {}
  // Takes the story from it too. It allocates nothing.
  void SetSlot(StorageRef slot);

  const StorageRef& parent() const { return parent_; }
  const BufferRefs& buffers() const { return buffers_; }

  const Layout& layout() const override { return layout_; }
  const FrameFacts* facts() const override { return facts_ ? &*facts_ : nullptr; }
  StorageKind kind() const override;
  bool writable() const override;
  uint64_t generation() const override { return buffers_.front().storage->generation(); }
  std::string_view memory(size_t buffer) const override { return At(buffer).memory(Index(buffer)); }
  Parameters parameters(size_t buffer) const override {
    return At(buffer).parameters(Index(buffer));
  }
  std::shared_ptr<void> holder(size_t buffer) const override {
    return At(buffer).holder(Index(buffer));
  }
  const MappedBuffer* mapped(size_t buffer) const override {
    return At(buffer).mapped(Index(buffer));
  }
  Placement Place(size_t buffer) const override { return At(buffer).Place(Index(buffer)); }
  absl::StatusOr<const DeviceMemory*> Device(size_t buffer) override {
    return At(buffer).Device(Index(buffer));
  }
  void NoteExported() override { At(0).NoteExported(); }
  absl::Status NoteDeviceWrites() override { return At(0).NoteDeviceWrites(); }
  std::shared_ptr<void> ExpectRelease() override;
  bool allocated() const override { return At(0).allocated(); }
  absl::Status EnsureAllocated() override { return At(0).EnsureAllocated(); }
  absl::StatusOr<absl::Span<std::byte>> Borrow(size_t buffer) const override;
  absl::StatusOr<std::byte*> BeginAccess(size_t buffer, MapMode mode) override {
    return At(buffer).BeginAccess(Index(buffer), mode);
  }
  absl::Status EndAccessAt(std::byte* start, size_t buffer, MapMode mode) override {
    return At(buffer).EndAccessAt(start, Index(buffer), mode);
  }
  absl::StatusOr<StorageRef> AllocateSibling(const Layout& layout) override {
    return At(0).AllocateSibling(layout);
  }
  absl::StatusOr<std::string> Share(const Selection& selection, Access access,
                                    absl::Duration lifetime) override;
  absl::StatusOr<uint64_t> Bind(const Selection& selection, std::string_view name,
                                const Permissions& permissions) override;

 private:
  ViewStorage(StorageRef parent, Layout layout, BufferRefs buffers);

  Storage& At(size_t buffer) const { return *buffers_[buffer].storage.get(); }
  size_t Index(size_t buffer) const { return buffers_[buffer].index; }

  // The storages behind a selection, each once, and the selection with their buffers numbered in
  // turn.
  std::pair<std::vector<const Storage*>, Selection> Resolve(Selection selection) const;

  const Layout layout_;
  // The story borrows from these two. A forwarded frame's slot goes last, which wakes a subscriber
  // that waits for room upstream.
  StorageRef parent_;
  Owners owners_;
  BufferRefs buffers_;
  std::optional<FrameFacts> facts_;
};

// The tensor's set, or if that is a frame, one whose metadata is about the tensor alone.
TensorSet WithOwnStory(const Tensor& tensor);

// Whether the buffers of `set` have other bytes than its own, as a crop's do.
bool IsPartial(const TensorSet& set);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_TENSOR_VIEW_STORAGE_H_
