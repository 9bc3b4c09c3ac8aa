// The library has its own copy of DLPack's structs. These tests read them through the real header.

#include "tensorbroker/dlpack.h"

#include "tests/c/c_test.h"

#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif

namespace tensorbroker::test {
namespace {

class CDlpackTest : public CTest {};

TEST_F(CDlpackTest, RefusesWhatItCannotDescribe) {
  DLManagedTensorVersioned* versioned = nullptr;
  DLManagedTensor* legacy = nullptr;
  EXPECT_C_ERROR(tb_tensor_export_dlpack(NewTensor(TB_DTYPE_INT4, {2}), &versioned),
                 kFailedPrecondition, "no int4");

  const int64_t shape = 2;
  const int64_t stride = 6;
  CLayout layout;
  Ok(tb_layout_create(layout.out()));
  Ok(tb_layout_add_tensor_at(layout, nullptr, TB_DTYPE_INT32, &shape, 1, &stride, 0, 0));
  EXPECT_C_ERROR(tb_tensor_export_legacy_dlpack(TensorAt(NewSet(layout)), &legacy),
                 kFailedPrecondition, "step 6 bytes");

  const TensorSpec spec = {.dtype = DType::kUint8, .shape = {4}, .size = 8, .tiling = Tiling{"t"}};
  Must(Must(Connect().CreateTensor(spec)).Bind("tiled"));
  CTensor tiled;
  Ok(tb_client_open_tensor(client_, "tiled", nullptr, tiled.out()));
  EXPECT_TRUE(tb_tensor_is_tiled(tiled));
  EXPECT_C_ERROR(tb_tensor_export_dlpack(tiled, &versioned), kFailedPrecondition, "tiled");
  EXPECT_ERROR(ExportDlpack(Tensor()), kFailedPrecondition, "empty");
}

// Older headers lack DLDevice or complex numbers. Version 1.0 renamed the macro.
#if defined(DLPACK_MAJOR_VERSION) || DLPACK_VERSION >= 60

#ifdef DLPACK_MAJOR_VERSION
using VersionedTensor = DLManagedTensorVersioned;
#else
// As DLPack 1.0 defines it, round the header's own DLTensor.
struct VersionedTensor {
  struct {
    uint32_t major;
    uint32_t minor;
  } version;
  void* manager_ctx;
  void (*deleter)(DLManagedTensorVersioned*);
  uint64_t flags;
  DLTensor dl_tensor;
};
#endif

const VersionedTensor& Fields(const DLManagedTensorVersioned* exported) {
  return *reinterpret_cast<const VersionedTensor*>(exported);
}

TEST_F(CDlpackTest, AnImportOwnsItsSourceOnlyIfItSucceeds) {
  uint16_t elements[] = {0, 1, 2, 3, 4, 5, 6};
  int64_t shape[] = {3, 2};
  int64_t strides[] = {1, -3};
  int deleted = 0;
  DLManagedTensor source = {{elements, {kDLCPU, 0}, 2, {kDLBfloat, 16, 1}, shape, strides, 2},
                            &deleted,
                            [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
  {
    CTensor tensor;
    EXPECT_C_ERROR(tb_tensor_import_legacy_dlpack(&source, tensor.out()), kInvalidArgument,
                   "stride of -3");
    strides[1] = 3;
    source.dl_tensor.device.device_type = kDLOpenCL;
    EXPECT_C_ERROR(tb_tensor_import_legacy_dlpack(&source, tensor.out()), kInvalidArgument,
                   "to the CPU");
    source.dl_tensor.device.device_type = kDLCPU;
    Ok(tb_tensor_import_legacy_dlpack(&source, tensor.out()));
    EXPECT_EQ(tb_tensor_dtype(tensor), TB_DTYPE_BFLOAT16);

    CTensor shared;
    Ok(tb_client_clone_tensor(client_, tensor, nullptr, shared.out()));
    DLManagedTensorVersioned* exported = nullptr;
    Ok(tb_tensor_export_dlpack(shared, &exported));
    EXPECT_THAT(absl::MakeSpan(static_cast<uint16_t*>(Fields(exported).dl_tensor.data), 6),
                testing::ElementsAre(1, 4, 2, 5, 3, 6));
    CTensor again;
    Ok(tb_tensor_import_dlpack(exported, again.out()));
    EXPECT_EQ(deleted, 0);
  }
  EXPECT_EQ(deleted, 1);
}

TEST_F(CDlpackTest, TheLegacyStructIsTheHeadersAndHoldsTheMemory) {
  const int64_t shape[] = {2, 3};
  const int64_t strides[] = {32, 4};
  CLayout layout;
  Ok(tb_layout_create(layout.out()));
  Ok(tb_layout_add_tensor_at(layout, nullptr, TB_DTYPE_FLOAT32, shape, 2, strides, 0, 64));
  DLManagedTensor* exported = nullptr;
  {
    const CTensor tensor = TensorAt(NewSet(layout));
    Ok(tb_tensor_export_legacy_dlpack(tensor, &exported));
    WriteText(tensor, "same");
  }
  const DLTensor& array = exported->dl_tensor;
  EXPECT_STREQ(static_cast<const char*>(array.data), "same");
  EXPECT_EQ(array.device.device_type, kDLCPU);
  EXPECT_EQ(array.device.device_id, 0);
  EXPECT_EQ(array.ndim, 2);
  EXPECT_EQ(array.dtype.lanes, 1);
  EXPECT_THAT(Dims(array.shape, array.shape + 2), testing::ElementsAre(2, 3));
  EXPECT_THAT(Dims(array.strides, array.strides + 2), testing::ElementsAre(8, 1));
  EXPECT_EQ(array.byte_offset, 0U);
  EXPECT_EQ(daemon_.Buffers().buffers_size(), 1);
  exported->deleter(exported);
  EXPECT_TRUE(daemon_.BecomesEmpty());
}

TEST_F(CDlpackTest, TheTypeCodesAreTheHeaders) {
  const std::pair<tb_dtype, int> codes[] = {{TB_DTYPE_INT8, kDLInt},
                                            {TB_DTYPE_UINT64, kDLUInt},
                                            {TB_DTYPE_FLOAT16, kDLFloat},
                                            {TB_DTYPE_BFLOAT16, kDLBfloat},
                                            {TB_DTYPE_COMPLEX128, kDLComplex}};
  for (const auto& [dtype, code] : codes) {
    DLManagedTensor* exported = nullptr;
    Ok(tb_tensor_export_legacy_dlpack(NewTensor(dtype, {1}), &exported));
    EXPECT_EQ(exported->dl_tensor.dtype.code, code);
    EXPECT_EQ(exported->dl_tensor.dtype.bits, tb_dtype_bits(dtype));
    exported->deleter(exported);
  }
}

TEST_F(CDlpackTest, TheVersionedStructSaysWhoMayWrite) {
  CTensor read_only;
  Ok(tb_tensor_bind(NewText("abc"), "a", nullptr, nullptr));
  Ok(tb_client_open_tensor(client_, "a", nullptr, read_only.out()));
  DLManagedTensorVersioned* exported = nullptr;
  Ok(tb_tensor_export_dlpack(read_only, &exported));
  EXPECT_EQ(Fields(exported).version.major, 1U);
  EXPECT_EQ(Fields(exported).flags, 0U);
  EXPECT_EQ(std::exchange(*static_cast<char*>(Fields(exported).dl_tensor.data), 'x'), 'a');
  EXPECT_EQ(ReadText(read_only), "abc");
  Fields(exported).deleter(exported);

  exported = Must(ExportDlpack(Must(Connect().Open("a")), {.never_written = true}));
  EXPECT_EQ(Fields(exported).flags, 1U);
  DeleteDlpack(exported);

  Ok(tb_tensor_export_dlpack(NewText("abc"), &exported));
  EXPECT_EQ(Fields(exported).flags, 0U);
  Fields(exported).deleter(exported);

  exported = Must(ExportDlpack(Must(Tensor::CreateLocal({DType::kBool})), {.is_copy = true}));
  EXPECT_EQ(Fields(exported).flags, 2U);
  DeleteDlpack(exported);
}

#else

TEST_F(CDlpackTest, TheStructsAreTheHeaders) {
  GTEST_SKIP() << "this needs libdlpack-dev 0.6 or later";
}

#endif

}  // namespace
}  // namespace tensorbroker::test
