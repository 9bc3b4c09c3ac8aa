#include "client/src/tensor/lazy_storage.h"

#include <atomic>
#include <memory>
#include <mutex>
#include <utility>

#include "client/src/fork.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {
namespace {

class LazyStorage final : public Storage {
 public:
  using Allocate = std::function<absl::StatusOr<StorageRef>()>;

  LazyStorage(Layout layout, StorageKind kind, Allocate allocate)
      : layout_(std::move(layout)),
        kind_(kind),
        allocate_(std::make_unique<Allocate>(std::move(allocate))) {}

  const Layout& layout() const override { return layout_; }
  StorageKind kind() const override { return kind_; }
  bool writable() const override { return true; }
  bool allocated() const override { return allocated_.load(std::memory_order_acquire); }

  std::string_view memory(size_t buffer) const override {
    return allocated() ? real_->memory(buffer) : std::string_view();
  }

  Parameters parameters(size_t buffer) const override {
    return allocated() ? real_->parameters(buffer) : Parameters();
  }

  const MappedBuffer* mapped(size_t buffer) const override {
    return allocated() ? real_->mapped(buffer) : nullptr;
  }

  absl::StatusOr<const DeviceMemory*> Device(size_t buffer) override {
    TB_RETURN_IF_ERROR(EnsureAllocated());
    return real_->Device(buffer);
  }

  absl::Status EnsureAllocated() override {
    if (allocated()) return absl::OkStatus();
    const std::lock_guard lock(mutex_.get());
    if (allocated()) return absl::OkStatus();
    // Each step changes one word, so a child that is forked between two can carry on from there.
    TB_ASSIGN_OR_RETURN(real_, (*allocate_)());
    allocated_.store(true);
    allocate_.reset();
    return absl::OkStatus();
  }

  absl::StatusOr<std::byte*> BeginAccess(size_t buffer, MapMode mode) override {
    TB_RETURN_IF_ERROR(EnsureAllocated());
    return real_->BeginAccess(buffer, mode);
  }

  absl::Status EndAccessAt(std::byte* start, size_t buffer, MapMode mode) override {
    return real_->EndAccessAt(start, buffer, mode);
  }

  absl::StatusOr<StorageRef> AllocateSibling(const Layout& layout) override {
    TB_RETURN_IF_ERROR(EnsureAllocated());
    return real_->AllocateSibling(layout);
  }

  absl::StatusOr<std::string> Share(const Selection& selection, Access access,
                                    absl::Duration lifetime) override {
    TB_RETURN_IF_ERROR(EnsureAllocated());
    return real_->Share(selection, access, lifetime);
  }

  absl::StatusOr<uint64_t> Bind(const Selection& selection, std::string_view name,
                                const Permissions& permissions) override {
    TB_RETURN_IF_ERROR(EnsureAllocated());
    return real_->Bind(selection, name, permissions);
  }

 private:
  const Layout layout_;
  const StorageKind kind_;
  PerProcess<std::mutex> mutex_;
  std::unique_ptr<Allocate> allocate_;
  StorageRef real_;  // Never changes once `allocated_` is set.
  std::atomic<bool> allocated_ = false;
};

}  // namespace

StorageRef MakeLazyStorage(Layout layout, StorageKind kind,
                           std::function<absl::StatusOr<StorageRef>()> allocate) {
  return StorageRef(new LazyStorage(std::move(layout), kind, std::move(allocate)));
}

}  // namespace tensorbroker::internal
