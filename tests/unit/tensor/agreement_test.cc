// Layouts that contradict themselves, and those that only seem to.

#include <random>
#include <set>

#include "proto/layout_codec.h"
#include "shm/layout/overlap.h"
#include "tensorbroker/image.h"
#include "tests/support/status_matchers.h"

namespace tensorbroker::test {
namespace {

TensorSpec InSegment(const char* segment, int64_t bytes, uint64_t offset = kNextOffset) {
  return {.dtype = DType::kUint8, .shape = {bytes}, .offset = offset, .segment_name = segment};
}

LayoutSpec WithSegments(std::vector<TensorSpec> tensors) {
  return {.tensors = std::move(tensors),
          .segments = {{"a", 0, 256}, {"b", 300, 200}, {"c", 8, 64, 1}}};
}

LayoutSpec Nv12WithChromaAt(uint64_t offset) {
  return Nv12(1920, 1080, {.row_strides = {2048, 2048}, .plane_offsets = {0, offset}});
}

// Each plane is {offset, bytes between rows, bytes between pixels}.
LayoutSpec Woven(PixelFormat format, int64_t side, std::vector<std::array<int64_t, 3>> planes) {
  LayoutSpec spec = ImageLayout(format, side, side);
  spec.segments.clear();
  for (size_t i = 0; i < planes.size(); ++i) {
    spec.tensors[i].offset = planes[i][0];
    spec.tensors[i].strides = {planes[i][1], planes[i][2]};
    spec.tensors[i].size = 0;
  }
  return spec;
}

TEST(AgreementTest, RefusesPlanesThatShareOneByte) {
  constexpr uint64_t kEndOfY = 1079 * 2048 + 1920;
  EXPECT_OK(Layout::Create(Nv12WithChromaAt(kEndOfY)));
  EXPECT_ERROR(Layout::Create(Nv12WithChromaAt(kEndOfY - 1)), kInvalidArgument,
               "tensors[1].offset 2211711 makes this plane overlap plane 0");
  EXPECT_ERROR(Layout::Create(I420(4, 4, {.plane_offsets = {0, 16, 16}})), kInvalidArgument,
               "overlap plane 1");
  EXPECT_OK(Layout::Create(Nv12(4, 4, {.buffer_per_plane = true, .plane_offsets = {0, 0}})));
}

TEST(AgreementTest, TakesInterleavedPlanesOfTheLargestPicture) {
  constexpr int64_t kSide = kMaxImageSide;
  constexpr int64_t kChroma = kSide * kSide;
  using F = PixelFormat;
  for (const LayoutSpec& spec : {
           Woven(F::kI420, kSide,
                 {{0, kSide, 1}, {kChroma, kSide, 1}, {kChroma + kSide / 2, kSide, 1}}),
           Woven(F::kI420, kSide,
                 {{0, kSide, 1}, {kChroma, kSide + 1, 2}, {kChroma + 1, kSide + 1, 2}}),
           Woven(F::kI420, kSide,
                 {{0, 2 * kSide, 1}, {kSide, 4 * kSide, 1}, {3 * kSide, 4 * kSide, 1}}),
           Woven(F::kI422, kSide, {{0, 2 * kSide, 2}, {1, 2 * kSide, 4}, {3, 2 * kSide, 4}}),
       }) {
    EXPECT_OK(Layout::Create(spec));
  }
}

TEST(AgreementTest, RefusesRowsThatOverlapButNotBroadcastOnes) {
  EXPECT_ERROR(Layout::Create(Woven(PixelFormat::kGray8, 8, {{0, 7, 1}})), kInvalidArgument,
               "rows or pixels");
  EXPECT_OK(Layout::Create(Woven(PixelFormat::kGray8, 8, {{0, 0, 1}})));
  EXPECT_OK(Layout::Create(Woven(PixelFormat::kGray8, 8, {{0, 1, 8}})));
}

TEST(AgreementTest, TakesViewsTiledPlanesTiedTensorsAndSlidingWindows) {
  LayoutSpec grey = I420(4, 4, {.plane_offsets = {0, 16, 16}});
  grey.tensors[2].view = true;
  EXPECT_OK(Layout::Create(grey));
  EXPECT_OK(Layout::Create(Nv12(64, 64, {.plane_offsets = {0, 128}, .drm_modifier = 7})));
  EXPECT_OK(Layout::Create({.tensors = {InSegment("", 8, 0), InSegment("", 8, 0)}}));
  EXPECT_OK(Layout::Create(LayoutOf({.dtype = DType::kUint8, .shape = {8, 3}, .strides = {1, 1}})));
}

TEST(AgreementTest, FindsTheOverlapsThatListingEveryByteDoes) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto below = [&random](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  const auto make = [&](std::set<int64_t>& bytes) {
    const int64_t width = 1 + below(2);
    TensorSpec tensor = {.dtype = width == 1 ? DType::kUint8 : DType::kUint16,
                         .shape = {below(5), 1 + below(4)},
                         .strides = {below(24), below(7)},
                         .offset = static_cast<uint64_t>(below(24))};
    for (int64_t i = 0; i < tensor.shape[0] * tensor.shape[1] * width; ++i) {
      const int64_t element = i / width;
      bytes.insert(static_cast<int64_t>(tensor.offset) +
                   element / tensor.shape[1] * tensor.strides[0] +
                   element % tensor.shape[1] * tensor.strides[1] + i % width);
    }
    return tensor;
  };
  for (int round = 0; round < 20'000; ++round) {
    std::set<int64_t> first;
    std::set<int64_t> second;
    const TensorSpec a = make(first);
    const TensorSpec b = make(second);
    first.merge(second);  // That leaves the bytes that both have.
    ASSERT_EQ(internal::ElementsOverlap(a, b), !second.empty()) << round;
  }
}

TEST(AgreementTest, PlacesATensorInItsSegmentAfterThoseThatAreThere) {
  const Layout layout = Must(
      Layout::Create(WithSegments({InSegment("", 4), InSegment("b", 4), InSegment("a", 70),
                                   InSegment("b", 4), InSegment("a", 4), InSegment("c", 64)})));
  std::vector<uint64_t> offsets;
  for (const TensorSpec& tensor : layout.tensors()) offsets.push_back(tensor.offset);
  EXPECT_THAT(offsets, testing::ElementsAre(0, 300, 64, 320, 192, 8));
  EXPECT_EQ(layout.tensors().back().buffer, 1);
}

TEST(AgreementTest, RefusesATensorOneByteOutsideItsSegment) {
  EXPECT_OK(Layout::Create(WithSegments({InSegment("b", 200, 300)})));
  for (const TensorSpec& tensor : {InSegment("b", 200, 299), InSegment("b", 200, 301),
                                   InSegment("b", 201), InSegment("c", 8, 8)}) {
    EXPECT_ERROR(Layout::Create(WithSegments({tensor})), kInvalidArgument, "leaves its segment");
  }
  EXPECT_ERROR(Layout::Create(WithSegments({InSegment("d", 1)})), kInvalidArgument,
               "no such segment");
  EXPECT_OK(Layout::Create(LayoutOf(InSegment("d", 1))));
}

TEST(AgreementTest, RefusesPaddingThatWouldLieOnElements) {
  TensorSpec tensor = {
      .dtype = DType::kUint8, .shape = {4, 4}, .strides = {6, 1}, .padding = {{}, {1, 1}}};
  EXPECT_OK(Layout::Create(LayoutOf(tensor)));
  tensor.strides[0] = 5;
  EXPECT_ERROR(Layout::Create(LayoutOf(tensor)), kInvalidArgument, "no room for the padding");
}

TEST(AgreementTest, AStoredContradictionOpensAsAViewAndIsThenValid) {
  LayoutSpec planes = Nv12WithChromaAt(uint64_t{1920} * 1080);
  LayoutSpec segments = WithSegments({InSegment("a", 4, 0), InSegment("b", 4, 64)});
  for (LayoutSpec* spec : {&planes, &segments}) {
    spec->tensors[1].view = true;
    const Layout expected = Must(Layout::Create(*spec));
    v1::Layout stored = ToProto(expected);
    stored.mutable_tensors(1)->clear_view();
    EXPECT_ERROR(FromProto(stored), kInvalidArgument, "tensors[1].offset");
    EXPECT_EQ(Must(ParseLayout(stored.SerializeAsString())), expected);
    stored.mutable_buffers(0)->set_size(1);
    EXPECT_ERROR(FromStoredProto(stored), kInvalidArgument, "leaves buffer 0");
  }
}

}  // namespace
}  // namespace tensorbroker::test
