#include "daemon/config/config_text.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "google/protobuf/io/tokenizer.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

namespace pb = google::protobuf;

// Keeps the parser's first complaint.
class FirstError final : public pb::io::ErrorCollector {
 public:
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordError(int line, int /*column*/, absl::string_view message) override {
#else
  void AddError(int line, int /*column*/, const std::string& message) override {
#endif
    if (text.empty()) text = absl::StrFormat("%d: %s", line + 1, message);
  }
  std::string text;
};

absl::Status ErrorOnLine(std::string_view before, const std::string& problem) {
  return absl::InvalidArgumentError(
      absl::StrFormat("%d: %s", std::ranges::count(before, '\n') + 1, problem));
}

bool IsInWord(char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.'; }

// The length of what `text` starts with: a comment, a string, a word or number, a run of characters
// that are not ASCII, or else one character.
size_t TokenLength(std::string_view text) {
  const char first = text.front();
  if (first == '#') return std::min(text.find('\n'), text.size());
  if (first == '"' || first == '\'') {
    size_t end = 1;
    while (end < text.size() && text[end] != first && text[end] != '\n') {
      end += text[end] == '\\' ? 2 : 1;
    }
    return std::min(end + 1, text.size());
  }
  const auto belongs = [first](char c) {
    return absl::ascii_isascii(first) ? IsInWord(first) && IsInWord(c) : !absl::ascii_isascii(c);
  };
  return std::find_if_not(text.begin() + 1, text.end(), belongs) - text.begin();
}

// Mends what can mean only one thing, and refuses what the parser would misread or not explain.
absl::StatusOr<std::string> Tidied(std::string_view text) {
  std::string tidy;
  bool in_access_rule = false;
  bool after_string = false;
  for (size_t length = 0; !text.empty(); text.remove_prefix(length)) {
    length = TokenLength(text);
    std::string token(text.substr(0, length));
    if (const std::string lower = absl::AsciiStrToLower(token);
        lower == "true" || lower == "false") {
      token = lower;
    } else if (token.size() > 1 && token[0] == '0' && absl::ascii_isdigit(token[1])) {
      // The format reads 0512 as 330, which nobody who writes it means.
      return ErrorOnLine(tidy, token + " would be read as octal; leave out the leading 0");
    } else if (!absl::ascii_isascii(token[0])) {
      token = WithPlainSpaces(token);
      if (token.find_first_not_of(' ') != std::string::npos) {
        return ErrorOnLine(tidy, Quote(token) +
                                     " is outside a string; use only plain quotes (\"), "
                                     "spaces and ASCII there");
      }
    }
    // The format joins ["2001" "2002"] into one user, and the rule would then protect nothing.
    const bool is_string = token[0] == '"' || token[0] == '\'';
    if (is_string && after_string && in_access_rule) {
      return ErrorOnLine(tidy, token +
                                   " follows another string; a list has commas, as in "
                                   "[\"a\", \"b\"], and a rule has one prefix");
    }
    if (token[0] != '#' && !absl::ascii_isspace(token[0])) after_string = is_string;
    if (IsInWord(token[0])) {
      in_access_rule = token == "prefix" || token == "writers" || token == "readers";
    }
    tidy += token;
  }
  return tidy;
}

}  // namespace

std::string WithPlainSpaces(const std::string& text) {
  return absl::StrReplaceAll(text, {{"\u00A0", " "},
                                    {"\u2007", " "},
                                    {"\u2009", " "},
                                    {"\u200B", " "},
                                    {"\u202F", " "},
                                    {"\u3000", " "},
                                    {"\uFEFF", " "}});
}

absl::Status ParseConfigText(std::string_view text, v1::Config& config, FieldLocations& locations) {
  if (text.find('\0') != std::string_view::npos) {
    return absl::InvalidArgumentError("1: this is UTF-16 or not text; save it as UTF-8");
  }
  // The parser ends a comment only at LF, so a file with bare CRs would be all comment.
  TB_ASSIGN_OR_RETURN(
      const std::string tidy,
      Tidied(absl::StrReplaceAll(std::string(text), {{"\r\n", "\n"}, {"\r", "\n"}})));
  FirstError error;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.WriteLocationsTo(&locations);
  return parser.ParseFromString(tidy, &config) ? absl::OkStatus()
                                               : absl::InvalidArgumentError(error.text);
}

}  // namespace tensorbroker::daemon
