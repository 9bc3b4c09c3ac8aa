#include "tensorbroker/tensor_set.h"

#include <numeric>

#include "absl/strings/str_cat.h"
#include "client/src/guard.h"
#include "client/src/tensor/errors.h"
#include "client/src/tensor/storage.h"
#include "shm/format.h"
#include "shm/singleton.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker {
namespace {

// NOT_FOUND for `wanted`, with the first few of what `describe` finds in `entries`.
template <typename Entry, typename Describe>
absl::Status NotInSet(const std::string& wanted, absl::Span<const Entry> entries,
                      Describe describe) {
  constexpr size_t kListed = 16;
  std::string list;
  size_t count = 0;
  for (const Entry& entry : entries) {
    const std::string text = describe(entry);
    if (!text.empty() && ++count <= kListed) absl::StrAppend(&list, count > 1 ? ", " : "", text);
  }
  if (count > kListed) absl::StrAppend(&list, " and ", count - kListed, " more");
  return absl::NotFoundError(
      absl::StrCat("there is no ", wanted, "; the set has ", count == 0 ? "none" : list));
}

template <typename Entry>
std::string QuotedNameOf(const Entry& entry) {
  return entry.name.empty() ? "" : Quote(entry.name);
}

absl::Status NoSuchIndex(const char* what, size_t index, size_t count) {
  return absl::NotFoundError(
      Sprintf("there is no %s number %d; the set has %d", what, index, count));
}

absl::Status CheckBuffer(const TensorSet& set, size_t buffer) {
  if (!set) return internal::EmptyHandleError();
  const size_t count = set.layout().buffers().size();
  return buffer < count ? absl::OkStatus() : NoSuchIndex("buffer", buffer, count);
}

internal::Selection SelectAll(const TensorSet& set) {
  internal::Selection all = {set.layout(), std::vector<size_t>(set.layout().buffers().size()),
                             set.storage()->facts()};
  std::iota(all.buffers.begin(), all.buffers.end(), 0);
  return all;
}

}  // namespace

const Layout& TensorSet::layout() const {
  return storage_ ? storage_->layout() : Singleton<const Layout>();
}

absl::StatusOr<Tensor> TensorSet::tensor(size_t index) const {
  return internal::Guard([&]() -> absl::StatusOr<Tensor> {
    if (!storage_) return internal::EmptyHandleError();
    const absl::Span<const TensorSpec> tensors = layout().tensors();
    if (index >= tensors.size()) return NoSuchIndex("tensor", index, tensors.size());
    return Tensor(storage_, tensors[index]);
  });
}

absl::StatusOr<Tensor> TensorSet::tensor(std::string_view name) const {
  return internal::Guard([&]() -> absl::StatusOr<Tensor> {
    if (!storage_) return internal::EmptyHandleError();
    if (const std::optional<size_t> position = layout().Find(name)) return tensor(*position);
    return NotInSet("tensor named " + Quote(name), layout().tensors(), QuotedNameOf<TensorSpec>);
  });
}

absl::StatusOr<Tensor> TensorSet::output(int32_t slot) const {
  return internal::Guard([&]() -> absl::StatusOr<Tensor> {
    if (!storage_) return internal::EmptyHandleError();
    for (const TensorSpec& spec : layout().tensors()) {
      if (spec.output_slot == slot && slot != -1) return Tensor(storage_, spec);
    }
    return NotInSet(absl::StrCat("output slot ", slot), layout().tensors(), [](const auto& spec) {
      return spec.output_slot == -1 ? "" : absl::StrCat(spec.output_slot);
    });
  });
}

StorageKind TensorSet::kind() const { return storage_ ? storage_->kind() : StorageKind::kUnknown; }

std::string_view TensorSet::memory(size_t buffer) const {
  return buffer < layout().buffers().size() ? storage_->memory(buffer) : std::string_view();
}

bool TensorSet::writable() const { return storage_ && storage_->writable(); }

uint64_t TensorSet::generation() const { return storage_ ? storage_->generation() : 0; }

bool TensorSet::allocated() const { return storage_ && storage_->allocated(); }

absl::Status TensorSet::Allocate() const {
  return internal::Guard([&]() -> absl::Status {
    return storage_ ? storage_->EnsureAllocated() : internal::EmptyHandleError();
  });
}

absl::StatusOr<Mapping> TensorSet::MapBuffer(size_t buffer, MapMode mode) const {
  return internal::Guard(internal::BufferOf{storage_, buffer}, [&]() -> absl::StatusOr<Mapping> {
    TB_RETURN_IF_ERROR(CheckBuffer(*this, buffer));
    Mapping mapping;
    TB_RETURN_IF_ERROR(mapping.Open(storage_, buffer, 0, layout().buffers()[buffer].size, mode));
    return mapping;
  });
}

absl::StatusOr<absl::Span<std::byte>> TensorSet::Borrow(size_t buffer, MapMode mode) const {
  return internal::Guard(
      internal::BufferOf{storage_, buffer}, [&]() -> absl::StatusOr<absl::Span<std::byte>> {
        TB_RETURN_IF_ERROR(CheckBuffer(*this, buffer));
        if (mode != MapMode::kRead && !writable()) {
          return absl::PermissionDeniedError("the memory is read-only through this handle");
        }
        return storage_->Borrow(buffer);
      });
}

absl::StatusOr<Mapping> TensorSet::MapSegment(std::string_view name, MapMode mode) const {
  return internal::Guard(*this, [&]() -> absl::StatusOr<Mapping> {
    if (!storage_) return internal::EmptyHandleError();
    for (const SegmentSpec& segment : layout().segments()) {
      if (segment.name != name) continue;
      Mapping mapping;
      TB_RETURN_IF_ERROR(
          mapping.Open(storage_, segment.buffer, segment.offset, segment.size, mode));
      return mapping;
    }
    return NotInSet("segment named " + Quote(name), layout().segments(), QuotedNameOf<SegmentSpec>);
  });
}

absl::StatusOr<std::string> TensorSet::Share(Access access, absl::Duration lifetime) const {
  return internal::Guard(internal::HoldOf{storage_}, [&]() -> absl::StatusOr<std::string> {
    if (!storage_) return internal::EmptyHandleError();
    return storage_->Share(SelectAll(*this), access, lifetime);
  });
}

absl::StatusOr<uint64_t> TensorSet::Bind(std::string_view name,
                                         const Permissions& permissions) const {
  return internal::Guard(internal::HoldOf{storage_}, [&]() -> absl::StatusOr<uint64_t> {
    if (!storage_) return internal::EmptyHandleError();
    return storage_->Bind(SelectAll(*this), name, permissions);
  });
}

}  // namespace tensorbroker
