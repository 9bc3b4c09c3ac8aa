// Mappings for other libraries' arrays, which may be written whatever their flags say, and may last
// as long as they like.

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "client/src/fork.h"
#include "client/src/guard.h"
#include "client/src/memory/host_mapping.h"
#include "client/src/memory/private_view.h"
#include "client/src/stream/slot_storage.h"
#include "client/src/tensor/view_storage.h"
#include "shm/status_macros.h"
#include "tensorbroker/dlpack.h"
#include "tensorbroker/tensor.h"

namespace tensorbroker {
namespace {

// What such a mapping refers to, in place of a Storage.
struct ArrayOwner final : internal::StorageBase {
  void OnLastRef() noexcept override {
    if (loan != nullptr) --loan->arrays;
    delete this;
  }

  Mapping shared;
  internal::SlotStorage* loan = nullptr;
  std::shared_ptr<const void> own_bytes;
  std::optional<internal::ForkCopy> for_child;
};

// Whether a forked child gets no mapping of that buffer.
bool IsWithheldFromChild(const internal::Storage& storage, size_t buffer) {
  const internal::MappedBuffer* const whole = storage.mapped(buffer);
  return whole != nullptr ? whole->grant().options.dont_fork
                          : storage.Place(buffer).buffer != nullptr;
}

// Null unless it is a loan that has yet to be sent, or a view of one.
internal::SlotStorage* OpenLoanBehind(const internal::StorageRef& storage) {
  if (!storage->writable()) return nullptr;
  const auto* const view = internal::StorageAs<internal::ViewStorage>(storage);
  internal::Storage* const base = (view != nullptr ? view->buffers()[0].storage : storage).get();
  const bool loan = base->role() == internal::Storage::Role::kLoan ||
                    base->role() == internal::Storage::Role::kMessageLoan;
  return loan ? static_cast<internal::SlotStorage*>(base) : nullptr;
}

// With the alignment that the bytes have, up to a cache line's.
std::shared_ptr<std::byte> CopyOfBytes(absl::Span<const std::byte> bytes) {
  constexpr size_t kLine = 64;
  const std::shared_ptr<std::byte[]> room(new std::byte[bytes.size() + kLine]);
  const size_t lead =
      (reinterpret_cast<uintptr_t>(bytes.data()) - reinterpret_cast<uintptr_t>(room.get())) % kLine;
  std::ranges::copy(bytes, room.get() + lead);
  return {room, room.get() + lead};
}

}  // namespace

void ExpectCopyOnWrite() { internal::KeepSeeds(); }

absl::Status Mapping::KeepForArray() {
  return internal::Guard([&] {
    bool withheld = false;
    for (size_t buffer = 0; size() != 0 && buffer < storage_->layout().buffers().size(); ++buffer)
      withheld |= IsWithheldFromChild(*storage_.get(), buffer);
    if (!withheld) return absl::OkStatus();

    auto* const owner = new ArrayOwner;
    Mapping kept(internal::StorageRef(owner), bytes(), mode());
    internal::SlotStorage* const loan = OpenLoanBehind(storage_);
    if (const auto draft = loan != nullptr ? loan->DraftForArrays() : nullptr) {
      kept.access_.bytes = {draft->Locate(data()), size()};
      owner->own_bytes = draft;
    } else {
      owner->for_child.emplace(data(), size());
      owner->shared = std::move(*this);
      owner->loan = loan;
      if (loan != nullptr) ++loan->arrays;
    }
    *this = std::move(kept);
    return absl::OkStatus();
  });
}

absl::StatusOr<TensorMapping> Tensor::MapCopyOnWrite() const {
  return internal::Guard(*this, [&]() -> absl::StatusOr<TensorMapping> {
    TB_ASSIGN_OR_RETURN(TensorMapping mapping, Map(MapMode::kRead));
    const size_t size = mapping.size();
    auto* const owner = new ArrayOwner;
    internal::StorageRef owned(owner);
    std::shared_ptr<std::byte> start;
    if (const internal::MappedBuffer* const buffer = storage_->mapped(origin_->buffer);
        buffer != nullptr && size != 0 && !internal::IsSmallSlot(buffer->grant()))
      start = internal::MapPrivately(*buffer, offset_, size).value_or(nullptr);
    if (start == nullptr) {
      start = CopyOfBytes(mapping.bytes());
    } else {
      if (IsWithheldFromChild(*storage_.get(), origin_->buffer))
        owner->for_child.emplace(start.get(), size);
      owner->shared = std::move(mapping);
    }
    owner->own_bytes = start;
    TensorMapping result;
    static_cast<Mapping&>(result) =
        Mapping(std::move(owned), {start.get(), size}, MapMode::kReadWrite);
    result.geometry_ = geometry_;
    return result;
  });
}

}  // namespace tensorbroker
