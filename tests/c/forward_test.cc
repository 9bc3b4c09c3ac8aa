// Forwarding, views, and a frame's sources and metadata, through the C API.

#include <array>

#include "tests/c/c_test.h"

namespace tensorbroker::test {
namespace {

using Box = std::array<double, 4>;
using Ids = std::vector<std::pair<uint64_t, uint64_t>>;

// "camera" has grey pictures that are too large to be copied, and "stage" has no layout.
class CForwardTest : public CTest {
 protected:
  static constexpr int64_t kSide = 512;

  CForwardTest() {
    CLayout picture;
    Ok(tb_layout_create_image(TB_PIXEL_FORMAT_GRAY8, kSide, kSide, nullptr, picture.out()));
    Ok(tb_client_create_stream(client_, "camera", picture, nullptr, camera_.out()));
    Ok(tb_client_create_stream(client_, "stage", nullptr, nullptr, stage_.out()));
    Ok(tb_client_subscribe(client_, "camera", nullptr, frames_.out()));
    Ok(tb_client_subscribe(client_, "stage", nullptr, results_.out()));
    Ok(tb_publish_options_create(options_.out()));
  }

  void TearDown() override {
    results_.reset();
    stage_.reset();
    frames_.reset();
    camera_.reset();
    CTest::TearDown();
  }

  static uint8_t Pixel(int64_t x, int64_t y) { return static_cast<uint8_t>(x + 7 * y); }

  // It is published with `options_`, which are then reset.
  CFrame Capture(const tb_metadata* metadata = nullptr) {
    CLoan loan = Acquire(camera_);
    void* pixels = nullptr;
    Ok(tb_loan_bytes(loan, 0, &pixels, nullptr));
    for (int64_t i = 0; i < kSide * kSide; ++i)
      static_cast<uint8_t*>(pixels)[i] = Pixel(i % kSide, i / kSide);
    if (metadata != nullptr) Ok(tb_loan_set_metadata(loan, metadata));
    Ok(tb_publisher_publish(camera_, loan.in_out(), options_, nullptr));
    Ok(tb_publish_options_reset(options_));
    return Receive(frames_);
  }

  CFrame Forward(const tb_tensorset* set, const tb_metadata* metadata = nullptr,
                 tb_loan** tensors = nullptr) {
    uint64_t sequence = 0;
    Ok(tb_publisher_forward(stage_, set, tensors, metadata, options_, &sequence));
    CFrame frame = Receive(results_);
    EXPECT_EQ(tb_frame_sequence(frame), sequence);
    return frame;
  }

  static CSet Crop(const tb_frame* frame, const Box& box) {
    CSet crop;
    Ok(tb_tensorset_crop(tb_frame_tensorset(frame), box[0], box[1], box[2], box[3], crop.out()));
    return crop;
  }

  // The element at `index`, whose other axes are at 0.
  static uint8_t At(const tb_tensor* tensor, const Dims& index) {
    CMapping mapping;
    Ok(tb_tensor_map(tensor, TB_MAP_READ, mapping.out()));
    const auto* element = static_cast<const uint8_t*>(tb_mapping_data(mapping));
    for (size_t axis = 0; axis < index.size(); ++axis)
      element += index[axis] * tb_tensor_strides(tensor)[axis];
    return *element;
  }

  static uint64_t BufferOf(const tb_frame* frame) {
    CExport exported;
    Ok(tb_tensor_export(TensorAt(tb_frame_tensorset(frame)), TB_MAP_READ, exported.out()));
    return tb_export_buffer_id(exported);
  }

  static CMetadata Region(const char* label, const Box& box) {
    CMetadata metadata;
    Ok(tb_metadata_create(metadata.out()));
    Ok(tb_metadata_add_region(metadata, label, box[0], box[1], box[2], box[3]));
    return metadata;
  }

  static CMetadata MetadataOf(const tb_frame* frame) {
    CMetadata metadata;
    Ok(tb_frame_metadata(frame, metadata.out()));
    return metadata;
  }

  static Box BoxOf(const tb_metadata* metadata, size_t region) {
    double x = 0, y = 0, width = 0, height = 0;
    EXPECT_TRUE(tb_metadata_region_box(metadata, region, &x, &y, &width, &height));
    return {x, y, width, height};
  }

  static std::string LabelsOf(const tb_frame* frame) {
    const CMetadata metadata = MetadataOf(frame);
    std::string labels;
    for (size_t region = 0; region < tb_metadata_region_count(metadata); ++region)
      labels += tb_metadata_region_label(metadata, region);
    return labels;
  }

  static std::string UserDataOf(const tb_frame* frame) {
    return {static_cast<const char*>(tb_frame_user_data(frame)), tb_frame_user_data_size(frame)};
  }

  static Ids::value_type IdOf(const tb_frame* frame) {
    return {tb_frame_stream_id(frame), tb_frame_sequence(frame)};
  }

  static Ids SourcesOf(const tb_frame* frame) {
    Ids ids(tb_frame_source_count(frame));
    for (size_t i = 0; i < ids.size(); ++i)
      EXPECT_TRUE(tb_frame_source(frame, i, &ids[i].first, &ids[i].second));
    EXPECT_FALSE(tb_frame_source(frame, ids.size(), nullptr, nullptr));
    return ids;
  }

  CPublisher camera_;
  CPublisher stage_;
  CSubscriber frames_;
  CSubscriber results_;
  CPublishOptions options_;
};

TEST_F(CForwardTest, AFrameKeepsItsMemoryAndItsStory) {
  Ok(tb_publish_options_set_timestamp(options_, 1234));
  Ok(tb_publish_options_set_user_data(options_, "mine", 4));
  const CFrame frame = Capture(Region("a", {}));
  const CFrame forwarded = Forward(tb_frame_tensorset(frame), Region("b", {}));
  EXPECT_EQ(BufferOf(forwarded), BufferOf(frame));
  EXPECT_EQ(tb_frame_timestamp(forwarded), 1234);
  EXPECT_EQ(UserDataOf(forwarded), "mine");
  EXPECT_EQ(SourcesOf(forwarded), Ids{IdOf(frame)});
  EXPECT_EQ(LabelsOf(forwarded), "ab");

  Ok(tb_publish_options_set_timestamp(options_, 0));
  Ok(tb_publish_options_set_user_data(options_, nullptr, 0));
  Ok(tb_publish_options_set_source(options_, 5, 6));
  Ok(tb_publish_options_set_keep_metadata(options_, false));
  const CFrame changed = Forward(tb_frame_tensorset(frame), Region("b", {}));
  EXPECT_EQ(tb_frame_timestamp(changed), 0);
  EXPECT_EQ(UserDataOf(changed), "");
  EXPECT_EQ(SourcesOf(changed), (Ids{{5, 6}}));
  EXPECT_EQ(LabelsOf(changed), "b");
}

TEST_F(CForwardTest, ALoanAddsTensorsAndIsFreedOnlyOnSuccess) {
  CLoan loan;
  Ok(tb_publisher_acquire_with_layout(stage_, BytesLayout(4), kPatienceNs, loan.out()));
  WriteText(TensorAt(tb_loan_tensorset(loan)), "mask");
  const CFrame frame = Capture();
  EXPECT_C_ERROR(tb_publisher_forward(stage_, tb_frame_tensorset(frame), loan.in_out(),
                                      Region("a", {0, 0, -1, 0}), nullptr, nullptr),
                 kInvalidArgument, "negative");
  ASSERT_NE(loan.get(), nullptr);

  const CFrame forwarded = Forward(tb_frame_tensorset(frame), nullptr, loan.in_out());
  EXPECT_EQ(loan.get(), nullptr);
  const tb_tensorset* const set = tb_frame_tensorset(forwarded);
  EXPECT_EQ(tb_tensorset_pixel_format(set), TB_PIXEL_FORMAT_GRAY8);
  EXPECT_EQ(At(TensorAt(set), {3, 2}), Pixel(2, 3));
  EXPECT_EQ(ReadText(TensorAt(set, 1)), "mask");
}

TEST_F(CForwardTest, ACropIsAPictureWhoseRegionsHaveMoved) {
  const CFrame frame = Capture(Region("a", {12, 18.5, 3, 4}));
  const CFrame forwarded = Forward(Crop(frame, {10.5, 20, 30, 1000}));
  const tb_tensorset* const set = tb_frame_tensorset(forwarded);
  EXPECT_EQ(tb_tensorset_image_width(set), 31);
  EXPECT_EQ(tb_tensorset_image_height(set), kSide - 20);
  EXPECT_EQ(At(TensorAt(set), {1, 2}), Pixel(12, 21));
  EXPECT_EQ(BoxOf(MetadataOf(forwarded), 0), (Box{2, -1.5, 3, 4}));
  CSet none;
  EXPECT_C_ERROR(tb_tensorset_crop(set, 31, 0, 1, 1, none.out()), kOutOfRange, "no pixel");
}

TEST_F(CForwardTest, PartsArriveAsOneFrame) {
  const CFrame left = Capture(), right = Capture();
  const CSet crop = Crop(left, {4, 5, 6, 7});
  const tb_tensorset* const parts[] = {crop, tb_frame_tensorset(right)};
  Ok(tb_publisher_forward_parts(stage_, parts, 2, nullptr, nullptr, nullptr, nullptr));
  const CFrame pair = Receive(results_);
  EXPECT_EQ(SourcesOf(pair), (Ids{IdOf(left), IdOf(right)}));
  EXPECT_EQ(tb_frame_timestamp(pair), tb_frame_timestamp(left));
  const tb_tensorset* const set = tb_frame_tensorset(pair);
  ASSERT_EQ(tb_tensorset_part_count(set), 2);
  CSet part;
  Ok(tb_tensorset_part(set, 0, part.out()));
  EXPECT_EQ(tb_tensorset_image_width(part), 6);
  EXPECT_EQ(At(TensorAt(part), {}), Pixel(4, 5));
  Ok(tb_tensorset_part(set, 1, part.out()));
  EXPECT_EQ(BufferOf(Forward(part)), BufferOf(right));
  EXPECT_NE(tb_tensorset_part(set, 2, part.out()), TB_OK);

  Ok(tb_publisher_forward_parts(stage_, nullptr, 0, nullptr, nullptr, nullptr, nullptr));
  EXPECT_EQ(tb_tensorset_part_count(tb_frame_tensorset(Receive(results_))), 0);
}

TEST_F(CForwardTest, AViewIsForwardedAsAFrame) {
  const CFrame frame = Capture();
  CTensor rows, columns, column;
  Ok(tb_tensor_slice(TensorAt(tb_frame_tensorset(frame)), 0, 10, 20, 2, rows.out()));
  const size_t order[] = {1, 0};
  Ok(tb_tensor_transpose(rows, order, 2, columns.out()));
  CFrame view;
  Ok(tb_frame_from_tensor(columns, view.out()));
  const CTensor arrived = TensorAt(tb_frame_tensorset(Forward(tb_frame_tensorset(view))));
  EXPECT_EQ(ShapeOf(arrived), (Dims{kSide, 5}));
  Ok(tb_tensor_select(arrived, 0, 3, column.out()));
  EXPECT_EQ(At(column, {4}), Pixel(3, 18));
  EXPECT_C_ERROR(tb_frame_from_tensor(NewText("a"), view.out()), kFailedPrecondition, "frame");
}

TEST_F(CForwardTest, ATimestampIsThatOfTheFirstSourceOrThePresent) {
  const int64_t before = tb_monotonic_ns();
  const CFrame left = Capture(), right = Capture();
  EXPECT_GE(tb_frame_timestamp(left), before);
  EXPECT_LE(tb_frame_timestamp(left), tb_monotonic_ns());
  Ok(tb_publish_options_add_source(options_, right));
  Ok(tb_publish_options_add_source(options_, left));
  const CFrame fused = Capture();
  EXPECT_EQ(tb_frame_timestamp(fused), tb_frame_timestamp(right));
  EXPECT_EQ(SourcesOf(fused), (Ids{IdOf(right), IdOf(left)}));
  EXPECT_EQ(SourcesOf(Capture()), Ids());
}

TEST_F(CForwardTest, AllOfTheMetadataGoesWithAName) {
  const CMetadata sent = Region("cat", {-1.5, 2, 3.25, 4});
  Ok(tb_metadata_set_region_score(sent, 0, 0.75));
  Ok(tb_metadata_set_region_class_id(sent, 0, 17));
  Ok(tb_metadata_set_region_ids(sent, 0, 5, 6));
  Ok(tb_metadata_add_region_param(sent, 0, "tabby"));
  Ok(tb_metadata_add_region(sent, "plain", 0, 0, 0, 0));
  Ok(tb_metadata_set_crop(sent, 1, 2, 3, 4));
  Ok(tb_metadata_add_timestamp(sent, "ntp", 8, TB_NO_DURATION));
  Ok(tb_tensorset_bind(tb_frame_tensorset(Capture(sent)), "kept", nullptr, nullptr));
  CSet opened;
  Ok(tb_client_open_tensorset(client_, "kept", nullptr, opened.out()));
  CFrame frame;
  Ok(tb_frame_from_tensorset(opened, frame.out()));
  EXPECT_STREQ(tb_frame_stream_name(frame), "camera");

  const CMetadata got = MetadataOf(frame);
  EXPECT_EQ(BoxOf(got, 0), (Box{-1.5, 2, 3.25, 4}));
  double score = 0, height = 0;
  int32_t class_id = 0;
  EXPECT_TRUE(tb_metadata_region_score(got, 0, &score));
  EXPECT_TRUE(tb_metadata_region_class_id(got, 0, &class_id));
  EXPECT_FALSE(tb_metadata_region_score(got, 1, &score));
  EXPECT_FALSE(tb_metadata_region_class_id(got, 1, &class_id));
  EXPECT_TRUE(tb_metadata_crop(got, nullptr, nullptr, nullptr, &height));
  EXPECT_EQ(std::tuple(score, class_id, height), std::tuple(0.75, 17, 4.0));
  EXPECT_EQ(tb_metadata_region_id(got, 0), 5);
  EXPECT_EQ(tb_metadata_region_parent_id(got, 0), 6);
  EXPECT_EQ(tb_metadata_region_param_count(got, 0), 1);
  EXPECT_STREQ(tb_metadata_region_param(got, 0, 0), "tabby");
  uint64_t time = 0, duration = 0;
  EXPECT_EQ(tb_metadata_timestamp_count(got), 1);
  EXPECT_STREQ(tb_metadata_timestamp(got, 0, &time, &duration), "ntp");
  EXPECT_EQ(time, 8);
  EXPECT_EQ(duration, TB_NO_DURATION);
}

}  // namespace
}  // namespace tensorbroker::test
