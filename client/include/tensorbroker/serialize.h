// Layouts as bytes, to store or to send elsewhere.

#ifndef TENSORBROKER_SERIALIZE_H_
#define TENSORBROKER_SERIALIZE_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tensorbroker/export.h"
#include "tensorbroker/layout.h"

namespace tensorbroker {

// Encodes `layout` as the Protobuf message tensorbroker.v1.Layout, which every later release reads.
TENSORBROKER_EXPORT std::string SerializeLayout(const Layout& layout);

// Decodes that message, and is safe on untrusted bytes. DATA_LOSS if they do not parse; other
// errors are those of Layout::Create. Release 0.2.0 wrote some layouts that contradict themselves,
// as with overlapping planes. They open with every byte in its place, and those tensors as views.
TENSORBROKER_EXPORT absl::StatusOr<Layout> DeserializeLayout(std::string_view bytes);

}  // namespace tensorbroker

#endif  // TENSORBROKER_SERIALIZE_H_
