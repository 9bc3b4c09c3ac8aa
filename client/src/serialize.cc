#include "tensorbroker/serialize.h"

#include "proto/layout_codec.h"
#include "shm/out_of_memory.h"

namespace tensorbroker {

std::string SerializeLayout(const Layout& layout) { return ToProto(layout).SerializeAsString(); }

absl::StatusOr<Layout> DeserializeLayout(std::string_view bytes) try {
  return ParseLayout(std::string(bytes));
}
TB_CATCH_OUT_OF_MEMORY

}  // namespace tensorbroker
