// Subscribers and their frames.

#include <utility>

#include "absl/container/inlined_vector.h"
#include "client/c/call.h"
#include "client/c/handles.h"

namespace c = tensorbroker::c;

tb_status tb_client_subscribe(const tb_client* client, const char* name,
                              const tb_subscribe_options* options, tb_subscriber** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(client);
  TB_REQUIRE(name);
  return c::GiveHandle(out,
                       [&] { return client->value->Subscribe(name, c::ValueOrDefault(options)); });
}

void tb_subscriber_free(tb_subscriber* subscriber) { delete subscriber; }

tb_status tb_subscriber_receive(tb_subscriber* subscriber, int64_t timeout_ns, tb_frame** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(subscriber);
  TB_REQUIRE_TIME(timeout_ns);
  return c::GiveHandle(out,
                       [&] { return subscriber->value->Receive(absl::Nanoseconds(timeout_ns)); });
}

tb_status tb_subscriber_take(tb_subscriber* subscriber, uint64_t sequence, tb_frame** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(subscriber);
  return c::GiveHandle(out, [&] { return subscriber->value->Take(sequence); });
}

int tb_subscriber_fd(tb_subscriber* subscriber) {
  TB_REQUIRE_OR(subscriber, -1);
  return subscriber->value->fd();
}

tb_status tb_subscriber_wait_any(tb_subscriber* const* subscribers, size_t count,
                                 int64_t timeout_ns, size_t* index) {
  TB_REQUIRE_ARRAY(subscribers, count);
  TB_REQUIRE_TIME(timeout_ns);
  TB_REQUIRE(index);
  for (size_t i = 0; i < count; ++i) {
    TB_REQUIRE(subscribers[i]);
  }
  return c::GiveValue(index, [&] {
    absl::InlinedVector<tensorbroker::Subscriber*, 16> all(count);
    for (size_t i = 0; i < count; ++i) all[i] = &*subscribers[i]->value;
    return tensorbroker::WaitAny(all, absl::Nanoseconds(timeout_ns));
  });
}

tb_status tb_subscriber_stats(const tb_subscriber* subscriber, uint64_t* delivered,
                              uint64_t* dropped, uint64_t* pending) {
  TB_REQUIRE(subscriber);
  const tensorbroker::SubscriberStats stats = subscriber->value->stats();
  if (delivered != nullptr) *delivered = stats.delivered;
  if (dropped != nullptr) *dropped = stats.dropped;
  if (pending != nullptr) *pending = stats.pending;
  return TB_OK;
}

uint64_t tb_subscriber_stream_id(const tb_subscriber* subscriber) {
  TB_REQUIRE_OR(subscriber, 0);
  return subscriber->value->stream_id();
}

bool tb_subscriber_is_orphaned(const tb_subscriber* subscriber) {
  TB_REQUIRE_OR(subscriber, false);
  return subscriber->value->orphaned();
}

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

const void* tb_frame_user_data(const tb_frame* frame) {
  TB_REQUIRE_OR(frame, nullptr);
  return frame->value->user_data().data();
}

size_t tb_frame_user_data_size(const tb_frame* frame) {
  TB_REQUIRE_OR(frame, 0);
  return frame->value->user_data().size();
}
