// Batches of requests, cancelling, event loops and forwarded requests, through the C API.

#include <poll.h>

#include <array>

#include "tests/c/c_test.h"

namespace tensorbroker::test {
namespace {

class CServiceTest : public CTest {
 protected:
  using Pending = Owned<tb_pending_reply, tb_pending_reply_free>;
  using Received = Owned<tb_request, tb_request_free>;

  CServiceTest() {
    Ok(tb_client_serve(client_, "model", nullptr, server_.out()));
    Ok(tb_client_create_caller(client_, "model", nullptr, caller_.out()));
  }

  void TearDown() override {
    caller_.reset();
    server_.reset();
    CTest::TearDown();
  }

  Pending Ask(const std::string& text) {
    CLoan loan;
    Ok(tb_caller_acquire(caller_, BytesLayout(std::ssize(text)), kPatienceNs, loan.out()));
    WriteText(TensorAt(tb_loan_tensorset(loan)), text);
    Pending pending;
    Ok(tb_caller_send(caller_, loan.in_out(), nullptr, pending.out()));
    return pending;
  }

  Received NextRequest() {
    Received request;
    Ok(tb_server_receive(server_, kPatienceNs, request.out()));
    return request;
  }

  static CFrame FrameOf(const tb_request* request) {
    CFrame frame;
    Ok(tb_request_frame(request, frame.out()));
    return frame;
  }

  void AwaitDescriptor() {
    pollfd news = {.fd = tb_caller_fd(caller_), .events = POLLIN, .revents = 0};
    ASSERT_EQ(poll(&news, 1, kPatienceNs / 1'000'000), 1);
  }

  Owned<tb_server, tb_server_free> server_;
  Owned<tb_caller, tb_caller_free> caller_;
};

TEST_F(CServiceTest, ABatchLeavesOutWhatWasCancelled) {
  const std::array calls = {Ask("one"), Ask("two"), Ask("six")};
  Ok(tb_pending_reply_cancel(calls[1]));
  CFrame reply;
  EXPECT_C_ERROR(tb_pending_reply_get(calls[1], reply.out()), kCancelled, "cancelled");
  std::array<tb_request*, 2> batch = {};
  size_t count = 0;
  Ok(tb_server_receive_batch(server_, batch.size(), kPatienceNs, kPatienceNs, batch.data(),
                             &count));
  ASSERT_EQ(count, 2U);
  EXPECT_EQ(TextOf(FrameOf(batch[0])) + TextOf(FrameOf(batch[1])), "onesix");
  Ok(tb_pending_reply_cancel(calls[2]));
  EXPECT_TRUE(tb_request_is_wanted(batch[0]));
  EXPECT_FALSE(tb_request_is_wanted(batch[1]));
  for (tb_request* request : batch) tb_request_free(request);
}

TEST_F(CServiceTest, AnEventLoopGetsALoanAndThenItsCallsTag) {
  std::array<uint64_t, 2> tags = {};
  size_t count = 0;
  CLoan loan;
  while (loan.get() == nullptr) {
    AwaitDescriptor();
    Ok(tb_caller_take_ready(caller_, tags.size(), tags.data(), &count));
    Ok(tb_caller_try_acquire(caller_, BytesLayout(4), loan.out()));
  }
  Pending pending;
  Ok(tb_caller_send(caller_, loan.in_out(), nullptr, pending.out()));
  Ok(tb_pending_reply_watch(pending, 7));
  Ok(tb_request_fail(NextRequest(), TB_NOT_FOUND, "no such model"));
  while (count == 0) {
    AwaitDescriptor();
    Ok(tb_caller_take_ready(caller_, tags.size(), tags.data(), &count));
  }
  EXPECT_EQ(count, 1U);
  EXPECT_EQ(tags[0], 7U);
  EXPECT_TRUE(tb_pending_reply_is_ready(pending));
}

TEST_F(CServiceTest, AFrameGoesAsARequestAloneOrWithAnother) {
  const CPublisher publisher = NewStream("s");
  const CSubscriber subscriber = Subscribe("s");
  Publish(publisher, "left");
  Publish(publisher, "rite");
  const std::array frames = {Receive(subscriber), Receive(subscriber)};
  const std::array parts = {tb_frame_tensorset(frames[0]), tb_frame_tensorset(frames[1])};
  std::array<Pending, 2> calls;
  Ok(tb_caller_forward(caller_, parts[0], nullptr, calls[0].out()));
  Ok(tb_caller_forward_parts(caller_, parts.data(), parts.size(), nullptr, calls[1].out()));
  EXPECT_EQ(TextOf(FrameOf(NextRequest())), "left");
  EXPECT_EQ(ReadText(TensorAt(tb_frame_tensorset(FrameOf(NextRequest())), 1)), "rite");
}

}  // namespace
}  // namespace tensorbroker::test
