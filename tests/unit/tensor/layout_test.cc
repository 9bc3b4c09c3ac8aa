
#include <set>

#include "proto/layout_codec.h"
#include "tensorbroker/image.h"
#include "tests/support/status_matchers.h"
#include "tests/unit/tensor/models.h"

namespace tensorbroker::test {
namespace {

using testing::ElementsAre;
constexpr DType kU8 = DType::kUint8;
constexpr int64_t kHuge = int64_t{1} << 62;

TEST(LayoutTest, FillsInStridesOffsetsAndSizes) {
  const Layout layout = Must(Layout::Create(
      {.tensors = {{.dtype = DType::kFloat32, .shape = {2, 3}},
                   {.dtype = DType::kInt4, .shape = {2, 5}},
                   {.dtype = kU8, .shape = {2, 3}, .buffer = 1, .padding = {{1, 1}, {2, 3}}}}}));
  EXPECT_THAT(layout.tensors()[0].strides, ElementsAre(12, 4));
  EXPECT_THAT(layout.tensors()[1].strides, ElementsAre(3, 1));
  EXPECT_THAT(layout.tensors()[2].strides, ElementsAre(8, 1));
  EXPECT_EQ(layout.tensors()[1].offset, 64);
  EXPECT_EQ(layout.buffers()[0].size, 70);
  EXPECT_EQ(layout.buffers()[1].size, 32);
  EXPECT_EQ(layout.ToString(), "3 tensors in 2 buffers");
  EXPECT_EQ(Must(Layout::Create(layout.spec())), layout);
}

TEST(LayoutTest, TakesScalarsAndEmptyTensors) {
  EXPECT_EQ(Must(Layout::Create(LayoutOf({.dtype = DType::kFloat64}))).total_bytes(), 8);
  EXPECT_EQ(Must(Layout::Create(LayoutOf({.dtype = kU8, .shape = {0, 6}}))).total_bytes(), 0);
}

TEST(LayoutTest, NamesTheBadFieldOfATensor) {
  const std::pair<TensorSpec, const char*> cases[] = {
      {{.shape = {1}}, "dtype is unset"},
      {{kU8, {1, 1, 1, 1, 1, 1, 1, 1, 1}}, "shape has 9 axes"},
      {{kU8, {-1}}, "shape [-1] has a negative"},
      {{kU8, {kHuge, 4}}, "shape uint8[4611686018427387904,4] overflows"},
      {{kU8, {0, kHuge, kHuge}}, "shape uint8[0,"},
      {{kU8, {2, 2}, {1}}, "strides has 1 entries"},
      {{kU8, {2}, {-1}}, "strides [-1] must"},
      {{kU8, {1 << 30}, {int64_t{1} << 40}}, "strides [1099511627776] make"},
      {{DType::kInt4, {4}, {2}}, "strides [2] must end in 1"},
      {{.dtype = kU8, .shape = {4}, .offset = kNextOffset - 1}, "offset 18446744073709551614"},
      {{.dtype = kU8, .shape = {4}, .size = 3}, "size is 3 bytes"},
      {{.dtype = kU8, .buffer = kMaxBuffers}, "buffer is 16"},
      {{.dtype = kU8, .name = std::string(256, 'a')}, "name has 256 bytes"},
      {{.dtype = kU8, .name = "a\nb"}, "name \"a\\nb\""},
      {{.dtype = kU8, .axes = {Axis::kN}}, "axes has 1 entries"},
      {{.dtype = kU8, .shape = {1}, .padding = {{-1, 0}}}, "padding of -1"},
      {{.dtype = kU8, .quantization = {{1, 2}}}, "quantization.scales has 2"},
      {{.dtype = kU8, .shape = {3}, .quantization = {{1, 2}, {}, 0}}, "quantization.scales has 2"},
      {{.dtype = kU8, .quantization = {{1}, {}, 0}}, "quantization.axis is 0"},
      {{.dtype = kU8, .quantization = {{1}, {1, 2}}}, "quantization.zero_points"},
      {{.dtype = kU8, .quantization = {{std::nan("")}}}, "quantization.scales has nan"},
      {{.dtype = kU8, .quantization = Quantization::FromDivisor(0)}, "quantization.scales has inf"},
      {{.dtype = kU8, .tiling = Tiling{"t"}}, "size is 0"},
      {{.dtype = kU8, .output_slot = -2}, "output_slot is -2"}};
  for (const auto& [spec, text] : cases) {
    EXPECT_ERROR(Layout::Create(LayoutOf(spec)), kInvalidArgument,
                 std::string("tensors[0].") + text);
  }
}

TEST(LayoutTest, NamesTheBadFieldOfALayout) {
  const TensorSpec named = {.dtype = kU8, .name = "a"};
  const TensorSpec slotted = {.dtype = kU8, .output_slot = 1};
  const std::pair<LayoutSpec, const char*> cases[] = {
      {{}, "the layout is empty"},
      {{.tensors = {named, named}}, "tensors[1].name \"a\" is repeated"},
      {{.tensors = {slotted, slotted}}, "tensors[1].output_slot 1 is repeated"},
      {{.tensors = std::vector<TensorSpec>(kMaxTensors + 1)}, "tensors has 65537"},
      {{.buffers = {{}}, .metadata = {{"a", "\xff"}}}, "metadata[\"a\"] must be UTF-8"},
      {{.buffers = {{}}, .metadata = {{"a", std::string(kMaxLayoutMetadataBytes, '.')}}},
       "metadata has 1048577 bytes"},
      {{.buffers = std::vector<BufferSpec>(kMaxBuffers + 1)}, "buffers has 17"},
      {{.buffers = {{.alignment = 48}}}, "buffers[0].alignment"},
      {{.buffers = {{.alignment = 2 * kMaxAlignment}}}, "buffers[0].alignment"},
      {{.buffers = {{.memory_flags = 4}}}, "buffers[0].memory_flags"},
      {{.buffers = {{.size = 8}}, .segments = {{"s", 4, 5}}}, "segments[0].offset 4 + size 5"},
      {{.segments = {{"s"}, {"s"}}}, "segments[1].name \"s\" is repeated"},
      {{.tensors = {{.dtype = kU8, .name_id = 1}}, .name_table = {"a"}}, "name_id is 1"},
      {{.tensors = {{.dtype = kU8, .name = "b", .name_id = 0}}, .name_table = {"a"}}, "stands for"},
      {{.tensors = {named}, .image = ImageTag{PixelFormat::kRgb, 2, 2}}, "must be uint8[2,2,3]"},
      {Nv12(0, 2), "image.width"},
      {Rgb(kHuge, kHuge), "image.width"},
      {Nv12(2, 2, {.row_alignment = 0}), "row_alignment is 0"},
      {Nv12(4, 2, {.row_strides = {4, 3}}), "row_strides[1] is 3"}};
  for (const auto& [spec, text] : cases) EXPECT_ERROR(Layout::Create(spec), kInvalidArgument, text);
}

TEST(LayoutTest, RefusesATensorOneByteLargerThanItsBuffer) {
  LayoutSpec spec = {.tensors = {{kU8, {2, 3}, {8, 1}, 5}}, .buffers = {{.size = 16}}};
  EXPECT_OK(Layout::Create(spec));
  spec.buffers[0].size = 15;
  EXPECT_ERROR(Layout::Create(spec), kInvalidArgument, "leaves buffer 0, which has 15 bytes");
}

TEST(DTypeTest, ParsesNamesAndTokensInAnyCase) {
  for (int i = 1; i <= v1::DType_MAX; ++i) {
    const auto dtype = static_cast<DType>(i);
    EXPECT_EQ(Must(ParseDType(DTypeName(dtype))), dtype);
    const std::string wire = v1::DType_Name(static_cast<v1::DType>(i));
    EXPECT_EQ(Must(ParseDType(wire.substr(wire.find('_') + 1))), dtype);
  }
  EXPECT_EQ(Must(ParseDType("EVXX_BFLOAT16")), DType::kBfloat16);
  EXPECT_EQ(Must(ParseDType("Fp32")), DType::kFloat32);
  EXPECT_ERROR(ParseDType(""), kInvalidArgument, "is not a dtype");
}

TEST(QuantizationTest, ReadsBackAFixedPointPosition) {
  EXPECT_THAT(Quantization::FixedPoint(8).scales, ElementsAre(1.0 / 256));
  for (int p : {-3, 0, 8, 31}) EXPECT_EQ(Quantization::FixedPoint(p).fixed_point_position(), p);
  EXPECT_EQ(Quantization::FromDivisor(3).fixed_point_position(), std::nullopt);
}

TEST(ImageTest, PadsRowsAndPlanes) {
  const Layout nv12 =
      Must(Layout::Create(Nv12(1920, 1080, {.row_alignment = 256, .height_alignment = 16})));
  EXPECT_THAT(nv12.tensors()[1].strides, ElementsAre(2048, 2, 1));
  EXPECT_EQ(nv12.segments()[1], (SegmentSpec{"UV", 2048UL * 1088, 2048UL * 544}));
  EXPECT_EQ(nv12.ToString(), "NV12 1920x1080");
  EXPECT_EQ(Must(Layout::Create(I420(5, 3, {.plane_alignment = 4096}))).tensors()[2].offset, 8192);
}

TEST(ImageTest, RoundsOddSizesUp) {
  const std::pair<LayoutSpec, int> cases[] = {{Nv12(5, 3), 27}, {I420(5, 3), 27}, {Yuyv(5, 3), 36},
                                              {Rgb(5, 3), 45},  {Bgr(5, 3), 45},  {Rgba(5, 3), 60},
                                              {Gray8(5, 3), 15}};
  for (const auto& [spec, bytes] : cases)
    EXPECT_EQ(Must(Layout::Create(spec)).total_bytes(), bytes);
}

TEST(ImageTest, EachFormatHasANameOfItsOwnAndAFourcc) {
  std::set<uint32_t> fourccs;
  for (int number = 1; number <= v1::PixelFormat_MAX; ++number) {
    const auto format = static_cast<PixelFormat>(number);
    EXPECT_EQ("PIXEL_FORMAT_" + std::string(PixelFormatName(format)),
              v1::PixelFormat_Name(static_cast<v1::PixelFormat>(number)));
    EXPECT_EQ(Must(ParsePixelFormat(PixelFormatName(format))), format);
    EXPECT_TRUE(fourccs.insert(DrmFourcc(format)).second);
    for (const uint64_t modifier : {0, 7}) {
      const Layout layout =
          Must(Layout::Create(ImageLayout(format, 5, 3, {.drm_modifier = modifier})));
      EXPECT_EQ(DrmModifier(layout), modifier);
      EXPECT_EQ(Must(FromProto(ToProto(layout))), layout);
    }
  }
  EXPECT_ERROR(ParsePixelFormat("YUY2"), kInvalidArgument, " YUYV ");
}

TEST(LayoutCodecTest, KeepsEveryField) {
  const BufferSpec buffer = {0, 4096, {DeviceType::kMla, 1}, ~uint64_t{0}, kMemoryUncached};
  for (const LayoutSpec& spec :
       {YoloV9cSeg(), EfficientSam3(), I420(5, 3, {.buffer_per_plane = true, .buffer = buffer}),
        LayoutOf({.dtype = kU8, .size = 1, .tiling = Tiling{.tag = "drm", .drm_modifier = 7}}),
        LayoutOf(
            {.dtype = kU8, .shape = {2}, .quantization = {{1, 2}, {-3, 4}, 0}, .view = true})}) {
    const Layout layout = Must(Layout::Create(spec));
    EXPECT_EQ(Must(FromProto(ToProto(layout))), layout);
  }
}

TEST(LayoutCodecTest, RefusesUnknownEnumValues) {
  const v1::Layout good = ToProto(Must(Layout::Create(Gray8(2, 2))));
  std::vector<v1::Layout> bad(4, good);
  bad[0].mutable_tensors(0)->set_dtype(static_cast<v1::DType>(99));
  bad[1].mutable_tensors(0)->set_axes(0, static_cast<v1::Axis>(256));
  bad[2].mutable_buffers(0)->mutable_device()->set_type(static_cast<v1::DeviceType>(-1));
  bad[3].mutable_image()->set_format(static_cast<v1::PixelFormat>(99));
  for (const v1::Layout& message : bad)
    EXPECT_ERROR(FromProto(message), kInvalidArgument, "unknown");
}

TEST(LayoutCodecTest, TheMostTensorsWithTheMostNamesCanGoToTheDaemon) {
  LayoutSpec spec;
  for (size_t i = 0; i < kMaxTensors; ++i) {
    std::string name = std::to_string(i);
    name.resize(kMaxLayoutTextBytes / kMaxTensors, '.');
    spec.tensors.push_back({.dtype = DType::kBfloat16, .shape = {512, 512, 3, 3}, .name = name});
  }
  const Layout layout = Must(Layout::Create(spec));
  Must(CheckEncodedSize(ToProto(layout).ByteSizeLong()));
  EXPECT_EQ(layout.Find(spec.tensors.back().name), kMaxTensors - 1);
  spec.tensors.back().name += '.';
  EXPECT_ERROR(Layout::Create(spec), kInvalidArgument, "8388609 bytes");
}

TEST(LayoutCodecTest, RefusesOneScaleTooMany) {
  const TensorSpec most = {.dtype = kU8,
                           .shape = {kMaxScales},
                           .quantization = {std::vector<double>(kMaxScales, 1), {}, 0}};
  Must(Layout::Create(LayoutOf(most)));
  EXPECT_ERROR(Layout::Create({.tensors = {most, {.dtype = kU8, .quantization = {{1}}}}}),
               kInvalidArgument, "131073 scales");
}

TEST(LayoutCodecTest, MetadataIsAnyTextAndEachKeyComesOnce) {
  const Layout layout =
      Must(Layout::Create({.buffers = {{1}}, .metadata = {{"", "a\n\"ü"}, {"b", ""}}}));
  v1::Layout message = ToProto(layout);
  EXPECT_EQ(Must(ParseLayout(message.SerializeAsString())), layout);
  message.add_metadata()->set_key("b");
  EXPECT_ERROR(FromProto(message), kInvalidArgument, "repeated");
}

TEST(LayoutCodecTest, ATensorWithNoNameIsNamedByItsPosition) {
  const Layout layout =
      Must(Layout::Create({.tensors = {{kU8}, {kU8}, {.dtype = kU8, .name = "1"}}}));
  EXPECT_THAT((std::vector{layout.NameOf(0), layout.NameOf(1), layout.NameOf(2)}),
              testing::ElementsAre("0", "1_", "1"));
  EXPECT_EQ(layout.Find(""), std::nullopt);
}

}  // namespace
}  // namespace tensorbroker::test
