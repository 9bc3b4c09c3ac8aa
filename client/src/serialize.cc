#include "tensorbroker/serialize.h"

#include "client/src/guard.h"
#include "proto/layout_codec.h"

namespace tensorbroker {

std::string SerializeLayout(const Layout& layout) { return ToProto(layout).SerializeAsString(); }

absl::StatusOr<Layout> DeserializeLayout(std::string_view bytes) {
  return internal::Guard([&] { return ParseLayout(std::string(bytes)); });
}

}  // namespace tensorbroker
