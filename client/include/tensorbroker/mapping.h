// Scoped CPU access to a tensor's memory.

#ifndef TENSORBROKER_MAPPING_H_
#define TENSORBROKER_MAPPING_H_

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tensorbroker/dtype.h"
#include "tensorbroker/export.h"
#include "tensorbroker/internal/geometry.h"
#include "tensorbroker/internal/storage_ref.h"

namespace tensorbroker {

// kWrite promises not to read. Bytes that are not written keep their values.
enum class MapMode { kRead, kWrite, kReadWrite };

// CPU access to a range of bytes, which ends when the Mapping is destroyed. It keeps the memory
// alive, even after the tensor and the Client have gone. Any number may be open at once. Threads
// may share its const calls; ordering their accesses to the bytes is up to them.
class TENSORBROKER_EXPORT Mapping {
 public:
  Mapping() = default;
  Mapping(Mapping&& other) noexcept
      : storage_(std::move(other.storage_)), access_(std::exchange(other.access_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept {
    if (this == &other) return *this;
    Unmap().IgnoreError();
    storage_ = std::move(other.storage_);
    access_ = std::exchange(other.access_, {});
    return *this;
  }
  ~Mapping() {
    if (storage_ && access_.buffer != kPlain) Unmap().IgnoreError();
  }

  // Empty once unmapped. Do not write through a kRead mapping: it may fault.
  absl::Span<std::byte> bytes() const { return access_.bytes; }
  std::byte* data() const { return access_.bytes.data(); }
  size_t size() const { return access_.bytes.size(); }

  MapMode mode() const { return access_.mode; }
  explicit operator bool() const { return static_cast<bool>(storage_); }

  // Ends the access as the destructor does, but reports a failure, such as of a cache sync.
  absl::Status Unmap();

  // Not API; for languages whose arrays outlive their use. The bytes may move. They then stay right
  // in a forked child, and a write after their loan has been sent reaches nobody else. No other
  // thread may be using that loan.
  absl::Status KeepForArray();

 private:
  friend class Tensor;
  friend class TensorSet;

  // Stands in for a buffer's index when unmapping has nothing to do, such as a cache sync.
  static constexpr size_t kPlain = SIZE_MAX;

  struct OpenAccess {
    absl::Span<std::byte> bytes = {};
    std::byte* buffer_start = nullptr;
    size_t buffer = 0;
    MapMode mode = MapMode::kRead;
  };

  // Maps bytes that need no call to begin or to end an access.
  Mapping(internal::StorageRef storage, absl::Span<std::byte> bytes, MapMode mode)
      : storage_(std::move(storage)), access_{bytes, nullptr, kPlain, mode} {}
  // Opens an empty mapping on any range of a buffer.
  TENSORBROKER_NO_EXPORT absl::Status Open(const internal::StorageRef& storage, size_t buffer,
                                           uint64_t offset, uint64_t size, MapMode mode);

  internal::StorageRef storage_;
  OpenAccess access_;
};

// A mapping of one tensor, view or patch, whose bytes start at its first element. Its checked calls
// refuse a tiled tensor, a wrong type, a misaligned address, and a T that is not const in a kRead
// mapping. The pointers that they give last as long as the mapping.
class TENSORBROKER_EXPORT TensorMapping : public Mapping {
 public:
  TensorMapping() = default;

  DType dtype() const { return geometry_.dtype; }
  absl::Span<const int64_t> shape() const { return geometry_.shape(); }
  absl::Span<const int64_t> strides() const { return geometry_.strides(); }

  using Mapping::data;

  // The first element. The others are `strides()` bytes apart.
  template <typename T>
  absl::StatusOr<T*> data() const {  // NOLINT(bugprone-derived-method-shadowing-base-method)
    return Typed<T>(nullptr);
  }

  // The same, for a dtype that C++ has no type for.
  absl::StatusOr<void*> data(DType dtype) const;

  // All the elements of a contiguous tensor.
  template <typename T>
  absl::StatusOr<absl::Span<T>> elements() const {
    const absl::StatusOr<T*> first = data<T>();
    if (!first.ok()) return first.status();
    const absl::StatusOr<size_t> count = ContiguousCount();
    if (!count.ok()) return count.status();
    return absl::Span<T>(*first, *count);
  }

  // The element at `index`, which is checked too.
  template <typename T>
  absl::StatusOr<T*> At(absl::Span<const int64_t> index) const {
    return Typed<T>(&index);
  }

  // The byte that the element starts in, whatever its type.
  absl::StatusOr<std::byte*> At(absl::Span<const int64_t> index) const;

 private:
  friend class Tensor;

  template <typename T>
  absl::StatusOr<T*> Typed(const absl::Span<const int64_t>* index) const {
    static_assert(DTypeOf<T>() != DType::kUnknown, "T has no dtype; use data(DType)");
    absl::Status typed = CheckType(DTypeOf<T>(), alignof(T), !std::is_const_v<T>);
    if (!typed.ok()) return typed;
    const absl::StatusOr<std::byte*> address = index != nullptr ? At(*index) : data();
    if (!address.ok()) return address.status();
    return reinterpret_cast<T*>(*address);
  }

  absl::Status CheckType(DType dtype, size_t alignment, bool writes) const;
  absl::StatusOr<size_t> ContiguousCount() const;

  internal::Geometry geometry_;
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_MAPPING_H_
