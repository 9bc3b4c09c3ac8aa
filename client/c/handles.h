// What the C API's opaque types are. None of this is ABI.

#ifndef TENSORBROKER_CLIENT_C_HANDLES_H_
#define TENSORBROKER_CLIENT_C_HANDLES_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorbroker/c.h"
#include "tensorbroker/client.h"

// A handle is the result of the C++ call that made it, built in place by GiveHandle. One that the
// caller has is always OK.

struct tb_client {
  absl::StatusOr<tensorbroker::Client> value;
};

struct tb_tensor {
  absl::StatusOr<tensorbroker::Tensor> value;
};

// A tb_tensorset either owns its set, or is a member of a tb_loan or tb_frame and borrows that
// one's. It borrows because a second reference would stop a loan's layout from changing, and would
// cost two atomic operations for each frame.
struct tb_tensorset {
  absl::StatusOr<tensorbroker::TensorSet> value;
  const tensorbroker::TensorSet* borrowed = nullptr;

  const tensorbroker::TensorSet& get() const { return borrowed != nullptr ? *borrowed : *value; }
};

struct tb_mapping {
  absl::StatusOr<tensorbroker::Mapping> value;
};

struct tb_export {
  absl::StatusOr<tensorbroker::ExportedTensor> value;
};

struct tb_list {
  absl::StatusOr<std::vector<tensorbroker::ListEntry>> value;
};

struct tb_publisher {
  absl::StatusOr<tensorbroker::Publisher> value;
};

struct tb_subscriber {
  absl::StatusOr<tensorbroker::Subscriber> value;
};

struct tb_prefix_subscriber {
  absl::StatusOr<tensorbroker::PrefixSubscriber> value;
};

struct tb_event {
  absl::StatusOr<tensorbroker::StreamEvent> value;
};

struct tb_time_join {
  absl::StatusOr<tensorbroker::TimeJoin> value;
  size_t inputs = 0;
};

struct tb_server {
  absl::StatusOr<tensorbroker::Server> value;
};

struct tb_request {
  absl::StatusOr<tensorbroker::Request> value;
};

struct tb_caller {
  absl::StatusOr<tensorbroker::Caller> value;
};

struct tb_pending_reply {
  absl::StatusOr<tensorbroker::PendingReply> value;
};

struct tb_loan {
  absl::StatusOr<tensorbroker::Loan> value;
  tb_tensorset set = {tensorbroker::TensorSet(), value.ok() ? &*value : nullptr};
};

struct tb_frame {
  absl::StatusOr<tensorbroker::Frame> value;
  tb_tensorset set = {tensorbroker::TensorSet(), value.ok() ? &*value : nullptr};
};

// Layouts and options wrap the C++ library's own types, so the defaults are written once. A
// LayoutSpec is not validated, so a call that needs a Layout makes one with Layout::Create.

struct tb_layout {
  tensorbroker::LayoutSpec value;
};

struct tb_stream_description {
  absl::StatusOr<tensorbroker::StreamDescription> value;
  tb_layout layout = {value.ok() ? value->layout.spec() : tensorbroker::LayoutSpec()};
};

struct tb_connect_options {
  tensorbroker::ConnectOptions value;
};

struct tb_image_options {
  tensorbroker::ImageOptions value;
};

struct tb_allocate_options {
  tensorbroker::AllocateOptions value;
};

struct tb_bind_options {
  tensorbroker::Permissions value;
};

struct tb_open_options {
  tensorbroker::OpenOptions value;
};

struct tb_stream_options {
  tensorbroker::StreamOptions value;
};

struct tb_metadata {
  absl::StatusOr<tensorbroker::FrameMetadata> value = tensorbroker::FrameMetadata();
};

struct tb_publish_options {
  tensorbroker::PublishOptions value;
  std::string user_data;  // What value.user_data points to.
  // For forwarding.
  bool has_user_data = false;
  bool keep_metadata = true;
};

struct tb_subscribe_options {
  tensorbroker::SubscribeOptions value;
};

struct tb_serve_options {
  tensorbroker::ServeOptions value;
};

struct tb_caller_options {
  tensorbroker::CallerOptions value;
};

struct tb_call_options {
  tensorbroker::CallOptions value;
  std::string user_data;  // What value.user_data points to.
};

namespace tensorbroker::c {

// A copy of the C++ options, or their defaults if `options` is null.
template <typename Options>
decltype(Options::value) ValueOrDefault(const Options* options) {
  if (options == nullptr) return {};
  return options->value;
}

inline absl::StatusOr<std::vector<Frame>> FramesOf(absl::Span<const tb_tensorset* const> parts) {
  std::vector<Frame> frames;
  for (const tb_tensorset* part : parts) {
    absl::StatusOr<Frame> frame = Frame::From(part->get());
    if (!frame.ok()) return frame.status();
    frames.push_back(*std::move(frame));
  }
  return frames;
}

}  // namespace tensorbroker::c

#endif  // TENSORBROKER_CLIENT_C_HANDLES_H_
