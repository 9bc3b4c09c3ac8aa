// Connecting, tensors, sets, tickets, names, import and export, through the C API.

#include <array>
#include <future>

#include "absl/strings/str_join.h"
#include "tensorbroker/image.h"
#include "tensorbroker/version.h"
#include "tests/c/c_test.h"
#include "tests/support/admin_client.h"

namespace tensorbroker::test {
namespace {

using testing::ElementsAre;

class CTensorTest : public CTest {};

TEST_F(CTensorTest, ASetCarriesItsLayoutsMetadata) {
  CLayout layout;
  Ok(tb_layout_create(layout.out()));
  Ok(tb_layout_add_tensor(layout, "bias", TB_DTYPE_UINT8, nullptr, 0));
  Ok(tb_layout_set_metadata(layout, "version", "7"));
  const auto set = NewSet(layout);
  EXPECT_STREQ(tb_tensorset_metadata(set, "version"), "7");
  EXPECT_EQ(tb_tensorset_metadata(set, "author"), nullptr);
}

TEST_F(CTensorTest, ACopyOnWriteMappingChangesNothingShared) {
  CTensor read_only;
  Ok(tb_tensor_bind(NewText("abc"), "a", nullptr, nullptr));
  Ok(tb_client_open_tensor(client_, "a", nullptr, read_only.out()));
  tb_mapping* mapping = nullptr;
  Ok(tb_tensor_map_copy_on_write(read_only, &mapping));
  char* const text = static_cast<char*>(tb_mapping_data(mapping));
  text[1] = 'x';
  EXPECT_EQ(std::string(text, tb_mapping_size(mapping)), "axc");
  EXPECT_EQ(ReadText(read_only), "abc");
  tb_mapping_free(mapping);
}

TEST_F(CTensorTest, APictureConvertsToBgr) {
  const TensorSet picture = Must(Connect().CreateSet(Rgba(2, 1)));
  const std::array<uint8_t, 8> rgba = {1, 2, 3, 4, 5, 6, 7, 8};
  ASSERT_OK(picture.tensor()->CopyFrom(rgba.data(), rgba.size()));
  Must(picture.Bind("a"));
  tb_tensorset* opened = nullptr;
  Ok(tb_client_open_tensorset(client_, "a", nullptr, &opened));
  std::array<uint8_t, 6> bgr = {};
  Ok(tb_tensorset_convert_colour(opened, TB_PIXEL_FORMAT_BGR, bgr.data(), bgr.size()));
  EXPECT_THAT(bgr, ElementsAre(3, 2, 1, 7, 6, 5));
  EXPECT_C_ERROR(tb_tensorset_convert_colour(opened, TB_PIXEL_FORMAT_BGR, bgr.data(), 5),
                 kInvalidArgument, "5");
  tb_tensorset_free(opened);
}

TEST_F(CTensorTest, ConnectsWhereItIsTold) {
  CConnectOptions options;
  CClient client;
  Ok(tb_connect_options_create(options.out()));
  Ok(tb_connect_options_set_runtime_dir(options, daemon_.dir().c_str()));
  Ok(tb_client_connect(options, client.out()));

  Ok(tb_connect_options_set_runtime_dir(options, daemon_.Scratch("nowhere").c_str()));
  Ok(tb_connect_options_set_timeout(options, TB_MILLISECOND));
  const int64_t start = tb_monotonic_ns();
  EXPECT_C_ERROR(tb_client_connect(options, client.out()), kUnavailable, "nowhere");
  EXPECT_LT(tb_monotonic_ns() - start, 9 * TB_SECOND);
  EXPECT_EQ(tb_version(), Version());
}

TEST_F(CTensorTest, ANewTensorIsDenseAndZeroed) {
  const CTensor tensor = NewTensor(TB_DTYPE_FLOAT32, {2, 3});
  EXPECT_EQ(tb_tensor_dtype(tensor), TB_DTYPE_FLOAT32);
  EXPECT_THAT(ShapeOf(tensor), ElementsAre(2, 3));
  EXPECT_THAT(StridesOf(tensor), ElementsAre(12, 4));
  EXPECT_STREQ(tb_tensor_name(tensor), "");
  EXPECT_EQ(tb_tensor_byte_size(tensor), 24U);
  EXPECT_EQ(tb_tensor_generation(tensor), 0U);
  EXPECT_TRUE(tb_tensor_is_writable(tensor));
  EXPECT_TRUE(tb_tensor_is_contiguous(tensor));
  EXPECT_FALSE(tb_tensor_is_tiled(tensor));
  EXPECT_EQ(ReadText(tensor), std::string(24, '\0'));
  EXPECT_EQ(tb_tensor_byte_size(NewTensor(TB_DTYPE_INT16, {})), 2U);
}

TEST_F(CTensorTest, EveryDTypeIsTheOneThatCppSees) {
  const Client cpp = Connect();
  for (tb_dtype dtype = TB_DTYPE_BOOL; dtype <= TB_DTYPE_FLOAT4_E2M1; ++dtype) {
    const CTensor tensor = NewTensor(dtype, {4});
    Ok(tb_tensor_bind(tensor, "t", nullptr, nullptr));
    const DType seen = Must(cpp.Open("t")).dtype();
    EXPECT_EQ(tb_tensor_dtype(tensor), dtype);
    EXPECT_EQ(tb_dtype_name(dtype), DTypeName(seen));
    EXPECT_EQ(tb_dtype_bits(dtype), BitsOf(seen));
  }
}

TEST_F(CTensorTest, MemoryIsTheFirstKindThatCanBeHad) {
  CAllocateOptions options;
  CTensor tensor;
  Ok(tb_allocate_options_create(options.out()));
  Ok(tb_allocate_options_add_memory(options, "heap:absent"));
  EXPECT_NE(tb_client_create_tensor(client_, TB_DTYPE_INT8, nullptr, 0, options, tensor.out()),
            TB_OK);
  EXPECT_THAT(tb_last_error(), testing::HasSubstr("absent"));

  CString memory;
  Ok(tb_allocate_options_add_memory(options, "shm"));
  Ok(tb_client_create_tensor(client_, TB_DTYPE_INT8, nullptr, 0, options, tensor.out()));
  Ok(tb_tensor_memory(tensor, memory.out()));
  EXPECT_STREQ(memory, "shm");
}

TEST_F(CTensorTest, ASetHasItsTensorsWhereTheLayoutPutThem) {
  const int64_t shape[] = {2, 3};
  const int64_t strides[] = {16, 2};
  CLayout layout;
  Ok(tb_layout_create(layout.out()));
  Ok(tb_layout_add_tensor(layout, "boxes", TB_DTYPE_FLOAT32, shape, 2));
  Ok(tb_layout_add_tensor(layout, "scores", TB_DTYPE_UINT8, shape, 1));
  Ok(tb_layout_add_tensor_at(layout, "masks", TB_DTYPE_INT16, shape, 2, strides, 1, 128));
  const CSet set = NewSet(layout);
  EXPECT_EQ(tb_tensorset_tensor_count(set), 3U);
  EXPECT_EQ(tb_tensorset_buffer_count(set), 2U);
  EXPECT_EQ(tb_tensorset_pixel_format(set), TB_PIXEL_FORMAT_NONE);
  EXPECT_EQ(tb_tensorset_image_width(set), 0);
  EXPECT_STREQ(tb_tensor_name(TensorAt(set, 1)), "scores");

  CTensor masks;
  Ok(tb_tensorset_find_tensor(set, "masks", masks.out()));
  EXPECT_THAT(StridesOf(masks), ElementsAre(16, 2));
  EXPECT_FALSE(tb_tensor_is_contiguous(masks));
  WriteText(masks, "m");
  WriteText(TensorAt(set, 1), "s");
  CMapping buffer;
  Ok(tb_tensorset_map(set, 0, TB_MAP_READ_WRITE, buffer.out()));
  EXPECT_EQ(static_cast<char*>(tb_mapping_data(buffer))[64], 's');
  Ok(tb_tensorset_map(set, 1, TB_MAP_READ, buffer.out()));
  EXPECT_EQ(static_cast<char*>(tb_mapping_data(buffer))[128], 'm');

  EXPECT_C_ERROR(tb_tensorset_find_tensor(set, "x", masks.out()), kNotFound, "\"boxes\"");
  EXPECT_C_ERROR(tb_tensorset_tensor(set, 3, masks.out()), kNotFound, "number 3");
  EXPECT_C_ERROR(tb_tensorset_map(set, 2, TB_MAP_READ, buffer.out()), kNotFound, "number 2");
}

TEST_F(CTensorTest, ABadLayoutIsRefusedWhenItIsUsed) {
  CSet set;
  EXPECT_C_ERROR(tb_client_create_tensorset(client_, BytesLayout(-1), nullptr, set.out()),
                 kInvalidArgument, "shape");
  CLayout layout;
  EXPECT_C_ERROR(tb_layout_create_image(TB_PIXEL_FORMAT_RGB, -4, 4, nullptr, layout.out()),
                 kInvalidArgument, "-4");
}

TEST_F(CTensorTest, EveryPixelFormatIsTheOneThatCppSees) {
  const Client cpp = Connect();
  std::vector<std::string> names;
  for (tb_pixel_format format = TB_PIXEL_FORMAT_NV12; format <= TB_PIXEL_FORMAT_BGGR16; ++format) {
    CLayout layout;
    Ok(tb_layout_create_image(format, 6, 4, nullptr, layout.out()));
    const CSet set = NewSet(layout);
    EXPECT_EQ(tb_tensorset_pixel_format(set), format);
    EXPECT_EQ(tb_tensorset_image_width(set), 6);
    EXPECT_EQ(tb_tensorset_image_height(set), 4);
    Ok(tb_tensorset_bind(set, "p", nullptr, nullptr));
    names.emplace_back(PixelFormatName(Must(cpp.OpenSet("p")).layout().image()->format));
  }
  EXPECT_EQ(absl::StrJoin(names, " "),
            "NV12 I420 YUYV RGB BGR RGBA GRAY8 GRAY16 P010 NV21 NV16 NV61 NV24 YV12 I422 Y444 UYVY "
            "YVYU BGRA ARGB ABGR RGBX BGRX XRGB XBGR RGB565 RGGB8 GRBG8 GBRG8 BGGR8 RGGB16 GRBG16 "
            "GBRG16 BGGR16");
  EXPECT_EQ(tb_pixel_format_drm_fourcc(TB_PIXEL_FORMAT_BGRX), 0x34325258U);  // "XR24"
  EXPECT_EQ(tb_pixel_format_drm_fourcc(-1), 0U);
}

TEST_F(CTensorTest, ImageOptionsPlaceThePlanes) {
  CImageOptions options;
  const auto chroma = [&] {
    CLayout layout;
    CExport exported;
    Ok(tb_layout_create_image(TB_PIXEL_FORMAT_NV12, 6, 4, options, layout.out()));
    Ok(tb_tensor_export(TensorAt(NewSet(layout), 1), TB_MAP_READ, exported.out()));
    return Dims{tb_export_strides(exported)[0], static_cast<int64_t>(tb_export_offset(exported))};
  };
  Ok(tb_image_options_create(options.out()));
  EXPECT_THAT(chroma(), ElementsAre(6, 24));
  Ok(tb_image_options_set_alignment(options, 16, 10, 64));
  EXPECT_THAT(chroma(), ElementsAre(16, 192));
  Ok(tb_image_options_set_buffer_per_plane(options, true));
  EXPECT_THAT(chroma(), ElementsAre(16, 0));
  const int64_t strides[] = {8, 10};
  const uint64_t offsets[] = {0, 100};
  Ok(tb_image_options_set_planes(options, strides, offsets, 2));
  EXPECT_THAT(chroma(), ElementsAre(10, 100));
}

TEST_F(CTensorTest, AMappingOutlivesItsTensorAndClientUntilItIsUnmapped) {
  CMapping mapping;
  Ok(tb_tensor_map(NewText("kept"), TB_MAP_READ, mapping.out()));
  client_.reset();
  EXPECT_EQ(std::string(static_cast<char*>(tb_mapping_data(mapping)), 4), "kept");
  EXPECT_EQ(daemon_.Buffers().buffers_size(), 1);
  Ok(tb_mapping_unmap(mapping));
  EXPECT_EQ(tb_mapping_data(mapping), nullptr);
  EXPECT_EQ(tb_mapping_size(mapping), 0U);
  EXPECT_TRUE(daemon_.BecomesEmpty());
}

TEST_F(CTensorTest, AClonesBytesAreItsOwn) {
  const CSet set = NewSet(BytesLayout(3));
  WriteText(TensorAt(set), "old");
  CTensor tensor_clone;
  CSet set_clone;
  Ok(tb_client_clone_tensor(client_, TensorAt(set), nullptr, tensor_clone.out()));
  Ok(tb_client_clone_tensorset(client_, set, nullptr, set_clone.out()));
  WriteText(TensorAt(set), "new");
  EXPECT_EQ(ReadText(tensor_clone), "old");
  EXPECT_EQ(ReadText(TensorAt(set_clone)), "old");
}

TEST_F(CTensorTest, ATicketGrantsWhatItSaysOnce) {
  const CTensor original = NewText("abc");
  CString ticket;
  CTensor redeemed;
  CMapping mapping;
  Ok(tb_tensor_share(original, TB_ACCESS_READ, kPatienceNs, ticket.out()));
  Ok(tb_client_redeem_tensor(client_, ticket, redeemed.out()));
  EXPECT_FALSE(tb_tensor_is_writable(redeemed));
  EXPECT_C_ERROR(tb_tensor_map(redeemed, TB_MAP_WRITE, mapping.out()), kPermissionDenied,
                 "read-only");
  EXPECT_C_ERROR(tb_client_redeem_tensor(client_, ticket, redeemed.out()), kNotFound, "ticket");

  Ok(tb_tensor_share(original, TB_ACCESS_READ_WRITE, kPatienceNs, ticket.out()));
  Ok(tb_client_redeem_tensor(client_, ticket, redeemed.out()));
  WriteText(redeemed, "xyz");
  EXPECT_EQ(ReadText(original), "xyz");
}

TEST_F(CTensorTest, ATicketRunsOut) {
  CString ticket;
  Ok(tb_tensor_share(NewText("abc"), TB_ACCESS_READ, 10 * TB_MILLISECOND, ticket.out()));
  EXPECT_TRUE(daemon_.BecomesEmpty());
}

TEST_F(CTensorTest, SeveralTensorsAreRedeemedOnlyAsASet) {
  CLayout layout;
  CString ticket;
  CTensor tensor;
  CSet set;
  Ok(tb_layout_create_image(TB_PIXEL_FORMAT_I420, 4, 4, nullptr, layout.out()));
  Ok(tb_tensorset_share(NewSet(layout), TB_ACCESS_READ, kPatienceNs, ticket.out()));
  EXPECT_NE(tb_client_redeem_tensor(client_, ticket, tensor.out()), TB_OK);
  Ok(tb_client_redeem_tensorset(client_, ticket, set.out()));
  EXPECT_EQ(tb_tensorset_tensor_count(set), 3U);
  EXPECT_FALSE(tb_tensorset_is_writable(set));
}

TEST_F(CTensorTest, ANameOpensForReadingUnlessAsked) {
  uint64_t generation = 0;
  CTensor tensor;
  Ok(tb_tensor_bind(NewText("abc"), "a", nullptr, &generation));
  Ok(tb_client_open_tensor(client_, "a", nullptr, tensor.out()));
  EXPECT_EQ(ReadText(tensor), "abc");
  EXPECT_FALSE(tb_tensor_is_writable(tensor));
  EXPECT_NE(generation, 0U);
  EXPECT_EQ(tb_tensor_generation(tensor), generation);

  COpenOptions options;
  CSet set;
  Ok(tb_open_options_create(options.out()));
  Ok(tb_open_options_set_access(options, TB_ACCESS_READ_WRITE));
  Ok(tb_client_open_tensorset(client_, "a", options, set.out()));
  EXPECT_TRUE(tb_tensorset_is_writable(set));
  EXPECT_EQ(tb_tensorset_generation(set), generation);

  Ok(tb_client_unbind(client_, "a"));
  EXPECT_C_ERROR(tb_client_open_tensor(client_, "a", nullptr, tensor.out()), kNotFound, "\"a\"");
}

TEST_F(CTensorTest, OpenWaitsForANewerGeneration) {
  uint64_t generation = 0;
  COpenOptions options;
  CTensor tensor;
  Ok(tb_tensor_bind(NewText("old"), "a", nullptr, &generation));
  Ok(tb_open_options_create(options.out()));
  Ok(tb_open_options_set_newer_than(options, generation));
  EXPECT_EQ(tb_client_open_tensor(client_, "a", options, tensor.out()), TB_NOT_FOUND);

  Ok(tb_open_options_set_wait(options, TB_FOREVER));
  auto opened = std::async(std::launch::async, [&] {
    return FromC(tb_client_open_tensor(client_, "a", options, tensor.out()));
  });
  EXPECT_EQ(opened.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
  Ok(tb_tensor_bind(NewText("new"), "a", nullptr, nullptr));
  Must(opened.get());
  EXPECT_EQ(ReadText(tensor), "new");
}

TEST_F(CTensorTest, BindPassesOnWhoIsAllowed) {
  CBindOptions options;
  Ok(tb_bind_options_create(options.out()));
  Ok(tb_bind_options_allow_user(options, 1, TB_ACCESS_READ));
  Ok(tb_bind_options_allow_user(options, 2, TB_ACCESS_READ_WRITE));
  Ok(tb_bind_options_allow_group(options, 3, TB_ACCESS_READ));
  Ok(tb_bind_options_allow_group(options, 4, TB_ACCESS_READ_WRITE));
  Ok(tb_tensor_bind(NewText("abc"), "a", options, nullptr));
  const v1::Permissions permissions =
      Must(CallAdmin(daemon_.dir(), &v1::Admin::Stub::ListNames)).names(0).permissions();
  EXPECT_THAT(permissions.readers().users(), ElementsAre(1));
  EXPECT_THAT(permissions.writers().users(), ElementsAre(2));
  EXPECT_THAT(permissions.readers().groups(), ElementsAre(3));
  EXPECT_THAT(permissions.writers().groups(), ElementsAre(4));
}

TEST_F(CTensorTest, ListsNamesByPrefix) {
  uint64_t generation = 0;
  const CTensor tensor = NewText("abc");
  Ok(tb_tensor_bind(tensor, "m/b", nullptr, &generation));
  Ok(tb_tensor_bind(tensor, "m/a", nullptr, nullptr));
  Ok(tb_tensor_bind(tensor, "z", nullptr, nullptr));
  CList list;
  Ok(tb_client_list_names(client_, "m/", list.out()));
  EXPECT_EQ(tb_list_count(list), 2U);
  EXPECT_STREQ(tb_list_name(list, 1), "m/b");
  EXPECT_EQ(tb_list_generation(list, 1), generation);
  EXPECT_EQ(tb_list_access(list, 1), TB_ACCESS_READ_WRITE);
  EXPECT_EQ(tb_list_name(list, 2), nullptr);
  EXPECT_STREQ(tb_last_error(), "tb_list_name: `index` is 2, and must be below tb_list_count");
}

TEST_F(CTensorTest, ImportAndExportShareTheDescriptorsBytes) {
  const UniqueFd memfd = MemfdWith("....text");
  const int fd = memfd.get();
  const int64_t size = 4;
  CLayout layout;
  CSet set;
  Ok(tb_layout_create(layout.out()));
  Ok(tb_layout_add_tensor_at(layout, nullptr, TB_DTYPE_UINT8, &size, 1, nullptr, 0, 4));
  EXPECT_EQ(tb_client_import_tensorset(client_, layout, nullptr, 0, set.out()),
            TB_INVALID_ARGUMENT);
  Ok(tb_client_import_tensorset(client_, layout, &fd, 1, set.out()));
  EXPECT_EQ(ReadText(TensorAt(set)), "text");

  CExport exported;
  Ok(tb_tensor_export(TensorAt(set), TB_MAP_WRITE, exported.out()));
  set.reset();
  EXPECT_EQ(tb_export_fd_type(exported), TB_FD_TYPE_MEMFD);
  EXPECT_EQ(tb_export_offset(exported), 4U);
  EXPECT_EQ(tb_export_buffer_size(exported), 8U);
  EXPECT_EQ(tb_export_buffer_id(exported), daemon_.Buffers().buffers(0).id());
  ASSERT_EQ(pwrite(tb_export_fd(exported), "n", 1, 4), 1);
  std::string text(4, ' ');
  ASSERT_EQ(pread(fd, text.data(), 4, 4), 4);
  EXPECT_EQ(text, "next");
}

}  // namespace
}  // namespace tensorbroker::test
