// absl::StrFormat for the library's own code. StrFormat allocates its result in a destructor, so a
// full heap ends the process there, and the API's guard cannot give an error.

#ifndef TENSORBROKER_SHM_FORMAT_H_
#define TENSORBROKER_SHM_FORMAT_H_

#include <algorithm>
#include <string>

#include "absl/strings/str_format.h"

namespace tensorbroker {

template <typename... Args>
std::string Sprintf(const absl::FormatSpec<Args...>& format, const Args&... args) {
  char nothing = 0;
  std::string text(std::max(absl::SNPrintF(&nothing, 1, format, args...), 0), '\0');
  absl::SNPrintF(text.data(), text.size() + 1, format, args...);
  return text;
}

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHM_FORMAT_H_
