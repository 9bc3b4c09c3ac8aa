// Layouts, views and bytes from one process to another.

#include <cstdlib>
#include <filesystem>

#include "tensorbroker/client.h"
#include "tests/support/process.h"
#include "tests/support/test_daemon.h"
#include "tests/unit/tensor/helpers.h"
#include "tests/unit/tensor/models.h"

namespace tensorbroker::test {
namespace {

using testing::ElementsAre;
constexpr absl::Duration kWait = absl::Seconds(60);

// This process is the sender. The receiver is this same test, run again.
void RunInTwoProcesses(const std::function<void(const Client&)>& sender,
                       const std::function<void(const Client&)>& receiver) {
  if (std::getenv("TENSOR_TEST_RECEIVER") != nullptr) return receiver(Connect());
  const TestDaemon daemon;
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  Process other({std::filesystem::read_symlink("/proc/self/exe").string(),
                 std::string("--gtest_filter=") + test.test_suite_name() + "." + test.name()},
                {.environment = {"TENSOR_TEST_RECEIVER=1"}});
  EXPECT_NO_THROW(sender(Connect()));
  const std::string output = other.ReadAll();
  EXPECT_EQ(other.Wait(), 0) << output;
  EXPECT_THAT(output, testing::HasSubstr("[  PASSED  ] 1 test."));
}

// A ticket can go by any means; here it goes as the bytes of a named tensor.
void SendTicket(const Client& client, const std::string& ticket) {
  const Tensor text = Must(client.CreateTensor({DType::kUint8, {std::ssize(ticket)}}));
  Must(text.CopyFrom(ticket.data(), ticket.size()));
  Must(text.Bind("ticket"));
}

std::string ReceiveTicket(const Client& client) {
  const std::vector<char> text = ValuesOf<char>(Must(client.Open("ticket", {.wait = kWait})));
  return {text.begin(), text.end()};
}

TensorSet Patterned(const LayoutSpec& spec) {
  TensorSet set = Must(TensorSet::CreateLocal(spec));
  FillPattern(set);
  return set;
}

void ExpectPatterned(const TensorSet& set, const LayoutSpec& spec) {
  const TensorSet expected = Patterned(spec);
  ASSERT_TRUE(set.layout() == expected.layout()) << set.layout().ToString();
  for (size_t i = 0; i < set.layout().buffers().size(); ++i) {
    EXPECT_TRUE(BytesOf(set, i) == BytesOf(expected, i)) << "buffer " << i;
  }
}

void PublishPatterned(Publisher& publisher) {
  Loan loan = Must(publisher.Acquire());
  FillPattern(loan);
  Must(publisher.Publish(std::move(loan)));
}

Publisher SubscribedStream(const Client& client, const LayoutSpec& spec) {
  Publisher publisher =
      Must(client.CreateStream("stream", {spec, /*depth=*/2, /*loans=*/1, /*slots=*/5}));
  Must(publisher.WaitForSubscribers(1, kWait));
  return publisher;
}

// Keeps a publisher there until its subscriber has what it needs.
void SayDone(const Client& client) { Must(Must(client.CreateTensor({DType::kBool})).Bind("done")); }
void AwaitDone(const Client& client) { Must(client.Open("done", {.wait = kWait})); }

LayoutSpec PaddedNv12(bool buffer_per_plane) {
  return Nv12(
      1920, 1080,
      {.row_alignment = 2048, .height_alignment = 1088, .buffer_per_plane = buffer_per_plane});
}

void ExpectCrossesByTicketNameAndStream(const LayoutSpec& spec) {
  RunInTwoProcesses(
      [&](const Client& client) {
        const TensorSet set = Must(client.Clone(Patterned(spec)));
        SendTicket(client, Must(set.Share()));
        Must(set.Bind("set"));
        Publisher publisher = SubscribedStream(client, spec);
        PublishPatterned(publisher);
        AwaitDone(client);
      },
      [&](const Client& client) {
        ExpectPatterned(Must(client.RedeemSet(ReceiveTicket(client))), spec);
        ExpectPatterned(Must(client.OpenSet("set", {.wait = kWait})), spec);
        ExpectPatterned(Must(Must(client.Subscribe("stream")).Receive(kWait)), spec);
        SayDone(client);
      });
}

TEST(TensorSharingTest, YoloOutputsCrossIntact) {
  ExpectCrossesByTicketNameAndStream(YoloV9cSeg());
}
TEST(TensorSharingTest, SamOutputsCrossIntact) {
  ExpectCrossesByTicketNameAndStream(EfficientSam3());
}
TEST(TensorSharingTest, PaddedNv12CrossesInOneBuffer) {
  ExpectCrossesByTicketNameAndStream(PaddedNv12(false));
}
TEST(TensorSharingTest, PaddedNv12CrossesInTwoBuffers) {
  ExpectCrossesByTicketNameAndStream(PaddedNv12(true));
}
TEST(TensorSharingTest, OddSizedNv12Crosses) {
  ExpectCrossesByTicketNameAndStream(Nv12(451, 301, {.row_alignment = 4}));
}

TEST(TensorSharingTest, AHeldFrameKeepsItsLayoutAfterAChangeOfResolution) {
  RunInTwoProcesses(
      [](const Client& client) {
        Publisher publisher = SubscribedStream(client, Nv12(641, 479));
        PublishPatterned(publisher);
        Must(client.OpenSet("held", {.wait = kWait}));
        Must(publisher.SetLayout(PaddedNv12(false)));
        PublishPatterned(publisher);
        AwaitDone(client);
      },
      [](const Client& client) {
        Subscriber subscriber = Must(client.Subscribe("stream"));
        const Frame small = Must(subscriber.Receive(kWait));
        Must(Must(small.Clone()).Bind("held"));
        ExpectPatterned(Must(subscriber.Receive(kWait)), PaddedNv12(false));
        ExpectPatterned(small, Nv12(641, 479));
        SayDone(client);
      });
}

TEST(TensorSharingTest, AFramesTensorsDoAllButShare) {
  const TensorSpec spec = {.dtype = DType::kUint8, .shape = {2, 3}, .quantization = {{0.5}, {1}}};
  RunInTwoProcesses(
      [&](const Client& client) {
        Publisher publisher = SubscribedStream(client, LayoutOf(spec));
        Loan loan = Must(publisher.Acquire());
        Must(Must(loan.tensor()).CopyFrom(Counting({2, 3})));
        Must(publisher.Publish(std::move(loan)));
        AwaitDone(client);
      },
      [](const Client& client) {
        // The view outlives its frame and its subscriber.
        const Tensor column =
            Must(Must(Must(Must(client.Subscribe("stream")).Receive(kWait)).tensor()).Select(1, 2));
        EXPECT_THAT(ValuesOf<float>(Must(column.Dequantize())), ElementsAre(1, 2.5));
        EXPECT_ERROR(column.Clear(), kPermissionDenied, "read-only");
        EXPECT_ERROR(column.Share(), kFailedPrecondition, "Clone");
        EXPECT_THAT(ValuesOf(Must(client.Redeem(Must(Must(column.Clone()).Share())))),
                    ElementsAre(3, 6));
        SayDone(client);
      });
}

TEST(TensorSharingTest, AViewArrivesAsThatViewOfTheSameMemory) {
  RunInTwoProcesses(
      [](const Client& client) {
        const TensorSet set = Must(client.CreateSet(Nv12(4, 4, {.buffer_per_plane = true})));
        const Tensor chroma = Must(set.tensor("UV"));
        Must(chroma.CopyFrom(Counting({2, 2, 2})));
        const Tensor v = Must(chroma.Select(2, 1));
        Must(v.Bind("v"));
        SendTicket(client, Must(v.Share(Access::kReadWrite)));
        AwaitDone(client);
        EXPECT_THAT(ValuesOf(chroma), ElementsAre(1, 0, 3, 0, 5, 0, 7, 0));
      },
      [](const Client& client) {
        const Tensor v = Must(client.Redeem(ReceiveTicket(client)));
        EXPECT_THAT(v.strides(), ElementsAre(4, 2));
        EXPECT_EQ(v.set().layout().total_bytes(), 8);
        EXPECT_THAT(ValuesOf(Must(client.Open("v"))), ElementsAre(2, 4, 6, 8));
        EXPECT_OK(v.Clear());
        SayDone(client);
      });
}

TEST(TensorSharingTest, FlagsTravelAndAlignmentAndReadOnlyTakeEffect) {
  const BufferSpec buffer = {100,
                             kMaxAlignment,
                             {DeviceType::kMla, 1},
                             uint64_t{1} << 63,
                             kMemoryReadOnly | uint64_t{1} << 40};
  RunInTwoProcesses(
      [&](const Client& client) {
        const TensorSet set = Must(client.CreateSet({{{DType::kUint8, {2}}}, {buffer}}));
        Must(Must(set.tensor()).CopyFrom(Counting({2})));
        SendTicket(client, Must(set.Share()));
      },
      [&](const Client& client) {
        const Tensor tensor = Must(client.Redeem(ReceiveTicket(client)));
        EXPECT_EQ(tensor.buffer(), buffer);
        EXPECT_EQ(
            reinterpret_cast<uintptr_t>(Must(tensor.Map(MapMode::kRead)).data()) % kMaxAlignment,
            0);
        EXPECT_THAT(ValuesOf(tensor), ElementsAre(1, 2));
        EXPECT_ERROR(tensor.Map(MapMode::kWrite), kPermissionDenied, "read-only");
      });
}

TEST(TensorSharingTest, SharingALazyTensorAllocatesIt) {
  RunInTwoProcesses(
      [](const Client& client) {
        const Tensor tensor = Must(client.CreateTensor({DType::kUint8, {2}}, {.lazy = true}));
        EXPECT_FALSE(tensor.allocated());
        SendTicket(client, Must(tensor.Share()));
        EXPECT_TRUE(tensor.allocated());
      },
      [](const Client& client) {
        EXPECT_THAT(ValuesOf(Must(client.Redeem(ReceiveTicket(client)))), ElementsAre(0, 0));
      });
}

void ExpectLastByteCrosses(int64_t size) {
  RunInTwoProcesses(
      [&](const Client& client) {
        const Tensor tensor = Must(client.CreateTensor({DType::kUint8, {size}}));
        *Must(Must(tensor.Map(MapMode::kWrite)).At<uint8_t>({size - 1})) = 42;
        SendTicket(client, Must(tensor.Share()));
      },
      [&](const Client& client) {
        const Tensor tensor = Must(client.Redeem(ReceiveTicket(client)));
        EXPECT_THAT(ValuesOf(Must(tensor.Slice(0, 0, size, size - 1))), ElementsAre(0, 42));
      });
}

TEST(TensorSharingTest, TwoGibibytesAndOneByte) { ExpectLastByteCrosses((int64_t{2} << 30) + 1); }
TEST(TensorSharingTest, FourGibibytesAndOneByte) { ExpectLastByteCrosses((int64_t{4} << 30) + 1); }

}  // namespace
}  // namespace tensorbroker::test
