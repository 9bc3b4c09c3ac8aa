// Frames.

#include <utility>

#include "client/c/call.h"
#include "client/c/handles.h"

namespace c = tensorbroker::c;

void tb_frame_free(tb_frame* frame) { delete frame; }

tb_status tb_frame_release_after(tb_frame** frame, int sync_file, int64_t timeout_ns) {
  TB_REQUIRE(frame);
  TB_REQUIRE(*frame);
  TB_REQUIRE_TIME(timeout_ns);
  const tb_status status = c::Run(
      [&] { return (*frame)->value->ReleaseAfter(sync_file, absl::Nanoseconds(timeout_ns)); });
  if (status == TB_OK) delete std::exchange(*frame, nullptr);
  return status;
}

const tb_tensorset* tb_frame_tensorset(const tb_frame* frame) {
  TB_REQUIRE_OR(frame, nullptr);
  return &frame->set;
}

uint64_t tb_frame_stream_id(const tb_frame* frame) {
  TB_REQUIRE_OR(frame, 0);
  return frame->value->id().stream;
}

uint64_t tb_frame_sequence(const tb_frame* frame) {
  TB_REQUIRE_OR(frame, 0);
  return frame->value->sequence();
}

const char* tb_frame_stream_name(const tb_frame* frame) {
  TB_REQUIRE_OR(frame, nullptr);
  return frame->value->stream_name().data();  // A whole std::string.
}

int64_t tb_frame_timestamp(const tb_frame* frame) {
  TB_REQUIRE_OR(frame, 0);
  return frame->value->timestamp_ns();
}

uint64_t tb_frame_source_stream_id(const tb_frame* frame) {
  TB_REQUIRE_OR(frame, 0);
  return frame->value->source().stream;
}

uint64_t tb_frame_source_sequence(const tb_frame* frame) {
  TB_REQUIRE_OR(frame, 0);
  return frame->value->source().sequence;
}

size_t tb_frame_source_count(const tb_frame* frame) {
  TB_REQUIRE_OR(frame, 0);
  return frame->value->sources().size();
}

bool tb_frame_source(const tb_frame* frame, size_t index, uint64_t* stream_id, uint64_t* sequence) {
  TB_REQUIRE_OR(frame, false);
  const std::vector<tensorbroker::FrameId> sources = frame->value->sources();
  TB_REQUIRE_INDEX_OR(index, sources, false);
  c::Give(stream_id, sources[index].stream);
  c::Give(sequence, sources[index].sequence);
  return true;
}

tb_status tb_frame_metadata(const tb_frame* frame, tb_metadata** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(frame);
  return c::GiveHandle(out, [&] { return frame->value->metadata(); });
}

tb_status tb_frame_from_tensorset(const tb_tensorset* set, tb_frame** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(set);
  return c::GiveHandle(out, [&] { return tensorbroker::Frame::From(set->get()); });
}

tb_status tb_frame_from_tensor(const tb_tensor* tensor, tb_frame** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(tensor);
  return c::GiveHandle(out, [&] { return tensorbroker::Frame::From(*tensor->value); });
}

const void* tb_frame_user_data(const tb_frame* frame) {
  TB_REQUIRE_OR(frame, nullptr);
  return frame->value->user_data().data();
}

size_t tb_frame_user_data_size(const tb_frame* frame) {
  TB_REQUIRE_OR(frame, 0);
  return frame->value->user_data().size();
}

tb_status tb_frame_bytes(const tb_frame* frame, size_t buffer, const void** data, size_t* size) {
  TB_REQUIRE_OUT(data);
  TB_REQUIRE(frame);
  return c::GiveBytes(data, size, [&] { return frame->value->bytes(buffer); });
}
