#include "shm/text.h"

#include <array>
#include <bit>
#include <boost/locale/utf.hpp>
#include <cmath>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "shm/format.h"

namespace tensorbroker {
namespace {

namespace utf = boost::locale::utf;

bool IsControl(utf::code_point point) { return point < 0x20 || (point >= 0x7f && point < 0xa0); }

// The joiners U+200C and U+200D are not among these, since Persian and emoji need them.
bool IsHiddenFormatting(utf::code_point point) {
  return point == 0x061c || point == 0x200b || point == 0x200e || point == 0x200f ||
         (point >= 0x2028 && point <= 0x202e) || (point >= 0x2060 && point <= 0x206f) ||
         point == 0xfeff;
}

bool IsUtf8Text(std::string_view text, bool allow_controls) {
  for (auto next = text.begin(); next != text.end();) {
    const utf::code_point point = utf::utf_traits<char>::decode(next, text.end());
    if ((IsControl(point) && !allow_controls) || !utf::is_valid_codepoint(point)) return false;
  }
  return true;
}

}  // namespace

bool IsUtf8(std::string_view text) { return IsUtf8Text(text, /*allow_controls=*/true); }

bool IsPlainText(std::string_view text) { return IsUtf8Text(text, /*allow_controls=*/false); }

std::string Printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    auto next = text.begin();
    const utf::code_point point = utf::utf_traits<char>::decode(next, text.end());
    size_t used = next - text.begin();
    if (point < 0x20 || !utf::is_valid_codepoint(point)) {
      used = 1;
      shown += absl::CHexEscape(std::string(1, text.front()));
    } else if (IsControl(point) || IsHiddenFormatting(point)) {
      shown += Sprintf("\\u%04x", point);
    } else {
      shown += text.substr(0, used);
    }
    text.remove_prefix(used);
  }
  return shown;
}

std::string Escape(std::string_view text) {
  const absl::string_view bytes(text.data(), text.size());
  return IsPlainText(text) ? Printable(absl::Utf8SafeCHexEscape(bytes)) : absl::CHexEscape(bytes);
}

std::string Quote(std::string_view text) {
  constexpr size_t kLongest = 512;
  return absl::StrCat("\"", Escape(text.substr(0, kLongest)),
                      text.size() > kLongest ? "\"..." : "\"");
}

std::string FormatBytes(uint64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  const int power = (static_cast<int>(std::bit_width(bytes)) - 1) / 10;
  return Sprintf("%.1f %s", std::ldexp(static_cast<double>(bytes), -10 * power), kUnits[power - 1]);
}

absl::Status Annotate(const absl::Status& status, std::string_view context) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(std::string(context), ": ", status.message())};
}

}  // namespace tensorbroker
