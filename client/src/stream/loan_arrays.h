// Keeps a published frame safe from the arrays that were made of its loan.
//
// A language with a collector cannot say when an array ends, so one may be written after its loan
// has been published. If a slot has pages of its own, a copy-on-write mapping then takes their
// place. Small slots share their pages, so their arrays are of a draft, which is copied to the slot
// as it is published.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_LOAN_ARRAYS_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_LOAN_ARRAYS_H_

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "client/src/stream/block.h"
#include "shm/os/pages.h"

namespace tensorbroker::internal {

// A small loan's buffers, in this process's own memory.
class Draft {
 public:
  // It starts with what the slot has.
  Draft(const Block& block, uint32_t slot, const Layout& layout);

  std::byte* buffer(size_t index) const { return buffers_[index].own; }

  // Where it has a byte that is in it or in the slot.
  std::byte* Locate(std::byte* address) const;

  void CopyToSlot() const;

 private:
  struct Buffer {
    std::byte* own;
    std::byte* in_slot;
    size_t size;
  };

  std::unique_ptr<std::byte[]> bytes_;
  absl::InlinedVector<Buffer, 2> buffers_;
};

// The copy-on-write mappings that are in the place of a block's own.
class StandIns {
 public:
  // After an error, the block is as it was.
  absl::Status Replace(const Block& block);

  // False if the block's own could not be put back. It must then never be lent again.
  bool Restore();

 private:
  absl::Status Replace(const MappedBuffer& buffer);

  std::vector<std::pair<std::byte*, Pages>> set_aside_;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_LOAN_ARRAYS_H_
