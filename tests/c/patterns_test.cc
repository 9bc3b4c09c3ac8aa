// Late joiners, prefixes, joins and services, through the C API.

#include <array>

#include "tests/c/c_test.h"

namespace tensorbroker::test {

namespace {

using CPrefixSubscriber = Owned<tb_prefix_subscriber, tb_prefix_subscriber_free>;
using CEvent = Owned<tb_event, tb_event_free>;
using CRequest = Owned<tb_request, tb_request_free>;
using CPendingReply = Owned<tb_pending_reply, tb_pending_reply_free>;

class CPatternsTest : public CTest {
 protected:
  static void PublishAt(tb_publisher* publisher, const std::string& text, int64_t time) {
    CPublishOptions options;
    Ok(tb_publish_options_create(options.out()));
    Ok(tb_publish_options_set_timestamp(options, time));
    Publish(publisher, text, options);
  }
};

TEST_F(CPatternsTest, ALateJoinerSeesTheWindowAndKeepsAFrame) {
  const CPublisher publisher = NewStream("s");
  PublishAt(publisher, "one.", 10);
  PublishAt(publisher, "two.", 20);
  CSubscribeOptions options;
  Ok(tb_subscribe_options_create(options.out()));
  Ok(tb_subscribe_options_set_history(options, 1));
  const CSubscriber subscriber = Subscribe("s", options);
  EXPECT_EQ(TextOf(Receive(subscriber)), "two.");

  std::array<uint64_t, 2> sequences{};
  std::array<int64_t, 2> times{};
  Ok(tb_subscriber_window(subscriber, sequences.data(), &sequences[1], times.data(), &times[1]));
  EXPECT_EQ(std::tuple(sequences[0], sequences[1], times[0], times[1]), std::tuple(1U, 2U, 10, 20));
  CFrame frame;
  EXPECT_C_ERROR(tb_subscriber_take_nearest(subscriber, 13, 2, frame.out()), kNotFound, "within");
  EXPECT_C_ERROR(tb_subscriber_take_id(subscriber, 1, 1, frame.out()), kInvalidArgument, "id");
  Ok(tb_subscriber_take_id(subscriber, tb_publisher_stream_id(publisher), 2, frame.out()));
  Ok(tb_subscriber_take_nearest(subscriber, 13, TB_FOREVER, frame.out()));
  Ok(tb_tensorset_bind(tb_frame_tensorset(frame), "kept", nullptr, nullptr));
  frame.reset();
  for (int count = 0; count < 40; ++count) Publish(publisher, "next");
  CTensor kept;
  Ok(tb_client_open_tensor(client_, "kept", nullptr, kept.out()));
  EXPECT_EQ(ReadText(kept), "one.");
}

TEST_F(CPatternsTest, APrefixGivesEventsAndFrames) {
  const CPublisher publisher = NewStream("cam/a");
  CPrefixSubscriber all;
  Ok(tb_client_subscribe_all(client_, "cam/", nullptr, all.out()));
  EXPECT_GE(tb_prefix_subscriber_fd(all), 0);
  Publish(publisher, "one.");
  Publish(publisher, "two.");
  Ok(tb_publisher_end(publisher));

  CEvent event;
  CFrame frame;
  const auto next = [&] {
    Ok(tb_prefix_subscriber_receive_event(all, kPatienceNs, event.out()));
    EXPECT_STREQ(tb_event_stream_name(event), "cam/a");
    return tb_event_get_kind(event);
  };
  EXPECT_EQ(next(), TB_EVENT_ARRIVED);
  EXPECT_C_ERROR(tb_event_frame(event, frame.out()), kFailedPrecondition, "no frame");
  EXPECT_EQ(next(), TB_EVENT_FRAME);
  Ok(tb_event_frame(event, frame.out()));
  EXPECT_EQ(TextOf(frame), "one.");
  Ok(tb_prefix_subscriber_receive(all, kPatienceNs, frame.out()));
  EXPECT_STREQ(tb_frame_stream_name(frame), "cam/a");
  EXPECT_EQ(next(), TB_EVENT_DEPARTED);
  uint64_t delivered = 0;
  Ok(tb_prefix_subscriber_stats(all, &delivered, nullptr, nullptr));
  EXPECT_EQ(delivered, 2U);
}

TEST_F(CPatternsTest, AJoinGivesOneFrameOfEach) {
  const std::array publishers = {NewStream("left"), NewStream("right")};
  const std::array subscribers = {Subscribe("left"), Subscribe("right")};
  const std::array<tb_subscriber*, 2> both = {subscribers[0], subscribers[1]};
  Owned<tb_time_join, tb_time_join_free> join;
  Ok(tb_time_join_create(both.data(), 2, 3, join.out()));
  PublishAt(publishers[0], "old.", 1);
  PublishAt(publishers[0], "left", 10);
  PublishAt(publishers[1], "rite", 12);

  std::array<tb_frame*, 2> frames{};
  EXPECT_C_ERROR(tb_time_join_receive(join, 0, frames.data(), 1), kInvalidArgument, "count");
  Ok(tb_time_join_receive(join, kPatienceNs, frames.data(), 2));
  EXPECT_EQ(TextOf(frames[0]) + TextOf(frames[1]), "leftrite");
  EXPECT_EQ(tb_time_join_unmatched(join), 1U);
  for (tb_frame* frame : frames) tb_frame_free(frame);
}

TEST_F(CPatternsTest, ARequestGetsItsReplyOrItsError) {
  Owned<tb_serve_options, tb_serve_options_free> serving;
  Ok(tb_serve_options_create(serving.out()));
  Ok(tb_serve_options_set_max_outstanding(serving, 1));
  Ok(tb_serve_options_set_spin(serving, 1000));
  Ok(tb_serve_options_add_memory(serving, "shm"));
  Ok(tb_serve_options_allow_user(serving, 7, TB_ACCESS_READ));
  Ok(tb_serve_options_allow_group(serving, 8, TB_ACCESS_READ_WRITE));
  Owned<tb_server, tb_server_free> server;
  Ok(tb_client_serve(client_, "model", serving, server.out()));
  EXPECT_EQ(daemon_.Services().services(0).permissions().writers().groups(0), 8U);

  Owned<tb_caller_options, tb_caller_options_free> calling;
  Ok(tb_caller_options_create(calling.out()));
  Ok(tb_caller_options_set_spin(calling, 1000));
  Ok(tb_caller_options_add_memory(calling, "shm"));
  Owned<tb_caller, tb_caller_free> caller;
  Ok(tb_client_create_caller(client_, "model", calling, caller.out()));
  Owned<tb_call_options, tb_call_options_free> call;
  Ok(tb_call_options_create(call.out()));
  Ok(tb_call_options_set_timeout(call, kPatienceNs));
  Ok(tb_call_options_set_retries(call, 1));
  Ok(tb_call_options_set_user_data(call, "why", 3));

  CLoan loan;
  CPendingReply pending;
  CRequest request;
  const auto ask = [&] {
    Ok(tb_caller_acquire(caller, BytesLayout(4), kPatienceNs, loan.out()));
    WriteText(TensorAt(tb_loan_tensorset(loan)), "ping");
    Ok(tb_caller_send(caller, loan.in_out(), call, pending.out()));
    Ok(tb_server_receive(server, kPatienceNs, request.out()));
  };
  ask();
  EXPECT_EQ(tb_caller_worker_count(caller), 1U);
  EXPECT_GE(std::min(tb_caller_fd(caller), tb_server_fd(server)), 0);
  EXPECT_C_ERROR(tb_caller_acquire(caller, BytesLayout(4), 0, loan.out()), kResourceExhausted, "");
  EXPECT_C_ERROR(tb_pending_reply_wait(pending, 0), kDeadlineExceeded, "not come");
  EXPECT_GT(tb_request_deadline(request), tb_monotonic_ns());
  CFrame frame;
  Ok(tb_request_frame(request, frame.out()));
  EXPECT_EQ(TextOf(frame), "ping");
  EXPECT_EQ(tb_frame_user_data_size(frame), 3U);
  Ok(tb_request_acquire(request, BytesLayout(5), loan.out()));
  WriteText(TensorAt(tb_loan_tensorset(loan)), "pong!");
  Ok(tb_request_reply(request, loan.in_out(), nullptr, 0));
  Ok(tb_pending_reply_wait(pending, kPatienceNs));
  EXPECT_TRUE(tb_pending_reply_is_ready(pending));
  Ok(tb_pending_reply_get(pending, frame.out()));
  EXPECT_EQ(TextOf(frame), "pong!");

  ask();
  EXPECT_C_ERROR(tb_request_fail(request, TB_OK, ""), kInvalidArgument, "error");
  Ok(tb_request_fail(request, TB_NOT_FOUND, "no such model"));
  EXPECT_C_ERROR(tb_pending_reply_get(pending, frame.out()), kNotFound, "no such model");
}

TEST_F(CPatternsTest, AClientHasItsName) {
  CConnectOptions options;
  Ok(tb_connect_options_create(options.out()));
  Ok(tb_connect_options_set_name(options, "lidar"));
  Ok(tb_client_connect(options, client_.out()));
  const CPublisher publisher = NewStream("s");
  EXPECT_EQ(daemon_.Streams().streams(0).publisher().name(), "lidar");
}

}  // namespace

}  // namespace tensorbroker::test
