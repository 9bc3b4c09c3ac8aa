#ifndef TENSORBROKER_VERSION_H_
#define TENSORBROKER_VERSION_H_

#include <string_view>

namespace tensorbroker {

// The release of the library that is loaded, such as "0.1.0".
std::string_view Version();

}  // namespace tensorbroker

#endif  // TENSORBROKER_VERSION_H_
