// Quantising, dequantising and printing.

#include <cfloat>
#include <cmath>
#include <sstream>

#include "tests/unit/tensor/helpers.h"

namespace tensorbroker::test {
namespace {

using testing::ElementsAre;

std::vector<float> RealsOf(const Tensor& tensor) {
  return ValuesOf<float>(Must(tensor.Dequantize()));
}

template <typename T>
std::vector<T> Quantized(TensorSpec spec, const std::vector<float>& reals) {
  spec.shape = {static_cast<int64_t>(reals.size())};
  const Tensor stored = Must(Tensor::CreateLocal(spec));
  Must(stored.QuantizeFrom(TensorWith({DType::kFloat32, spec.shape}, reals)));
  return ValuesOf<T>(stored);
}

std::string Printed(const Tensor& tensor, const PrintOptions& options = {}) {
  std::ostringstream out;
  Must(tensor.Print(out, options));
  return out.str();
}

TEST(QuantizeTest, RoundsTiesToEvenAndSaturates) {
  const std::vector<float> reals = {1, 3, -1, 1e30F, -INFINITY, NAN};
  const Quantization halves = {{2}, {1}};
  EXPECT_THAT(Quantized<int8_t>({.dtype = DType::kInt8, .quantization = halves}, reals),
              ElementsAre(1, 3, 1, 127, -128, 1));
  EXPECT_THAT(Quantized<int64_t>({.dtype = DType::kInt64, .quantization = halves}, reals),
              ElementsAre(1, 3, 1, INT64_MAX, INT64_MIN, 1));
  EXPECT_THAT(Quantized<uint8_t>({.dtype = DType::kInt4, .quantization = halves}, reals),
              ElementsAre(0x31, 0x71, 0x18));
}

TEST(QuantizeTest, Float32SaturatesToo) {
  EXPECT_THAT(Quantized<float>({.dtype = DType::kFloat32, .quantization = {{1e-30}}},
                               {1e30F, -1e30F, INFINITY}),
              ElementsAre(FLT_MAX, -FLT_MAX, INFINITY));
}

TEST(QuantizeTest, EachIndexOfEitherAxisHasItsScaleThroughViewsToo) {
  for (int axis : {0, 1}) {
    Quantization quantization = {.axis = axis};
    for (int i = 0; i < 37; ++i) {
      quantization.scales.push_back(0.25 * (i + 1));
      quantization.zero_points.push_back(3L * i);
    }
    const Tensor tensor = Counting({37, 37}, {.quantization = quantization});
    const std::vector<uint8_t> stored = ValuesOf(tensor);
    std::vector<float> expected;
    for (int n = 0; n < 37 * 37; ++n) {
      const int i = axis == 0 ? n / 37 : n % 37;
      expected.push_back(static_cast<float>((stored[n] - 3 * i) * 0.25 * (i + 1)));
    }
    EXPECT_EQ(RealsOf(tensor), expected);
    const Tensor real = TensorWith({DType::kFloat32, {37, 37}}, expected);
    EXPECT_EQ(RealsOf(Must(tensor.Slice(axis, 2, 30, 3))),
              RealsOf(Must(real.Slice(axis, 2, 30, 3))));
    ASSERT_OK(tensor.Clear());
    ASSERT_OK(tensor.QuantizeFrom(real));
    EXPECT_EQ(ValuesOf(tensor), stored);
  }
}

TEST(QuantizeTest, ReadsFourBitsLowHalfFirst) {
  EXPECT_THAT(RealsOf(TensorWith<uint8_t>({DType::kInt4, {2, 3}}, {0xf1, 0x08, 0x32, 0x07})),
              ElementsAre(1, -1, -8, 2, 3, 7));
  EXPECT_THAT(RealsOf(TensorWith<uint8_t>({DType::kUint4, {2}}, {0xf1})), ElementsAre(1, 15));
}

TEST(QuantizeTest, KnowsTheSmallFloats) {
  EXPECT_THAT(Quantized<uint16_t>({DType::kFloat16}, {1, -2, 65504, 1e9, 0x1p-24, 2049, 2051}),
              ElementsAre(0x3c00, 0xc000, 0x7bff, 0x7bff, 1, 0x6800, 0x6802));
  EXPECT_THAT(Quantized<uint16_t>({DType::kBfloat16}, {1, -INFINITY}), ElementsAre(0x3f80, 0xff80));
  EXPECT_THAT(Quantized<uint8_t>({DType::kFloat8E4M3}, {1, 448, INFINITY, NAN, 0x1p-9}),
              ElementsAre(0x38, 0x7e, 0x7e, 0x7f, 1));
  EXPECT_THAT(Quantized<uint8_t>({DType::kFloat8E5M2}, {1, 57344, INFINITY}),
              ElementsAre(0x3c, 0x7b, 0x7c));
}

template <typename Bits>
void ExpectEveryCodeSurvives(DType dtype, size_t nans) {
  std::vector<Bits> codes(size_t{1} << (8 * sizeof(Bits)));
  std::iota(codes.begin(), codes.end(), 0);
  const std::vector<float> reals =
      RealsOf(TensorWith({dtype, {static_cast<int64_t>(codes.size())}}, codes));
  const std::vector<Bits> back = Quantized<Bits>({dtype}, reals);
  for (size_t i = 0; i < codes.size(); ++i) {
    if (std::isnan(reals[i])) {
      --nans;
    } else {
      ASSERT_EQ(back[i], codes[i]);
    }
  }
  EXPECT_EQ(nans, 0);
}

TEST(QuantizeTest, EverySmallFloatSurvivesARoundTrip) {
  ExpectEveryCodeSurvives<uint16_t>(DType::kFloat16, 2046);
  ExpectEveryCodeSurvives<uint16_t>(DType::kBfloat16, 254);
  ExpectEveryCodeSurvives<uint8_t>(DType::kFloat8E4M3, 2);
  ExpectEveryCodeSurvives<uint8_t>(DType::kFloat8E5M2, 6);
  ExpectEveryCodeSurvives<uint8_t>(DType::kFloat8E4M3Fnuz, 1);
  ExpectEveryCodeSurvives<uint8_t>(DType::kFloat8E5M2Fnuz, 1);
  ExpectEveryCodeSurvives<uint8_t>(DType::kFloat8E8M0, 1);
}

TEST(QuantizeTest, KnowsTheFloatsWithOneZeroAndThePowersOfTwo) {
  EXPECT_THAT(Quantized<uint8_t>({DType::kFloat8E4M3Fnuz}, {1, -240, INFINITY, NAN, -0.0, 0x1p-10}),
              ElementsAre(0x40, 0xff, 0x7f, 0x80, 0, 1));
  EXPECT_THAT(Quantized<uint8_t>({DType::kFloat8E5M2Fnuz}, {1, 57344}), ElementsAre(0x40, 0x7f));
  EXPECT_THAT(Quantized<uint8_t>({DType::kFloat8E8M0}, {1, 0.25, 7, 0, NAN}),
              ElementsAre(127, 125, 130, 0, 255));
}

TEST(QuantizeTest, ReadsAndWritesPackedFloatsLowBitsFirst) {
  EXPECT_THAT(RealsOf(TensorWith<uint8_t>({DType::kFloat4E2M1, {6}}, {0x21, 0x75, 0xf0})),
              ElementsAre(0.5, 1, 3, 6, 0, -6));
  // The codes 1, 8, 31 and 63, and then 8 four times.
  const std::vector<uint8_t> bytes = {0x01, 0xf2, 0xfd, 0x08, 0x82, 0x20};
  const Tensor sixes = TensorWith({DType::kFloat6E2M3, {8}}, bytes);
  EXPECT_THAT(RealsOf(sixes), ElementsAre(0.125, 1, 7.5, -7.5, 1, 1, 1, 1));
  EXPECT_THAT(RealsOf(TensorWith({DType::kFloat6E3M2, {2, 4}}, bytes)),
              ElementsAre(0.0625, 0.5, 28, -28, 0.5, 0.5, 0.5, 0.5));

  const Tensor tail = Must(sixes.Slice(0, 4, 8));
  ASSERT_OK(tail.QuantizeFrom(TensorWith<float>({DType::kFloat32, {4}}, {-2, 100, 0.3, 0})));
  EXPECT_THAT(RealsOf(Must(sixes.Clone())), ElementsAre(0.125, 1, 7.5, -7.5, -2, 7.5, 0.25, 0));
  EXPECT_ERROR(sixes.Slice(0, 2, 6), kInvalidArgument, "whole fours");
  EXPECT_ERROR(Tensor::CreateLocal({DType::kFloat6E2M3, {6}}), kInvalidArgument, "multiple of 4");
}

TEST(QuantizeTest, RefusesAWrongPartner) {
  const Tensor real = Must(Tensor::CreateLocal({DType::kFloat32, {2}}));
  EXPECT_ERROR(Counting({3}).DequantizeTo(real), kInvalidArgument, "shape [3]");
  EXPECT_ERROR(Counting({2}).QuantizeFrom(Counting({2})), kInvalidArgument, "floating-point");
  EXPECT_ERROR(real.DequantizeTo(real), kInvalidArgument, "overlap");
}

TEST(PrintTest, WritesSlicesAndFollowsItsOptions) {
  EXPECT_EQ(Printed(Counting({2, 2, 3})), " 1  2  3\n 4  5  6\n\n 7  8  9\n10 11 12\n");
  EXPECT_EQ(Printed(Counting({2, 5}),
                    {.align_columns = false, .element_delimiter = ",", .row_delimiter = ";"}),
            "1,2,3,4,5;6,7,8,9,10;");
  EXPECT_EQ(Printed(Counting({1, 2}, {.padding = {{1, 0}, {0, 1}}}), {.padding = true}),
            "0 0 0\n1 2 0\n");
  EXPECT_EQ(Printed(Counting({3, 3}), {.edge_items = 1}), "1 ... 3\n...\n7 ... 9\n");
  EXPECT_EQ(Printed(TensorWith<float>({DType::kFloat32}, {3.14159F}), {.precision = 3}), "3.14\n");
  EXPECT_EQ(Printed(TensorWith<float>({DType::kComplex64}, {1, -2})), "1-2j\n");
  EXPECT_EQ(Printed(TensorWith<uint64_t>({DType::kUint64}, {UINT64_MAX})),
            "18446744073709551615\n");
  EXPECT_EQ(Printed(Counting({0, 6})), "");
}

}  // namespace
}  // namespace tensorbroker::test
