// Layouts, views and bytes from one process to another. Each test sends to the role above it.

#include <map>

#include "tests/support/stamp.h"
#include "tests/support/test_daemon.h"
#include "tests/unit/tensor/helpers.h"
#include "tests/unit/tensor/models.h"

namespace tensorbroker::test {
namespace {

using testing::ElementsAre;

class TensorSharingTest : public DaemonTest {
 protected:
  Publisher SubscribedStream(const LayoutSpec& spec) const {
    Publisher publisher =
        Must(client_.CreateStream("stream", {spec, /*depth=*/2, /*loans=*/1, /*slots=*/5}));
    Must(publisher.WaitForSubscribers(1, kPatience));
    return publisher;
  }

  const Client client_ = Connect();
};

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

LayoutSpec PaddedNv12(bool buffer_per_plane) {
  return Nv12(
      1920, 1080,
      {.row_alignment = 2048, .height_alignment = 1088, .buffer_per_plane = buffer_per_plane});
}

std::map<std::string, LayoutSpec> LayoutsThatCross() {
  return {{"YOLO's outputs", YoloV9cSeg()},
          {"SAM's outputs", EfficientSam3()},
          {"padded NV12 in one buffer", PaddedNv12(false)},
          {"padded NV12 in two buffers", PaddedNv12(true)},
          {"NV12 of an odd size", Nv12(451, 301, {.row_alignment = 4})}};
}

TB_ROLE(ExpectThePatternThreeWays) {
  const LayoutSpec spec = LayoutsThatCross().at(args[0]);
  const Client client = Connect();
  ExpectPatterned(Must(client.RedeemSet(args[1])), spec);
  ExpectPatterned(Must(client.OpenSet("set")), spec);
  ExpectPatterned(Must(Must(client.Subscribe("stream")).Receive(kPatience)), spec);
}

TEST_F(TensorSharingTest, ModelsOutputsAndPicturesCrossByTicketNameAndStream) {
  for (const auto& [label, spec] : LayoutsThatCross()) {
    ASSERT_TRUE(Eventually([this] { return daemon_.Stats().streams() == 0; }));
    const TensorSet set = Must(client_.Clone(Patterned(spec)));
    Must(set.Bind("set"));
    Process receiver = Spawn("ExpectThePatternThreeWays", {label, Must(set.Share())});
    Publisher publisher = SubscribedStream(spec);
    PublishPatterned(publisher);
    EXPECT_EQ(receiver.Wait(), 0) << label;
  }
}

TB_ROLE(HoldASmallFrameAndTakeALargeOne) {
  Subscriber subscriber = Must(Connect().Subscribe("stream"));
  const Frame small = Must(subscriber.Receive(kPatience));
  ExpectPatterned(Must(small.Clone()), Nv12(641, 479));
  Say("holding");
  ExpectPatterned(Must(subscriber.Receive(kPatience)), PaddedNv12(false));
  ExpectPatterned(small, Nv12(641, 479));
}

TEST_F(TensorSharingTest, AHeldFrameKeepsItsLayoutAfterAChangeOfResolution) {
  Process receiver = Spawn("HoldASmallFrameAndTakeALargeOne");
  Publisher publisher = SubscribedStream(Nv12(641, 479));
  PublishPatterned(publisher);
  ASSERT_EQ(receiver.ReadLine(), "holding");
  Must(publisher.SetLayout(PaddedNv12(false)));
  PublishPatterned(publisher);
  EXPECT_EQ(receiver.Wait(), 0);
}

TB_ROLE(UseAColumnOfAFrame) {
  const Client client = Connect();
  // The view outlives its frame and its subscriber.
  const Tensor column =
      Must(Must(Must(Must(client.Subscribe("stream")).Receive(kPatience)).tensor()).Select(1, 2));
  EXPECT_THAT(ValuesOf<float>(Must(column.Dequantize())), ElementsAre(1, 2.5));
  EXPECT_ERROR(column.Clear(), kPermissionDenied, "read-only");
  EXPECT_THAT(ValuesOf(Must(client.Redeem(Must(column.Share())))), ElementsAre(3, 6));
  EXPECT_THAT(ValuesOf(Must(client.Redeem(Must(Must(column.Clone()).Share())))), ElementsAre(3, 6));
}

TEST_F(TensorSharingTest, AFramesTensorsDoAllButWrite) {
  Process receiver = Spawn("UseAColumnOfAFrame");
  Publisher publisher = SubscribedStream(
      LayoutOf({.dtype = DType::kUint8, .shape = {2, 3}, .quantization = {{0.5}, {1}}}));
  Loan loan = Must(publisher.Acquire());
  Must(Must(loan.tensor()).CopyFrom(Counting({2, 3})));
  Must(publisher.Publish(std::move(loan)));
  EXPECT_EQ(receiver.Wait(), 0);
}

TB_ROLE(ReadAndClearAView) {
  const Client client = Connect();
  const Tensor v = Must(client.Redeem(args[0]));
  EXPECT_THAT(v.strides(), ElementsAre(4, 2));
  EXPECT_EQ(v.set().layout().total_bytes(), 8);
  EXPECT_THAT(ValuesOf(Must(client.Open("v"))), ElementsAre(2, 4, 6, 8));
  EXPECT_OK(v.Clear());
}

TEST_F(TensorSharingTest, AViewArrivesAsThatViewOfTheSameMemory) {
  const TensorSet set = Must(client_.CreateSet(Nv12(4, 4, {.buffer_per_plane = true})));
  const Tensor chroma = Must(set.tensor("UV"));
  Must(chroma.CopyFrom(Counting({2, 2, 2})));
  const Tensor v = Must(chroma.Select(2, 1));
  Must(v.Bind("v"));
  EXPECT_EQ(Spawn("ReadAndClearAView", {Must(v.Share(Access::kReadWrite))}).Wait(), 0);
  EXPECT_THAT(ValuesOf(chroma), ElementsAre(1, 0, 3, 0, 5, 0, 7, 0));
}

constexpr BufferSpec kFlaggedBuffer = {100,
                                       kMaxAlignment,
                                       {DeviceType::kMla, 1},
                                       uint64_t{1} << 63,
                                       kMemoryReadOnly | uint64_t{1} << 40};

TB_ROLE(ExpectTheFlaggedBuffer) {
  const Tensor tensor = Must(Connect().Redeem(args[0]));
  EXPECT_EQ(tensor.buffer(), kFlaggedBuffer);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(Must(tensor.Map(MapMode::kRead)).data()) % kMaxAlignment,
            0);
  EXPECT_THAT(ValuesOf(tensor), ElementsAre(1, 2));
  EXPECT_ERROR(tensor.Map(MapMode::kWrite), kPermissionDenied, "read-only");
}

TEST_F(TensorSharingTest, FlagsTravelAndAlignmentAndReadOnlyTakeEffect) {
  const TensorSet set = Must(client_.CreateSet({{Bytes(2)}, {kFlaggedBuffer}}));
  Must(Must(set.tensor()).CopyFrom(Counting({2})));
  EXPECT_EQ(Spawn("ExpectTheFlaggedBuffer", {Must(set.Share())}).Wait(), 0);
}

TB_ROLE(SayTheFirstAndLastByte) {
  const Tensor tensor = Must(Connect().Redeem(args[0]));
  const int64_t size = tensor.element_count();
  const auto ends = ValuesOf(Must(tensor.Slice(0, 0, size, size - 1)));
  Say(std::to_string(ends.at(0)) + " " + std::to_string(ends.at(1)));
}

TEST_F(TensorSharingTest, SharingALazyTensorAllocatesIt) {
  const Tensor tensor = Must(client_.CreateTensor(Bytes(2), {.lazy = true}));
  EXPECT_FALSE(tensor.allocated());
  EXPECT_EQ(Spawn("SayTheFirstAndLastByte", {Must(tensor.Share())}).ReadLine(), "0 0");
  EXPECT_TRUE(tensor.allocated());
}

void ExpectLastByteCrosses(const Client& client, int64_t size) {
  const Tensor tensor = Must(client.CreateTensor(Bytes(size)));
  *Must(Must(tensor.Map(MapMode::kWrite)).At<uint8_t>({size - 1})) = 42;
  EXPECT_EQ(Spawn("SayTheFirstAndLastByte", {Must(tensor.Share())}).ReadLine(), "0 42");
}

TEST_F(TensorSharingTest, TwoGibibytesAndOneByte) {
  ExpectLastByteCrosses(client_, (int64_t{2} << 30) + 1);
}

TEST_F(TensorSharingTest, FourGibibytesAndOneByte) {
  ExpectLastByteCrosses(client_, (int64_t{4} << 30) + 1);
}

}  // namespace
}  // namespace tensorbroker::test
