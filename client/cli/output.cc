#include "client/cli/output.h"

#include <algorithm>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "google/protobuf/util/json_util.h"
#include "google/protobuf/wrappers.pb.h"
#include "proto/layout_codec.h"
#include "shm/text.h"
#include "tensorbroker/v1/common.pb.h"

namespace tensorbroker::cli {
namespace {

size_t CodePoints(const std::string& text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
}

std::string JsonFieldsOf(const TensorSet& set) {
  return absl::StrFormat(R"("bytes":"%d","memory":%s,"layout":%s)", set.layout().total_bytes(),
                         JsonString(std::string(set.memory())), ToJson(ToProto(set.layout())));
}

}  // namespace

std::string FormatTable(Table table) {
  std::vector<size_t> widths;
  for (auto& row : table) {
    for (std::string& cell : row) cell = Printable(cell);
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], CodePoints(row[i]));
  }
  std::string text;
  for (const auto& row : table) {
    if (&row != &table.front()) text += '\n';
    for (size_t i = 0; i < row.size(); ++i) {
      text.append(row[i]).append(widths[i] - CodePoints(row[i]) + 2, ' ');
    }
    absl::StripTrailingAsciiWhitespace(&text);
  }
  return text;
}

std::string ProcessText(const v1::Process& process) {
  return absl::StrCat(Escape(process.name()), "[", process.pid(), "]");
}

std::string EnumText(const std::string& name) {
  return absl::AsciiStrToLower(absl::StrReplaceAll(name, {{"DELIVERY_", ""}, {"_", " "}}));
}

std::string ToJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
#if GOOGLE_PROTOBUF_VERSION < 5026000
  options.always_print_primitive_fields = true;
#else
  options.always_print_fields_with_no_presence = true;
#endif
  options.preserve_proto_field_names = true;
  std::string json;
  // Only an unknown type inside an Any can fail, and no message of ours has one.
  static_cast<void>(google::protobuf::util::MessageToJsonString(message, &json, options));
  return Printable(json);  // Protobuf leaves some of the bidirectional controls as they are.
}

std::string JsonString(const std::string& text) {
  google::protobuf::StringValue value;
  value.set_value(text);
  return ToJson(value);
}

std::string BindingJson(const std::string& name, uint64_t generation, const TensorSet& set) {
  return absl::StrFormat(R"({"name":%s,"generation":"%d",%s})", JsonString(name), generation,
                         JsonFieldsOf(set));
}

std::string FrameJson(const std::string& stream, uint64_t sequence, const TensorSet& set) {
  return absl::StrFormat(R"({"stream":%s,"sequence":"%d",%s})", JsonString(stream), sequence,
                         JsonFieldsOf(set));
}

std::string ReplyJson(const std::string& service, const Frame& reply, double round_trip_us) {
  return absl::StrFormat(R"({"service":%s,"round_trip_us":%.1f,"user_data":"%s",%s})",
                         JsonString(service), round_trip_us,
                         absl::Base64Escape(std::string(reply.user_data())), JsonFieldsOf(reply));
}

void PrintBinding(const std::string& name, uint64_t generation, const TensorSet& set, bool json) {
  PrintLine(json ? BindingJson(name, generation, set)
                 : absl::StrFormat("%s: %s, %s, generation %d", Escape(name),
                                   set.layout().ToString(), FormatBytes(set.layout().total_bytes()),
                                   generation));
}

void PrintLine(std::string_view line) { std::cout << line << '\n' << std::flush; }

void Notice(std::string_view text) { std::cerr << "tbctl: " + Printable(text) + '\n'; }

}  // namespace tensorbroker::cli
