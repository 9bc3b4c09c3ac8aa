// Users' text and sizes as they appear in errors, logs and tables.

#ifndef TENSORBROKER_SHM_TEXT_H_
#define TENSORBROKER_SHM_TEXT_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace tensorbroker {

bool IsUtf8(std::string_view text);

// `text` with control characters, quotes and backslashes escaped, so that it cannot break a line
// or drive a terminal. Bytes that are not UTF-8 are escaped too.
std::string Escape(std::string_view text);

// Escaped, in double quotes, and cut short if it is very long.
std::string Quote(std::string_view text);

// Whether `text` is UTF-8 with no control character.
bool IsPlainText(std::string_view text);

// "512 B", "3.0 MiB".
std::string FormatBytes(uint64_t bytes);

// `status` with "`context`: " before its message. OK stays OK.
absl::Status Annotate(const absl::Status& status, std::string_view context);

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHM_TEXT_H_
