#include "client/src/mapped_buffer.h"

#include <utility>

#include "shm/os/unix_socket.h"

namespace tensorbroker::internal {

absl::StatusOr<std::vector<MappedBuffer>> MapBuffers(
    const Hold& hold, const google::protobuf::RepeatedPtrField<v1::Buffer>& buffers,
    const Layout& layout, RegionOptions options) {
  const absl::Span<const BufferSpec> specs = layout.buffers();
  std::vector<uint64_t> ids;
  for (const v1::Buffer& buffer : buffers) {
    if (specs.empty() || specs[ids.size() % specs.size()].size > buffer.size()) {
      return absl::DataLossError("tensorbrokerd's buffers do not match their layout");
    }
    ids.push_back(buffer.id());
  }
  std::vector<MappedBuffer> mapped;
  while (mapped.size() < ids.size()) {
    const auto batch = absl::MakeConstSpan(ids).subspan(mapped.size(), kMaxPacketFds);
    TB_ASSIGN_OR_RETURN(const std::vector<UniqueFd> fds, hold.session().Fetch(hold.id(), batch));
    for (const UniqueFd& fd : fds) {
      const v1::Buffer& buffer = buffers[static_cast<int>(mapped.size())];
      options.alignment = specs[mapped.size() % specs.size()].alignment;
      TB_ASSIGN_OR_RETURN(Region region,
                          Region::Map(fd.get(), RoundToPages(buffer.size()), options));
      mapped.push_back({std::move(region), buffer.size(), buffer.memory()});
    }
  }
  return mapped;
}

}  // namespace tensorbroker::internal
