#ifndef TENSORBROKER_CLIENT_SRC_MEMORY_HOST_MAPPING_H_
#define TENSORBROKER_CLIENT_SRC_MEMORY_HOST_MAPPING_H_

#include <cstddef>
#include <memory>

#include "client/src/memory/memory.h"

namespace tensorbroker::internal {

// Maps a memfd or a dma-buf, until the last copy of the result has gone.
absl::StatusOr<std::shared_ptr<std::byte>> MapOnHost(const BufferGrant& grant, int fd);

// The size of such a mapping, and its alignment: a huge page is mapped as one only if it lies whole
// and aligned in the mapping.
size_t HostBytes(const BufferGrant& grant);
size_t HostAlignment(const BufferGrant& grant);

// Whether it is of a frame that is copied sooner than it is mapped copy-on-write.
bool IsSmallSlot(const BufferGrant& grant);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_MEMORY_HOST_MAPPING_H_
