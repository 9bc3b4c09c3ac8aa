#include "tensorbroker/version.h"

namespace tensorbroker {

std::string_view Version() { return TENSORBROKER_VERSION; }

}  // namespace tensorbroker
