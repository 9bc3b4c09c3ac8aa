#include "daemon/services/request_parser.h"

#include "absl/strings/str_format.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"
#include "grpcpp/support/proto_buffer_reader.h"
#include "shm/status_macros.h"
#include "shm/text.h"
#include "tensorbroker/v1/broker.pb.h"

namespace tensorbroker::daemon {
namespace {

namespace pb = google::protobuf;
using Wire = pb::internal::WireFormatLite;

constexpr size_t kHarmlessBytes = 4096;
// More than the longest valid one has. It frees memory, so it must never be refused for lack of it.
constexpr size_t kHarmlessReleaseBytes = 256 << 10;
constexpr uint64_t kMaxParsedBytes = 128 << 20;  // 65,536 usual tensors have under half of this.
// While it is served, a layout is also decoded, encoded again and answered.
constexpr uint64_t kCopiesOfARequest = 4;

// About how much memory the fields of a message of `type` will take. No message contains itself.
uint64_t ParsedBytes(pb::io::CodedInputStream& input, const pb::Descriptor& type) {
  constexpr uint64_t kMessageBytes = 256;
  constexpr uint64_t kFieldBytes = 32;
  uint64_t bytes = 0;
  for (uint32_t tag = 0; (tag = input.ReadTag()) != 0;) {
    const pb::FieldDescriptor* const field = type.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
    if (field != nullptr && field->message_type() != nullptr &&
        Wire::GetTagWireType(tag) == Wire::WIRETYPE_LENGTH_DELIMITED) {
      const pb::io::CodedInputStream::Limit outer = input.ReadLengthAndPushLimit();
      bytes += kMessageBytes + ParsedBytes(input, *field->message_type());
      input.PopLimit(outer);
      continue;
    }
    const int start = input.CurrentPosition();
    if (!Wire::SkipField(&input, tag)) break;
    const bool text = field != nullptr && field->cpp_type() == pb::FieldDescriptor::CPPTYPE_STRING;
    bytes += kFieldBytes + (text ? 1 : sizeof(uint64_t)) * (input.CurrentPosition() - start);
  }
  return bytes;
}

absl::Status CheckSize(grpc::ByteBuffer& bytes, const pb::Descriptor& type, Headroom& headroom) {
  grpc::ProtoBufferReader reader(&bytes);
  pb::io::CodedInputStream input(&reader);
  const uint64_t parsed = ParsedBytes(input, type);
  if (parsed <= kMaxParsedBytes) return headroom.ClaimForDaemon(kCopiesOfARequest * parsed);
  return absl::InvalidArgumentError(
      absl::StrFormat("the request has so many entries that it would take %s; the limit is %s",
                      FormatBytes(parsed), FormatBytes(kMaxParsedBytes)));
}

}  // namespace

absl::Status ParseRequest(grpc::ByteBuffer& bytes, Headroom& headroom, pb::Message& request) {
  const bool releases = request.GetDescriptor() == v1::ReleaseRequest::descriptor();
  if (bytes.Length() > (releases ? kHarmlessReleaseBytes : kHarmlessBytes)) {
    TB_RETURN_IF_ERROR(CheckSize(bytes, *request.GetDescriptor(), headroom));
  }
  grpc::ProtoBufferReader reader(&bytes);
  if (!reader.status().ok() || !request.ParseFromZeroCopyStream(&reader)) {
    return absl::InvalidArgumentError("the request cannot be parsed");
  }
  request.DiscardUnknownFields();
  return absl::OkStatus();
}

}  // namespace tensorbroker::daemon
