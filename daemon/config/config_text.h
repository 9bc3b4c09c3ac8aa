// From a config file as someone saved it, to its message and the line of each field.

#ifndef TENSORBROKER_DAEMON_CONFIG_CONFIG_TEXT_H_
#define TENSORBROKER_DAEMON_CONFIG_CONFIG_TEXT_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "google/protobuf/text_format.h"
#include "tensorbroker/v1/config.pb.h"

namespace tensorbroker::daemon {

using FieldLocations = google::protobuf::TextFormat::ParseInfoTree;

// An error starts with "LINE:".
absl::Status ParseConfigText(std::string_view text, v1::Config& config, FieldLocations& locations);

// Some characters look like a space or like nothing, and come with text from a web page or an
// editor.
std::string WithPlainSpaces(const std::string& text);

// A message of the config, and where its fields are in the file.
template <typename Message>
struct Located {
  absl::Status Error(const char* field, std::string_view problem) const {
    const int line = Has(field) ? LineOf(field) : own_line;
    return absl::InvalidArgumentError(
        absl::StrFormat("%d: %s %s", line + 1, field, std::string(problem)));
  }

  // Unlike the message, this tells an empty list from none.
  bool Has(const char* field) const { return LineOf(field) >= 0; }

  int LineOf(const char* field) const {
    return tree->GetLocation(Field(field), Field(field)->is_repeated() ? 0 : -1).line;
  }

  // `index` is -1 for a field that is not repeated.
  template <typename Child>
  Located<Child> Enter(const Child& child, const char* field, int index = -1) const {
    static const FieldLocations kAbsent;
    const auto* nested = tree->GetTreeForNested(Field(field), index);
    return {child, nested == nullptr ? &kAbsent : nested,
            tree->GetLocation(Field(field), index).line};
  }

  static const google::protobuf::FieldDescriptor* Field(const char* name) {
    return Message::descriptor()->FindFieldByName(name);
  }

  const Message& message;
  const FieldLocations* tree;
  int own_line = 0;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_CONFIG_CONFIG_TEXT_H_
