// Copy-on-write mappings of the daemon's buffers.

#ifndef TENSORBROKER_CLIENT_SRC_MEMORY_PRIVATE_VIEW_H_
#define TENSORBROKER_CLIENT_SRC_MEMORY_PRIVATE_VIEW_H_

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "client/src/memory/mapped_buffer.h"

namespace tensorbroker::internal {

// The first of `size` bytes at `offset`, which show the buffer until they are written. Nobody else
// sees those writes, not even the holder of another result. The caller keeps the buffer held.
absl::StatusOr<std::shared_ptr<std::byte>> MapPrivately(const MappedBuffer& buffer, uint64_t offset,
                                                        uint64_t size);

// See ExpectCopyOnWrite.
void KeepSeeds();

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_MEMORY_PRIVATE_VIEW_H_
