#include "tensorbroker/version.h"

namespace tensorbroker {

std::string_view Version() { return TENSORBROKER_VERSION; }

void RequireTheLibrarysAbseil(const absl::Status*) {}

}  // namespace tensorbroker
