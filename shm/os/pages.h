// Ranges of address space, and the ways to move one mapping into the place of another.

#ifndef TENSORBROKER_SHM_OS_PAGES_H_
#define TENSORBROKER_SHM_OS_PAGES_H_

#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace tensorbroker {

// Owns a mapping of whole pages.
class Pages {
 public:
  Pages() = default;
  Pages(Pages&& other) noexcept : data_(std::exchange(other.data_, nullptr)), size_(other.size_) {}
  Pages& operator=(Pages other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Pages();

  // Address space for another mapping to replace. `alignment` is a power of two, or 0.
  static absl::StatusOr<Pages> Reserve(size_t size, size_t alignment);

  // Zeroed memory.
  static absl::StatusOr<Pages> Allocate(size_t size);

  // A "seed" is a private mapping of a file's first page, which cannot be read. A private mapping
  // of the whole file can be grown from it, with no descriptor.
  static absl::StatusOr<Pages> SeedOf(int fd, bool dont_fork);
  // Another seed of the same file. It fails before Linux 5.13.
  absl::StatusOr<Pages> DuplicateSeed() const;
  // Makes it a copy-on-write mapping of `size` bytes, which replaces what is at `place`.
  absl::Status GrowSeedAt(std::byte* place, size_t size) &&;

  // Maps the shared mapping at `start` here too, in place of a reservation. If it can, it brings
  // the page tables along, so that moving it back costs no faults.
  absl::Status Duplicate(std::byte* start);

  // Replaces what is at `place`, in one step. This is then empty.
  absl::Status MoveTo(std::byte* place);

  // Leaves the range to another owner.
  void Abandon() { data_ = nullptr; }

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  Pages(void* data, size_t size) : data_(static_cast<std::byte*>(data)), size_(size) {}

  // From the result of mmap or mremap.
  static absl::StatusOr<Pages> Own(void* mapped, size_t size);

  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

// Whether vm.max_map_count is reached.
bool MappingsAreUsedUp();

// For the errno of a call that maps `size` bytes.
absl::Status MappingError(uint64_t size, int number);

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHM_OS_PAGES_H_
