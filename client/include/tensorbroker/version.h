#ifndef TENSORBROKER_VERSION_H_
#define TENSORBROKER_VERSION_H_

#include <string_view>

#include "tensorbroker/export.h"

namespace tensorbroker {

// The release of the library that is loaded, such as "0.3.0".
TENSORBROKER_EXPORT std::string_view Version();

}  // namespace tensorbroker

#endif  // TENSORBROKER_VERSION_H_
