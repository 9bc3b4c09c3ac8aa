// Layouts as bytes, to store or to send elsewhere.

#ifndef TENSORBROKER_SERIALIZE_H_
#define TENSORBROKER_SERIALIZE_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tensorbroker/export.h"
#include "tensorbroker/layout.h"

namespace tensorbroker {

// The message tensorbroker.v1.Layout, which every later release reads.
TENSORBROKER_EXPORT std::string SerializeLayout(const Layout& layout);

// Trusts nothing: DATA_LOSS if it is not that message, and else as Layout::Create.
TENSORBROKER_EXPORT absl::StatusOr<Layout> DeserializeLayout(std::string_view bytes);

}  // namespace tensorbroker

#endif  // TENSORBROKER_SERIALIZE_H_
