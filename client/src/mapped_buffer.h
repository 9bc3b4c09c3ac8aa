// The daemon's buffers, mapped into this process.

#ifndef TENSORBROKER_CLIENT_SRC_MAPPED_BUFFER_H_
#define TENSORBROKER_CLIENT_SRC_MAPPED_BUFFER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "client/src/session/session.h"
#include "shm/os/region.h"
#include "tensorbroker/layout.h"

namespace tensorbroker::internal {

// It keeps no descriptor, so RLIMIT_NOFILE does not limit how many a process can have.
struct MappedBuffer {
  Region region;
  uint64_t size;
  std::string memory;
};

// Fetches and maps `buffers`, which are those of `layout`, once or several times over.
absl::StatusOr<std::vector<MappedBuffer>> MapBuffers(
    const Hold& hold, const google::protobuf::RepeatedPtrField<v1::Buffer>& buffers,
    const Layout& layout, RegionOptions options);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_MAPPED_BUFFER_H_
