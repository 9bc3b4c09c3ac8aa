// Batches of frames, through the C API.

#include <array>

#include "tests/c/c_test.h"

namespace tensorbroker::test {
namespace {

class CBatchTest : public CTest {
 protected:
  // Of the batch that was received. It frees the frames.
  std::string TakeText() {
    std::string text;
    for (tb_frame* frame : absl::MakeSpan(frames_).first(count_)) {
      text += TextOf(frame);
      tb_frame_free(frame);
    }
    return text;
  }

  std::array<tb_frame*, 4> frames_ = {};
  size_t count_ = 0;
};

TEST_F(CBatchTest, ASubscribersBatchIsFullOrHasWhatCame) {
  const CPublisher publisher = NewStream("s");
  const CSubscriber subscriber = Subscribe("s");
  for (const char* text : {"one.", "two.", "six."}) Publish(publisher, text);
  Ok(tb_subscriber_receive_batch(subscriber, 2, kPatienceNs, kPatienceNs, frames_.data(), &count_));
  EXPECT_EQ(TakeText(), "one.two.");
  Ok(tb_subscriber_receive_batch(subscriber, 4, 0, kPatienceNs, frames_.data(), &count_));
  EXPECT_EQ(TakeText(), "six.");
  EXPECT_C_ERROR(tb_subscriber_receive_batch(subscriber, 4, 0, 0, frames_.data(), &count_),
                 kDeadlineExceeded, "no new frame");
  EXPECT_C_ERROR(tb_subscriber_receive_batch(subscriber, 0, 0, 0, frames_.data(), &count_),
                 kInvalidArgument, "most is 0");
}

TEST_F(CBatchTest, APrefixGivesTheNewestOfEachStream) {
  const std::array publishers = {NewStream("cam/a"), NewStream("cam/b")};
  Owned<tb_prefix_subscriber, tb_prefix_subscriber_free> all;
  Ok(tb_client_subscribe_all(client_, "cam/", nullptr, all.out()));
  for (const CPublisher& publisher : publishers) {
    for (const char* text : {"old.", "new."}) Publish(publisher, text);
  }
  Ok(tb_prefix_subscriber_receive_batch(all, 4, kPatienceNs, kPatienceNs, /*newest_of_each=*/true,
                                        frames_.data(), &count_));
  EXPECT_EQ(TakeText(), "new.new.");
}

}  // namespace
}  // namespace tensorbroker::test
