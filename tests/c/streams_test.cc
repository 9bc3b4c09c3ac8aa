// Streams, through the C API.

#include <linux/sync_file.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>

#include <atomic>
#include <cstdarg>
#include <cstring>

#include "tests/c/c_test.h"

namespace {

// Only a driver can make a sync_file, so this eventfd passes for one.
std::atomic<int> fake_fence = -1;

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int ioctl(int fd, unsigned long request, ...) noexcept {
  if (fd == fake_fence && request == SYNC_IOC_FILE_INFO) return 0;
  va_list arguments;
  va_start(arguments, request);
  void* const argument = va_arg(arguments, void*);
  va_end(arguments);
  return static_cast<int>(syscall(SYS_ioctl, fd, request, argument));
}

namespace tensorbroker::test {
namespace {

class FakeFence {
 public:
  FakeFence() { fake_fence = fd(); }
  ~FakeFence() { fake_fence = -1; }

  int fd() const { return fd_.get(); }
  void Signal() const { EXPECT_EQ(eventfd_write(fd(), 1), 0); }

 private:
  UniqueFd fd_{eventfd(0, EFD_CLOEXEC)};
};

class CStreamTest : public CTest {
 protected:
  CStreamTest() {
    Ok(tb_stream_options_create(stream_.out()));
    Ok(tb_publish_options_create(publish_.out()));
    Ok(tb_subscribe_options_create(subscribe_.out()));
  }

  CStreamOptions stream_;
  CPublishOptions publish_;
  CSubscribeOptions subscribe_;
};

TEST_F(CStreamTest, BytesAreBorrowedWithNoMapping) {
  const CPublisher publisher = NewStream("s");
  const CSubscriber subscriber = Subscribe("s");
  CLoan loan = Acquire(publisher);
  void* written = nullptr;
  Ok(tb_loan_bytes(loan, 0, &written, nullptr));
  std::memcpy(written, "lent", 4);
  Ok(tb_publisher_publish(publisher, loan.in_out(), nullptr, nullptr));

  const CFrame frame = Receive(subscriber);
  const void* read = nullptr;
  size_t size = 0;
  Ok(tb_frame_bytes(frame, 0, &read, &size));
  EXPECT_EQ(std::string_view(static_cast<const char*>(read), size), "lent");
  EXPECT_EQ(tb_frame_bytes(frame, 1, &read, &size), TB_NOT_FOUND);
  EXPECT_EQ(tb_frame_bytes(frame, 0, nullptr, &size), TB_INVALID_ARGUMENT);
  EXPECT_EQ(tb_loan_bytes(nullptr, 0, &written, &size), TB_INVALID_ARGUMENT);
}

TEST_F(CStreamTest, AFrameHasWhatItWasPublishedWith) {
  const CPublisher publisher = NewStream("s");
  const CSubscriber subscriber = Subscribe("s");
  std::string note("a\0b", 3);
  Ok(tb_publish_options_set_timestamp(publish_, -5));
  Ok(tb_publish_options_set_source(publish_, 7, 8));
  Ok(tb_publish_options_set_user_data(publish_, note.data(), note.size()));
  note[0] = 'z';
  EXPECT_EQ(Publish(publisher, "one.", publish_), 1U);
  EXPECT_EQ(Publish(publisher, "two."), 2U);

  const CFrame first = Receive(subscriber);
  EXPECT_EQ(TextOf(first), "one.");
  EXPECT_FALSE(tb_tensorset_is_writable(tb_frame_tensorset(first)));
  EXPECT_EQ(tb_frame_sequence(first), 1U);
  EXPECT_EQ(tb_frame_stream_id(first), daemon_.Streams().streams(0).id());
  EXPECT_EQ(tb_frame_stream_id(first), tb_publisher_stream_id(publisher));
  EXPECT_EQ(tb_frame_stream_id(first), tb_subscriber_stream_id(subscriber));
  EXPECT_EQ(tb_frame_timestamp(first), -5);
  EXPECT_EQ(tb_frame_source_stream_id(first), 7U);
  EXPECT_EQ(tb_frame_source_sequence(first), 8U);
  EXPECT_EQ(std::string(static_cast<const char*>(tb_frame_user_data(first)),
                        tb_frame_user_data_size(first)),
            std::string("a\0b", 3));
  EXPECT_EQ(tb_frame_user_data_size(Receive(subscriber)), 0U);
}

TEST_F(CStreamTest, ALoanIsTheCallersUntilItIsPublished) {
  const CPublisher publisher = NewStream("s");
  const std::string note(TB_MAX_USER_DATA + 1, 'x');
  CLoan loan = Acquire(publisher);
  Ok(tb_publish_options_set_user_data(publish_, note.data(), note.size()));
  EXPECT_C_ERROR(tb_publisher_publish(publisher, loan.in_out(), publish_, nullptr),
                 kInvalidArgument, "256");
  ASSERT_NE(loan.get(), nullptr);
  Ok(tb_publish_options_set_user_data(publish_, note.data(), TB_MAX_USER_DATA));
  Ok(tb_publisher_publish(publisher, loan.in_out(), publish_, nullptr));
  EXPECT_EQ(loan.get(), nullptr);
}

TEST_F(CStreamTest, TheOptionsSetHowMuchRoomThereIs) {
  Ok(tb_stream_options_set_depth(stream_, 2));
  Ok(tb_stream_options_set_loans(stream_, 1));
  Ok(tb_stream_options_set_slots(stream_, 4));
  const CPublisher publisher = NewStream("s", stream_);
  CSubscriber subscriber;
  EXPECT_C_ERROR(tb_client_subscribe(client_, "s", nullptr, subscriber.out()), kResourceExhausted,
                 "4 slots");
  Ok(tb_subscribe_options_set_max_held(subscribe_, 1));
  Ok(tb_client_subscribe(client_, "s", subscribe_, subscriber.out()));

  CLoan loan = Acquire(publisher);
  CLoan second;
  EXPECT_EQ(tb_publisher_acquire(publisher, 0, second.out()), TB_RESOURCE_EXHAUSTED);
  loan.reset();
  for (const char* text : {"1...", "2...", "3...", "4...", "5..."}) Publish(publisher, text);

  // A tensor keeps its frame's slot.
  CTensor held = TensorAt(tb_frame_tensorset(Receive(subscriber)));
  EXPECT_EQ(ReadText(held), "4...");
  CFrame frame;
  EXPECT_EQ(tb_subscriber_receive(subscriber, 0, frame.out()), TB_RESOURCE_EXHAUSTED);
  held.reset();
  Publish(publisher, "6...");

  uint64_t counts[3] = {};
  Ok(tb_subscriber_stats(subscriber, &counts[0], &counts[1], &counts[2]));
  EXPECT_THAT(counts, testing::ElementsAre(1, 3, 2));
  Ok(tb_subscriber_stats(subscriber, nullptr, nullptr, nullptr));
}

TEST_F(CStreamTest, TheOptionsSetMemoryAndPermissions) {
  CPublisher publisher;
  Ok(tb_stream_options_add_memory(stream_, "heap:absent"));
  EXPECT_NE(tb_client_create_stream(client_, "s", BytesLayout(4), stream_, publisher.out()), TB_OK);
  EXPECT_THAT(tb_last_error(), testing::HasSubstr("absent"));
  Ok(tb_stream_options_add_memory(stream_, "shm"));
  Ok(tb_stream_options_allow_user(stream_, 1, TB_ACCESS_READ));
  Ok(tb_stream_options_allow_group(stream_, 2, TB_ACCESS_READ_WRITE));
  Ok(tb_client_create_stream(client_, "s", BytesLayout(4), stream_, publisher.out()));
  const v1::Permissions permissions = daemon_.Streams().streams(0).permissions();
  EXPECT_THAT(permissions.readers().users(), testing::ElementsAre(1));
  EXPECT_THAT(permissions.writers().groups(), testing::ElementsAre(2));

  CList list;
  Ok(tb_client_list_streams(client_, "", list.out()));
  EXPECT_STREQ(tb_list_name(list, 0), "s");
  EXPECT_EQ(tb_list_generation(list, 0), tb_publisher_stream_id(publisher));
}

TEST_F(CStreamTest, EachWaitEndsWithItsOwnError) {
  CSubscriber subscriber;
  Ok(tb_subscribe_options_set_wait(subscribe_, 0));
  int64_t start = tb_monotonic_ns();
  EXPECT_EQ(tb_client_subscribe(client_, "s", subscribe_, subscriber.out()), TB_NOT_FOUND);
  EXPECT_LT(tb_monotonic_ns() - start, 9 * TB_SECOND);

  const CPublisher publisher = NewStream("s");
  CPublisher rival;
  Ok(tb_stream_options_set_wait(stream_, 0));
  start = tb_monotonic_ns();
  EXPECT_EQ(tb_client_create_stream(client_, "s", BytesLayout(4), stream_, rival.out()),
            TB_ALREADY_EXISTS);
  EXPECT_LT(tb_monotonic_ns() - start, 2 * TB_SECOND);

  EXPECT_EQ(tb_publisher_wait_for_subscribers(publisher, 1, TB_MILLISECOND), TB_DEADLINE_EXCEEDED);
  Ok(tb_subscribe_options_set_spin(subscribe_, TB_MILLISECOND));
  Ok(tb_client_subscribe(client_, "s", subscribe_, subscriber.out()));
  Ok(tb_publisher_wait_for_subscribers(publisher, 1, TB_FOREVER));
  EXPECT_EQ(tb_publisher_subscriber_count(publisher), 1U);

  CFrame frame;
  start = tb_monotonic_ns();
  EXPECT_EQ(tb_subscriber_receive(subscriber, 20 * TB_MILLISECOND, frame.out()),
            TB_DEADLINE_EXCEEDED);
  EXPECT_GE(tb_monotonic_ns() - start, 20 * TB_MILLISECOND);
  Ok(tb_publisher_end(publisher));
  EXPECT_EQ(tb_subscriber_receive(subscriber, TB_FOREVER, frame.out()), TB_OUT_OF_RANGE);
}

TEST_F(CStreamTest, LatestSkipsAheadAndTakeGoesBack) {
  const CPublisher publisher = NewStream("s");
  Ok(tb_subscribe_options_set_delivery(subscribe_, TB_DELIVERY_LATEST));
  const CSubscriber subscriber = Subscribe("s", subscribe_);
  Publish(publisher, "one.");
  Publish(publisher, "two.");
  EXPECT_EQ(TextOf(Receive(subscriber)), "two.");
  CFrame frame;
  Ok(tb_subscriber_take(subscriber, 1, frame.out()));
  EXPECT_EQ(TextOf(frame), "one.");
  EXPECT_EQ(tb_subscriber_take(subscriber, 3, frame.out()), TB_NOT_FOUND);
}

TEST_F(CStreamTest, ALosslessSubscriberHoldsThePublisherUp) {
  Ok(tb_stream_options_set_depth(stream_, 1));
  Ok(tb_stream_options_set_allow_lossless(stream_, true));
  Ok(tb_subscribe_options_set_delivery(subscribe_, TB_DELIVERY_LOSSLESS));
  Ok(tb_publish_options_set_timeout(publish_, 0));
  const CPublisher publisher = NewStream("s", stream_);
  const CSubscriber subscriber = Subscribe("s", subscribe_);
  Publish(publisher, "one.");
  CLoan loan = Acquire(publisher);
  EXPECT_C_ERROR(tb_publisher_publish(publisher, loan.in_out(), publish_, nullptr),
                 kDeadlineExceeded, "lossless");
  EXPECT_EQ(TextOf(Receive(subscriber)), "one.");
  Ok(tb_publisher_publish(publisher, loan.in_out(), publish_, nullptr));
}

TEST_F(CStreamTest, EachFrameCarriesItsLayout) {
  const CPublisher publisher = NewStream("s");
  const CSubscriber subscriber = Subscribe("s");
  CLoan loan = Acquire(publisher);
  EXPECT_C_ERROR(tb_loan_set_layout(loan, BytesLayout(-1)), kInvalidArgument, "shape");
  Ok(tb_loan_set_layout(loan, BytesLayout(2)));
  WriteText(TensorAt(tb_loan_tensorset(loan)), "ab");
  Ok(tb_publisher_publish(publisher, loan.in_out(), nullptr, nullptr));
  EXPECT_EQ(TextOf(Receive(subscriber)), "ab");

  const std::string large(100000, 'x');
  Ok(tb_publisher_set_layout(publisher, BytesLayout(std::ssize(large))));
  Publish(publisher, large);
  EXPECT_EQ(TextOf(Receive(subscriber)), large);
}

TEST_F(CStreamTest, OneLoanCanHaveAnySizeAndABacklogOutlastsTheDepth) {
  const CPublisher publisher = NewStream("s");
  Ok(tb_subscribe_options_set_backlog(subscribe_, 20));
  const CSubscriber subscriber = Subscribe("s", subscribe_);
  const std::string large(100000, 'x');
  CLoan loan;
  Ok(tb_publisher_acquire_with_layout(publisher, BytesLayout(std::ssize(large)), 0, loan.out()));
  WriteText(TensorAt(tb_loan_tensorset(loan)), large);
  Ok(tb_publisher_publish(publisher, loan.in_out(), nullptr, nullptr));
  for (int frame = 1; frame < 20; ++frame) Publish(publisher, "ab");
  EXPECT_EQ(TextOf(Receive(subscriber)), large);

  pollfd ready{tb_publisher_fd(publisher), POLLIN, 0};
  EXPECT_EQ(poll(&ready, 1, 0), 1);
  EXPECT_C_ERROR(tb_publisher_wait_for_subscribers(publisher, 2, 0), kDeadlineExceeded, "1 of 2");
  EXPECT_EQ(poll(&ready, 1, 0), 0);
}

TEST_F(CStreamTest, AFrameAndItsCloneCanBeBound) {
  const CPublisher publisher = NewStream("s");
  const CSubscriber subscriber = Subscribe("s");
  Publish(publisher, "one.");
  const CFrame frame = Receive(subscriber);
  Ok(tb_tensorset_bind(tb_frame_tensorset(frame), "frame", nullptr, nullptr));
  EXPECT_EQ(daemon_.Stats().names(), 1U);
  CSet clone;
  Ok(tb_client_clone_tensorset(client_, tb_frame_tensorset(frame), nullptr, clone.out()));
  Ok(tb_tensorset_bind(clone, "a", nullptr, nullptr));
  EXPECT_EQ(ReadText(TensorAt(clone)), "one.");
}

TEST_F(CStreamTest, AnImportedPoolLendsTheCallersBuffers) {
  const std::vector<std::string> texts = {"zero", "one.", "two.", "3..."};
  std::vector<UniqueFd> buffers;
  for (const std::string& text : texts) {
    const int fd = buffers.emplace_back(MemfdWith(text)).get();
    Ok(tb_stream_options_add_imported_slot(stream_, &fd, 1));
  }
  Ok(tb_stream_options_set_depth(stream_, 1));
  Ok(tb_stream_options_set_loans(stream_, 1));
  const CPublisher publisher = NewStream("s", stream_);
  const CSubscriber subscriber = Subscribe("s");
  for (int i = 0; i < 4; ++i) {
    CLoan loan = Acquire(publisher);
    const uint32_t slot = tb_loan_slot(loan);
    Ok(tb_publisher_publish(publisher, loan.in_out(), nullptr, nullptr));
    EXPECT_EQ(TextOf(Receive(subscriber)), texts.at(slot));
  }
}

TEST_F(CStreamTest, TheDescriptorAndWaitAnyShowWhichStreamHasNews) {
  const CPublisher left = NewStream("left");
  const CPublisher right = NewStream("right");
  const CSubscriber quiet = Subscribe("left");
  const CSubscriber busy = Subscribe("right");
  Subscribe("right");  // By the time that this one is admitted, `busy` has had its wake-up.
  tb_subscriber* const both[] = {quiet, busy};
  pollfd news = {tb_subscriber_fd(busy), POLLIN, 0};
  size_t index = 9;
  EXPECT_EQ(poll(&news, 1, 0), 0);
  EXPECT_EQ(tb_subscriber_wait_any(both, 2, TB_MILLISECOND, &index), TB_DEADLINE_EXCEEDED);
  Publish(right, "one.");
  EXPECT_EQ(poll(&news, 1, 30000), 1);
  Ok(tb_subscriber_wait_any(both, 2, kPatienceNs, &index));
  EXPECT_EQ(index, 1U);
  EXPECT_C_ERROR(tb_subscriber_wait_any(nullptr, 0, 0, &index), kInvalidArgument, "1 to 1024");
}

TEST_F(CStreamTest, PublishingWaitsForTheReadyFence) {
  const CPublisher publisher = NewStream("s");
  const FakeFence fence;
  CLoan loan = Acquire(publisher);
  Ok(tb_publish_options_set_ready_fence(publish_, fence.fd()));
  Ok(tb_publish_options_set_timeout(publish_, TB_MILLISECOND));
  EXPECT_C_ERROR(tb_publisher_publish(publisher, loan.in_out(), publish_, nullptr),
                 kDeadlineExceeded, "fence");
  fence.Signal();
  Ok(tb_publisher_publish(publisher, loan.in_out(), publish_, nullptr));
}

TEST_F(CStreamTest, AFrameIsTheCallersUntilItsFenceIsTaken) {
  const CPublisher publisher = NewStream("s");
  const CSubscriber subscriber = Subscribe("s");
  const FakeFence fence;
  Publish(publisher, "one.");
  CFrame frame = Receive(subscriber);
  EXPECT_C_ERROR(tb_frame_release_after(frame.in_out(), -2, 0), kInvalidArgument, "sync_file");
  EXPECT_C_ERROR(tb_frame_release_after(frame.in_out(), fence.fd(), 0), kDeadlineExceeded, "fence");
  EXPECT_EQ(TextOf(frame), "one.");
  fence.Signal();
  Ok(tb_frame_release_after(frame.in_out(), fence.fd(), 0));
  EXPECT_EQ(frame.get(), nullptr);
}

TEST_F(CStreamTest, BothEndsHearThatTheyAreOrphaned) {
  const CPublisher publisher = NewStream("s");
  const CSubscriber subscriber = Subscribe("s");
  EXPECT_FALSE(tb_publisher_is_orphaned(publisher));
  EXPECT_FALSE(tb_subscriber_is_orphaned(subscriber));
  daemon_.Kill();
  EXPECT_TRUE(Eventually([&] {
    return tb_publisher_is_orphaned(publisher) && tb_subscriber_is_orphaned(subscriber);
  }));
  daemon_.Start();
}

TEST_F(CStreamTest, AStreamIsDescribedAndItsLayoutTravelsAsBytes) {
  const CPublisher publisher = NewStream("s1");
  Owned<tb_stream_description, tb_stream_description_free> stream;
  EXPECT_C_ERROR(tb_client_describe_stream(client_, "s", stream.out()), kNotFound, "no stream");
  Ok(tb_client_describe_stream(client_, "s1", stream.out()));
  CList list;
  Ok(tb_client_list_streams(client_, "", list.out()));
  EXPECT_EQ(tb_stream_description_id(stream), tb_list_generation(list, 0));
  EXPECT_STRNE(tb_list_writer(list, 0), "");
  EXPECT_EQ(tb_stream_description_depth(stream), 6);
  EXPECT_FALSE(tb_stream_description_allow_lossless(stream));

  const auto serialized = [](const tb_layout* layout) {
    size_t size = 0;
    Ok(tb_layout_serialize(layout, nullptr, 0, &size));
    std::string bytes(size, '\0');
    Ok(tb_layout_serialize(layout, bytes.data(), size, &size));
    return bytes;
  };
  const std::string bytes = serialized(tb_stream_description_layout(stream));
  CLayout layout;
  EXPECT_C_ERROR(tb_layout_deserialize("\xff", 1, layout.out()), kDataLoss, "");
  Ok(tb_layout_deserialize(bytes.data(), bytes.size(), layout.out()));
  CSet set;
  Ok(tb_client_create_tensorset(client_, layout, nullptr, set.out()));
  Ok(tb_tensorset_layout(set, layout.out()));
  EXPECT_EQ(serialized(layout), bytes);
}

#ifdef C_TEST_EXAMPLE
TEST_F(CStreamTest, TheExampleCarriesThreeFramesBetweenProcesses) {
  Process publisher({ProgramPath(C_TEST_EXAMPLE), "publish"});
  Process subscriber({ProgramPath(C_TEST_EXAMPLE), "subscribe"});
  EXPECT_EQ(subscriber.ReadAll(),
            "frame 1: 640x480, shade 10\nframe 2: 640x480, shade 20\nframe 3: 640x480, shade 30\n");
  EXPECT_EQ(subscriber.Wait(), 0);
  EXPECT_EQ(publisher.Wait(), 0);
}
#endif

}  // namespace
}  // namespace tensorbroker::test
