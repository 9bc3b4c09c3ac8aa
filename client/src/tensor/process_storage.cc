// Memory that only this process can reach: the library's own, and the caller's.

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "client/src/fork.h"
#include "client/src/guard.h"
#include "client/src/tensor/lazy_storage.h"
#include "shm/layout/arithmetic.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker {
namespace {

using internal::StorageRef;

absl::StatusOr<StorageRef> AllocateLocal(const Layout& layout);

absl::Status CheckMemoryFits(const void* data, size_t size, const BufferSpec& buffer) {
  if (size < buffer.size) {
    return internal::Invalid("the memory has %d bytes, and its layout needs %d", size, buffer.size);
  }
  if (buffer.alignment != 0 && reinterpret_cast<uintptr_t>(data) % buffer.alignment != 0) {
    return internal::Invalid("the memory at %p lacks its buffer's alignment of %d", data,
                             buffer.alignment);
  }
  return absl::OkStatus();
}

// The caller's functions must not throw, but an exception from one still cannot cross the API.
template <typename Function, typename... Args>
auto CallCallers(const Function& function, Args... args) -> decltype(function(args...)) {
  try {
    return function(args...);
  } catch (const std::exception& error) {
    return absl::UnknownError("a map or unmap function threw " + Quote(error.what()));
  }
}

absl::Status RunUnmap(const MappedMemory& mapped) {
  return mapped.unmap ? CallCallers(mapped.unmap) : absl::OkStatus();
}

class ProcessStorage final : public internal::Storage {
 public:
  ProcessStorage(Layout layout, std::vector<ExternalMemory> buffers)
      : layout_(std::move(layout)),
        buffers_(std::move(buffers)),
        writable_(std::ranges::none_of(buffers_, &ExternalMemory::read_only)) {}

  const Layout& layout() const override { return layout_; }
  StorageKind kind() const override { return buffers_[0].kind; }
  bool writable() const override { return writable_; }
  Parameters parameters(size_t buffer) const override { return buffers_[buffer].parameters; }

  std::shared_ptr<void> holder(size_t buffer) const override {
    return kind() == StorageKind::kLocal ? nullptr : buffers_[buffer].holder;
  }

  absl::StatusOr<std::byte*> BeginAccess(size_t buffer, MapMode mode) override {
    const ExternalMemory& memory = buffers_[buffer];
    const BufferSpec& spec = layout_.buffers()[buffer];
    if (!memory.map) return Reachable(memory.data, spec);
    TB_ASSIGN_OR_RETURN(MappedMemory mapped, CallCallers(memory.map, mode));
    absl::Status usable = CheckMemoryFits(mapped.data, mapped.size, spec);
    usable.Update(Reachable(mapped.data, spec).status());
    if (!usable.ok()) {
      RunUnmap(mapped).IgnoreError();
      return Annotate(usable, "from the map function");
    }
    auto& [mutex, maps] = open_.get();
    const std::lock_guard lock(mutex);
    maps.push_back({buffer, mode, std::move(mapped)});
    return static_cast<std::byte*>(maps.back().mapped.data);
  }

  absl::Status EndAccessAt(std::byte* start, size_t buffer, MapMode mode) override {
    if (!buffers_[buffer].map) return absl::OkStatus();
    auto& [mutex, maps] = open_.get();
    std::unique_lock lock(mutex);
    const auto found = std::ranges::find_if(maps, [&](const OpenMap& open) {
      return open.buffer == buffer && open.mode == mode && open.mapped.data == start;
    });
    if (found == maps.end()) return absl::OkStatus();  // Inherited, and the parent's to end.
    const MappedMemory mapped = std::move(found->mapped);
    maps.erase(found);
    lock.unlock();
    return RunUnmap(mapped);
  }

  absl::StatusOr<StorageRef> AllocateSibling(const Layout& layout) override {
    return AllocateLocal(layout);
  }

  absl::StatusOr<std::string> Share(const internal::Selection&, Access, absl::Duration) override {
    return NotShareable();
  }

  absl::StatusOr<uint64_t> Bind(const internal::Selection&, std::string_view,
                                const Permissions&) override {
    return NotShareable();
  }

 private:
  struct OpenMap {
    size_t buffer;
    MapMode mode;
    MappedMemory mapped;
  };
  struct OpenMaps {
    std::mutex mutex;
    std::vector<OpenMap> maps;
  };

  static absl::StatusOr<std::byte*> Reachable(void* data, const BufferSpec& spec) {
    if (data != nullptr || spec.size == 0) return static_cast<std::byte*>(data);
    return absl::FailedPreconditionError(
        "the CPU has no address for this memory; wrap it with a pointer or a map function");
  }

  absl::Status NotShareable() const {
    return absl::FailedPreconditionError(
        std::string(StorageKindName(kind())) +
        " memory is this process's alone; copy it to the daemon's with Client::Clone to share it");
  }

  const Layout layout_;
  const std::vector<ExternalMemory> buffers_;
  const bool writable_;
  internal::PerProcess<OpenMaps> open_;
};

absl::StatusOr<StorageRef> AllocateLocal(const Layout& layout) {
  constexpr uint64_t kCacheLine = 64;
  std::vector<ExternalMemory> buffers;
  for (const BufferSpec& spec : layout.buffers()) {
    // Unlike an aligned allocation and a memset, calloc leaves fresh pages untouched.
    const uint64_t alignment = std::max(spec.alignment, kCacheLine);
    size_t room = spec.size + alignment;
    void* data = room > spec.size ? std::calloc(room, 1) : nullptr;
    if (data == nullptr) {
      return Annotate(internal::kOutOfMemory, "cannot allocate " + FormatBytes(spec.size));
    }
    std::shared_ptr<void> holder(data, std::free);
    buffers.push_back({.data = std::align(alignment, spec.size, data, room),
                       .size = spec.size,
                       .holder = std::move(holder),
                       .kind = StorageKind::kLocal});
  }
  return StorageRef(new ProcessStorage(layout, std::move(buffers)));
}

absl::Status CheckExternal(const ExternalMemory& memory, StorageKind kind, const BufferSpec& spec) {
  if (memory.kind != kind || kind < StorageKind::kExternal || kind > StorageKind::kDeviceHandle) {
    return internal::Invalid(
        "kind must be kExternal, kGstSample or kDeviceHandle, and the same for each buffer");
  }
  if (kind == StorageKind::kExternal && memory.data == nullptr && !memory.map && spec.size != 0) {
    return internal::Invalid("data is null; give a pointer or a map function");
  }
  return CheckMemoryFits(memory.map ? nullptr : memory.data, memory.size, spec);
}

}  // namespace

absl::StatusOr<TensorSet> TensorSet::CreateLocal(LayoutSpec spec, Allocation allocation) {
  return internal::Guard([&]() -> absl::StatusOr<TensorSet> {
    TB_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(std::move(spec)));
    if (allocation == Allocation::kOnFirstUse) {
      return TensorSet(internal::MakeLazyStorage(layout, StorageKind::kLocal,
                                                 [layout] { return AllocateLocal(layout); }));
    }
    TB_ASSIGN_OR_RETURN(StorageRef storage, AllocateLocal(layout));
    return TensorSet(std::move(storage));
  });
}

absl::StatusOr<TensorSet> TensorSet::Wrap(LayoutSpec spec, std::vector<ExternalMemory> memory) {
  return internal::Guard([&]() -> absl::StatusOr<TensorSet> {
    if (spec.buffers.empty()) spec.buffers.resize(memory.size());
    if (memory.empty() || memory.size() != spec.buffers.size()) {
      return internal::Invalid("memory has %d entries for %d buffers; give one a buffer",
                               memory.size(), std::max<size_t>(spec.buffers.size(), 1));
    }
    for (size_t i = 0; i < memory.size(); ++i) {
      if (spec.buffers[i].size == 0) spec.buffers[i].size = memory[i].size;
      memory[i].read_only |= spec.buffers[i].read_only();
    }
    TB_ASSIGN_OR_RETURN(Layout layout, Layout::Create(std::move(spec)));
    for (size_t i = 0; i < memory.size(); ++i) {
      TB_RETURN_IF_ERROR(Annotate(CheckExternal(memory[i], memory[0].kind, layout.buffers()[i]),
                                  "memory[" + std::to_string(i) + "]"));
    }
    return TensorSet(StorageRef(new ProcessStorage(std::move(layout), std::move(memory))));
  });
}

absl::StatusOr<Tensor> Tensor::CreateLocal(TensorSpec spec, Allocation allocation) {
  return internal::Guard([&]() -> absl::StatusOr<Tensor> {
    TB_ASSIGN_OR_RETURN(const TensorSet set,
                        TensorSet::CreateLocal(LayoutOf(std::move(spec)), allocation));
    return set.tensor();
  });
}

absl::StatusOr<Tensor> Tensor::Wrap(TensorSpec spec, ExternalMemory memory) {
  return internal::Guard([&]() -> absl::StatusOr<Tensor> {
    TB_ASSIGN_OR_RETURN(const TensorSet set,
                        TensorSet::Wrap(LayoutOf(std::move(spec)), {std::move(memory)}));
    return set.tensor();
  });
}

}  // namespace tensorbroker
