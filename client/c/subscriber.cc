// Subscribers: to one stream, to a prefix, and joined by time.

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "client/c/call.h"
#include "client/c/handles.h"

namespace c = tensorbroker::c;

namespace {

using Subscribers = absl::InlinedVector<tensorbroker::Subscriber*, 16>;

Subscribers Unwrap(tb_subscriber* const* subscribers, size_t count) {
  Subscribers all(count);
  for (size_t i = 0; i < count; ++i) all[i] = &*subscribers[i]->value;
  return all;
}

template <typename Value>
void WriteIfWanted(Value* out, Value value) {
  if (out != nullptr) *out = value;
}

tb_status WriteStats(const tensorbroker::SubscriberStats& stats, uint64_t* delivered,
                     uint64_t* dropped, uint64_t* pending) {
  WriteIfWanted(delivered, stats.delivered);
  WriteIfWanted(dropped, stats.dropped);
  WriteIfWanted(pending, stats.pending);
  return TB_OK;
}

}  // namespace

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

tb_status tb_subscriber_receive_batch(tb_subscriber* subscriber, size_t most, int64_t wait_ns,
                                      int64_t timeout_ns, tb_frame** out, size_t* count) {
  TB_REQUIRE_BATCH(out, count, wait_ns, timeout_ns);
  TB_REQUIRE(subscriber);
  return c::GiveHandles(out, count, [&] {
    return subscriber->value->ReceiveBatch(most, absl::Nanoseconds(wait_ns),
                                           absl::Nanoseconds(timeout_ns));
  });
}

tb_status tb_subscriber_take(tb_subscriber* subscriber, uint64_t sequence, tb_frame** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(subscriber);
  return c::GiveHandle(out, [&] { return subscriber->value->Take(sequence); });
}

tb_status tb_subscriber_take_id(tb_subscriber* subscriber, uint64_t stream_id, uint64_t sequence,
                                tb_frame** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(subscriber);
  return c::GiveHandle(
      out, [&] { return subscriber->value->Take(tensorbroker::FrameId{stream_id, sequence}); });
}

tb_status tb_subscriber_take_nearest(tb_subscriber* subscriber, int64_t timestamp_ns,
                                     int64_t tolerance_ns, tb_frame** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(subscriber);
  TB_REQUIRE_TIME(tolerance_ns);
  return c::GiveHandle(out, [&] {
    return subscriber->value->TakeNearest(timestamp_ns, absl::Nanoseconds(tolerance_ns));
  });
}

tb_status tb_subscriber_window(const tb_subscriber* subscriber, uint64_t* oldest, uint64_t* newest,
                               int64_t* oldest_timestamp_ns, int64_t* newest_timestamp_ns) {
  TB_REQUIRE(subscriber);
  const tensorbroker::Window window = subscriber->value->window();
  WriteIfWanted(oldest, window.oldest);
  WriteIfWanted(newest, window.newest);
  WriteIfWanted(oldest_timestamp_ns, window.oldest_timestamp_ns);
  WriteIfWanted(newest_timestamp_ns, window.newest_timestamp_ns);
  return TB_OK;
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
    return tensorbroker::WaitAny(Unwrap(subscribers, count), absl::Nanoseconds(timeout_ns));
  });
}

tb_status tb_subscriber_stats(const tb_subscriber* subscriber, uint64_t* delivered,
                              uint64_t* dropped, uint64_t* pending) {
  TB_REQUIRE(subscriber);
  return WriteStats(subscriber->value->stats(), delivered, dropped, pending);
}

uint64_t tb_subscriber_stream_id(const tb_subscriber* subscriber) {
  TB_REQUIRE_OR(subscriber, 0);
  return subscriber->value->stream_id();
}

bool tb_subscriber_is_orphaned(const tb_subscriber* subscriber) {
  TB_REQUIRE_OR(subscriber, false);
  return subscriber->value->orphaned();
}

tb_status tb_client_subscribe_all(const tb_client* client, const char* prefix,
                                  const tb_subscribe_options* options, tb_prefix_subscriber** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(client);
  TB_REQUIRE(prefix);
  return c::GiveHandle(
      out, [&] { return client->value->SubscribeAll(prefix, c::ValueOrDefault(options)); });
}

void tb_prefix_subscriber_free(tb_prefix_subscriber* subscriber) { delete subscriber; }

tb_status tb_prefix_subscriber_receive(tb_prefix_subscriber* subscriber, int64_t timeout_ns,
                                       tb_frame** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(subscriber);
  TB_REQUIRE_TIME(timeout_ns);
  return c::GiveHandle(out,
                       [&] { return subscriber->value->Receive(absl::Nanoseconds(timeout_ns)); });
}

tb_status tb_prefix_subscriber_receive_batch(tb_prefix_subscriber* subscriber, size_t most,
                                             int64_t wait_ns, int64_t timeout_ns,
                                             bool newest_of_each, tb_frame** out, size_t* count) {
  using tensorbroker::Batch;
  TB_REQUIRE_BATCH(out, count, wait_ns, timeout_ns);
  TB_REQUIRE(subscriber);
  return c::GiveHandles(out, count, [&] {
    return subscriber->value->ReceiveBatch(most, absl::Nanoseconds(wait_ns),
                                           absl::Nanoseconds(timeout_ns),
                                           newest_of_each ? Batch::kNewestOfEach : Batch::kInOrder);
  });
}

tb_status tb_prefix_subscriber_receive_event(tb_prefix_subscriber* subscriber, int64_t timeout_ns,
                                             tb_event** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(subscriber);
  TB_REQUIRE_TIME(timeout_ns);
  return c::GiveHandle(
      out, [&] { return subscriber->value->ReceiveEvent(absl::Nanoseconds(timeout_ns)); });
}

int tb_prefix_subscriber_fd(tb_prefix_subscriber* subscriber) {
  TB_REQUIRE_OR(subscriber, -1);
  return subscriber->value->fd();
}

tb_status tb_prefix_subscriber_stats(const tb_prefix_subscriber* subscriber, uint64_t* delivered,
                                     uint64_t* dropped, uint64_t* pending) {
  TB_REQUIRE(subscriber);
  return WriteStats(subscriber->value->stats(), delivered, dropped, pending);
}

void tb_event_free(tb_event* event) { delete event; }

tb_event_kind tb_event_get_kind(const tb_event* event) {
  using Kind = tensorbroker::StreamEvent::Kind;
  TB_REQUIRE_OR(event, 0);
  if (event->value->kind == Kind::kFrame) return TB_EVENT_FRAME;
  return event->value->kind == Kind::kArrived ? TB_EVENT_ARRIVED : TB_EVENT_DEPARTED;
}

const char* tb_event_stream_name(const tb_event* event) {
  TB_REQUIRE_OR(event, nullptr);
  return event->value->stream.c_str();
}

tb_status tb_event_frame(const tb_event* event, tb_frame** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(event);
  return c::GiveHandle(out, [&]() -> absl::StatusOr<tensorbroker::Frame> {
    if (event->value->frame) return *event->value->frame;
    return absl::FailedPreconditionError(
        "this event is an arrival or a departure, and has no frame");
  });
}

tb_status tb_time_join_create(tb_subscriber* const* subscribers, size_t count, int64_t tolerance_ns,
                              tb_time_join** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE_ARRAY(subscribers, count);
  TB_REQUIRE_TIME(tolerance_ns);
  for (size_t i = 0; i < count; ++i) {
    TB_REQUIRE(subscribers[i]);
  }
  const tb_status status = c::GiveHandle(out, [&] {
    return tensorbroker::TimeJoin::Create(Unwrap(subscribers, count),
                                          absl::Nanoseconds(tolerance_ns));
  });
  if (status == TB_OK) (*out)->inputs = count;
  return status;
}

void tb_time_join_free(tb_time_join* join) { delete join; }

tb_status tb_time_join_receive(tb_time_join* join, int64_t timeout_ns, tb_frame** frames,
                               size_t count) {
  TB_REQUIRE(frames);
  std::fill_n(frames, count, nullptr);
  TB_REQUIRE(join);
  TB_REQUIRE_TIME(timeout_ns);
  TB_REQUIRE_THAT(count == join->inputs, count, "the number of its subscribers");
  return c::Run([&] {
    const absl::StatusOr<std::vector<tensorbroker::Frame>> match =
        join->value->Receive(absl::Nanoseconds(timeout_ns));
    if (!match.ok()) return match.status();
    std::vector<std::unique_ptr<tb_frame>> handles(count);
    // NOLINTNEXTLINE(modernize-make-unique): a tb_frame points into itself, so it is made in place.
    for (size_t i = 0; i < count; ++i) handles[i].reset(new tb_frame{(*match)[i]});
    for (size_t i = 0; i < count; ++i) frames[i] = handles[i].release();
    return absl::OkStatus();
  });
}

uint64_t tb_time_join_unmatched(const tb_time_join* join) {
  TB_REQUIRE_OR(join, 0);
  return join->value->unmatched();
}
