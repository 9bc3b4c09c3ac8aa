#ifndef TENSORBROKER_CLIENT_SRC_MEMORY_HOST_MAPPING_H_
#define TENSORBROKER_CLIENT_SRC_MEMORY_HOST_MAPPING_H_

#include <cstddef>
#include <memory>

#include "client/src/memory/memory.h"

namespace tensorbroker::internal {

// Maps a memfd or a dma-buf, until the last copy of the result has gone.
absl::StatusOr<std::shared_ptr<std::byte>> MapOnHost(const BufferGrant& grant, int fd);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_MEMORY_HOST_MAPPING_H_
