// Users' text and sizes as they appear in errors, logs and tables.

#ifndef TENSORBROKER_SHM_TEXT_H_
#define TENSORBROKER_SHM_TEXT_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace tensorbroker {

bool IsUtf8(std::string_view text);

// `text` with an escape for whatever could break a line, reorder it or drive a terminal: control
// characters, Unicode's line separators and bidirectional controls, spaces of no width, and bytes
// that are not UTF-8. It is for text that may have quoted parts already. Valid JSON on one line
// keeps its meaning.
std::string Printable(std::string_view text);

// As Printable, and with quotes and backslashes escaped too, so that no two texts look the same.
std::string Escape(std::string_view text);

// Escaped, in double quotes, and cut short if it is very long.
std::string Quote(std::string_view text);

// Whether `text` is UTF-8 with no control character. This is the rule for what is stored, and
// such text must still be escaped where it is shown.
bool IsPlainText(std::string_view text);

// "512 B", "3.0 MiB".
std::string FormatBytes(uint64_t bytes);

// `status` with "`context`: " before its message. OK stays OK.
absl::Status Annotate(const absl::Status& status, std::string_view context);

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHM_TEXT_H_
