// Views, patches, element pointers, SetShape and Clear.

#include "tensorbroker/image.h"
#include "tests/unit/tensor/helpers.h"
#include "tests/unit/tensor/models.h"

namespace tensorbroker::test {
namespace {

using testing::Each;
using testing::ElementsAre;

TEST(PatchTest, ChecksCountsAndLocates) {
  const Patch patch = {{1, 2}, {3, 5}};
  EXPECT_OK(patch.Check({3, 5}));
  EXPECT_ERROR(patch.Check({3, 4}), kOutOfRange, "on axis 1");
  EXPECT_ERROR(patch.Check({3}), kInvalidArgument, "each axis");
  EXPECT_ERROR((Patch{{1}, {1}}.Check({3})), kOutOfRange, "start < end");
  EXPECT_EQ(Must(patch.Count()), 6);
  EXPECT_THAT(Must(patch.IndexOf(4)), ElementsAre(2, 3));
  EXPECT_ERROR(patch.IndexOf(6), kOutOfRange, "a patch of 6");
  EXPECT_THAT(Must(patch.OffsetsOf(4, {20, 4}, {12, 4})), testing::FieldsAre(52, 16));
}

TEST(ViewTest, DescribesItselfWithItsOwnScalesAndAxes) {
  const Tensor tensor = Counting(
      {4, 3}, {.axes = {Axis::kC, Axis::kW}, .quantization = {{1, 2, 3, 4}, {5, 6, 7, 8}, 0}});
  const Tensor odd = Must(Must(tensor.Slice(0, 1, 4, 2)).Transpose({1, 0}));
  const TensorSpec spec = odd.layout().tensors()[0];
  EXPECT_EQ(spec.quantization, (Quantization{{2, 4}, {6, 8}, 1}));
  EXPECT_THAT(spec.axes, ElementsAre(Axis::kW, Axis::kC));
  EXPECT_EQ(spec.offset, 3);
  EXPECT_EQ(Must(odd.Select(1, 1)).quantization(), (Quantization{{4}, {8}}));
  EXPECT_ERROR(tensor.Slice(2, 0, 0), kOutOfRange, "axis 2");
  EXPECT_ERROR(tensor.Select(0, 4), kOutOfRange, "no index 4");
  EXPECT_ERROR(tensor.Transpose({0, 0}), kInvalidArgument, "once");
}

TEST(ViewTest, OfASetHasOnlyItsOwnBuffer) {
  const Layout layout = Must(Must(TensorSet::CreateLocal(EfficientSam3())).tensor(1)).layout();
  EXPECT_EQ(layout.ToString(), "bfloat16[1,192,192,200]");
  EXPECT_EQ(layout.total_bytes(), 14745600);
}

TEST(ViewTest, OfWholePixelsKeepsThePixelFormat) {
  const Tensor picture = Must(Must(TensorSet::CreateLocal(Bgr(3, 8))).tensor());
  const Tensor crop = Must(picture.View({{1, 1, 0}, {5, 3, 3}}));
  EXPECT_EQ(crop.layout().ToString(), "BGR 2x4");
  EXPECT_EQ(Must(crop.Clone()).layout().ToString(), "BGR 2x4");
  EXPECT_EQ(Must(picture.Transpose({1, 0, 2})).layout().ToString(), "BGR 8x3");
  EXPECT_EQ(Must(picture.Transpose({0, 2, 1})).layout().ToString(), "uint8[8,3,3]");
  EXPECT_EQ(Must(picture.Slice(2, 0, 2)).layout().ToString(), "uint8[8,3,2]");
  EXPECT_EQ(Must(picture.Slice(0, 0, 0)).layout().ToString(), "uint8[0,3,3]");
  EXPECT_EQ(Must(picture.Select(2, 0)).layout().ToString(), "uint8[8,3]");
  const Tensor yuyv = Must(Must(TensorSet::CreateLocal(Yuyv(4, 2))).tensor());
  EXPECT_EQ(Must(yuyv.Clone()).layout().ToString(), "YUYV 4x2");
  EXPECT_EQ(Must(yuyv.Slice(1, 1, 3)).layout().ToString(), "uint8[2,2,2]");
}

TEST(MappingTest, ChecksTypeModeIndexAndAlignment) {
  const Tensor tensor = TensorWith<float>({DType::kFloat32, {2, 2}}, {1, 2, 3, 4});
  const TensorMapping all = Must(tensor.Map(MapMode::kRead));
  const TensorMapping column = Must(tensor.MapPatch({{0, 1}, {2, 2}}, MapMode::kReadWrite));
  *Must(column.At<float>({1, 0})) = 9;
  EXPECT_THAT(Must(all.elements<const float>()), ElementsAre(1, 2, 3, 9));
  EXPECT_EQ(Must(all.data(DType::kFloat32)), all.data());
  EXPECT_ERROR(all.data<const int32_t>(), kInvalidArgument, "float32, not int32");
  EXPECT_ERROR(all.data<float>(), kPermissionDenied, "const");
  EXPECT_ERROR(all.At({2, 0}), kOutOfRange, "[2,0]");
  EXPECT_ERROR(column.elements<float>(), kFailedPrecondition, "not contiguous");
  const Tensor shifted = Must(Tensor::CreateLocal({.dtype = DType::kFloat32, .offset = 1}));
  EXPECT_ERROR(Must(shifted.Map(MapMode::kWrite)).data<float>(), kFailedPrecondition, "4 bytes");
}

TEST(SetShapeTest, ChangesOneHandleWithinItsCapacity) {
  const Tensor original = Counting({2, 3});
  Tensor tensor = original;
  ASSERT_OK(tensor.SetShape({2}));
  EXPECT_THAT(ValuesOf(tensor), ElementsAre(1, 2));
  ASSERT_OK(tensor.SetShape({3, 2}));
  EXPECT_THAT(original.shape(), ElementsAre(2, 3));
  EXPECT_OK(Counting({2}, {.size = 9}).SetShape({3, 3}));
  EXPECT_ERROR(tensor.SetShape({7}), kOutOfRange, "room for 6");
  EXPECT_ERROR(Must(tensor.Select(0, 2)).SetShape({3}), kOutOfRange, "room for 2");
  EXPECT_ERROR(Must(tensor.Select(1, 0)).SetShape({3}), kFailedPrecondition, "contiguous");
  EXPECT_ERROR(Counting({2}, {.quantization = {{1, 2}, {}, 0}}).SetShape({1}), kInvalidArgument,
               "scale");
}

TEST(CopyTest, RefusesWhatDoesNotFit) {
  uint8_t bytes[6];
  const Tensor tensor = Counting({2, 3});
  EXPECT_ERROR(tensor.CopyFrom(Counting({3, 2})), kInvalidArgument, "uint8[3,2] to uint8[2,3]");
  EXPECT_ERROR(tensor.CopyTo(bytes, 5), kInvalidArgument, "needs 6");
  EXPECT_ERROR(tensor.CopyTo(bytes, 6, {4, 1}), kInvalidArgument, "needs 7");
  EXPECT_ERROR(tensor.CopyFrom(bytes, 6, {-3, 1}), kInvalidArgument, "strides");
}

TEST(CopyTest, TransposesInPlace) {
  const Tensor tensor = Counting({2, 2});
  ASSERT_OK(tensor.CopyFrom(Must(tensor.Transpose({1, 0}))));
  EXPECT_THAT(ValuesOf(tensor), ElementsAre(1, 3, 2, 4));
}

TEST(CopyTest, ContiguousCopiesOnlyWhenItMust) {
  const Tensor tensor = Counting({2, 3});
  EXPECT_EQ(Must(Must(tensor.Contiguous()).Map(MapMode::kRead)).data(),
            Must(tensor.Map(MapMode::kRead)).data());
  EXPECT_THAT(BytesOf(Must(Must(tensor.Select(1, 1)).Contiguous()).set()), ElementsAre(2, 5));
  EXPECT_EQ(Must(tensor.CloneTo({.device = {DeviceType::kCvu, 1}})).buffer().device.ToString(),
            "cvu:1");
}

TEST(ClearTest, ZeroesPaddingAndRowGaps) {
  for (const TensorSpec& spec : {TensorSpec{.padding = {{1, 1}, {1, 2}}}, {.strides = {8, 1}}}) {
    const Tensor tensor = Counting({2, 2}, spec);
    FillPattern(tensor.set());
    ASSERT_OK(tensor.Clear());
    EXPECT_THAT(BytesOf(tensor.set()), Each(0));
  }
}

TEST(ClearTest, SparesOtherTensorsAndTheCallersBytes) {
  uint8_t bytes[4] = {1, 2, 3, 4};
  ASSERT_OK(Must(Tensor::Wrap({DType::kUint8, {2}, {2}}, {bytes, 4})).Clear());
  EXPECT_THAT(bytes, ElementsAre(0, 2, 0, 4));
  const TensorSet interleaved =
      Must(TensorSet::CreateLocal({{{DType::kUint8, {2}, {2}, 0}, {DType::kUint8, {2}, {2}, 1}}}));
  ASSERT_OK(Must(interleaved.tensor(1)).CopyFrom(Counting({2})));
  ASSERT_OK(Must(interleaved.tensor(0)).Clear());
  EXPECT_THAT(BytesOf(interleaved), ElementsAre(0, 1, 0, 2));
}

TEST(TiledTest, GivesRawBytesAndNoElements) {
  const TensorSet set = Must(TensorSet::CreateLocal(YoloV9cSeg()));
  FillPattern(set);
  const Tensor tiled = Must(set.tensor("bbox_2"));
  const TensorMapping raw = Must(tiled.Map(MapMode::kRead));
  EXPECT_EQ(raw.size(), 25600);
  EXPECT_EQ(Must(Must(tiled.Clone()).Map(MapMode::kRead)).bytes(), raw.bytes());
  for (const absl::Status& status :
       {raw.At({0, 0, 0, 0}).status(), raw.data<const int8_t>().status(), tiled.Print(std::cout),
        tiled.Dequantize().status(), tiled.Select(0, 0).status(), tiled.CopyTo(nullptr, 0)}) {
    EXPECT_ERROR(status, kFailedPrecondition, "tiled");
  }
}

}  // namespace
}  // namespace tensorbroker::test
