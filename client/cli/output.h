// Tables, JSON and notices.

#ifndef TENSORBROKER_CLIENT_CLI_OUTPUT_H_
#define TENSORBROKER_CLIENT_CLI_OUTPUT_H_

#include <string>
#include <string_view>
#include <vector>

#include "tensorbroker/frame.h"
#include "tensorbroker/tensor_set.h"

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace tensorbroker::v1 {
class Process;
}  // namespace tensorbroker::v1

namespace tensorbroker::cli {

// The first row is the heading. The cells are made Printable.
using Table = std::vector<std::vector<std::string>>;
std::string FormatTable(Table table);

// As "python3[42]".
std::string ProcessText(const v1::Process& process);

// "no publisher" for NO_PUBLISHER, and "queue" for DELIVERY_QUEUE.
std::string EnumText(const std::string& name);

// Protobuf JSON on one line, with the proto's own field names and with zeros.
std::string ToJson(const google::protobuf::Message& message);

// A JSON string, with its quotes.
std::string JsonString(const std::string& text);

// A JSON object that says what `name` is bound to.
std::string BindingJson(const std::string& name, uint64_t generation, const TensorSet& set);

// The same for a frame of a stream.
std::string FrameJson(const std::string& stream, uint64_t sequence, const TensorSet& set);

// The same for a service's reply. Its user data is in Base64, as Protobuf gives bytes.
std::string ReplyJson(const std::string& service, const Frame& reply, double round_trip_us);

// Says, as a line or as JSON, that `name` has been bound to `set`.
void PrintBinding(const std::string& name, uint64_t generation, const TensorSet& set, bool json);

// A line on standard output, at once: a script may be waiting for it.
void PrintLine(std::string_view line);

// A line on standard error.
void Notice(std::string_view text);

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_OUTPUT_H_
