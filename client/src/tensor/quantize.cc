// Between stored values and real ones. Integers of 8 and 16 bits meet float32 in float32
// arithmetic, in loops that the compiler vectorises. All else goes through double.

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "client/src/guard.h"
#include "client/src/tensor/element.h"
#include "client/src/tensor/errors.h"
#include "client/src/tensor/rows.h"
#include "client/src/tensor/strided.h"
#include "shm/status_macros.h"
#include "tensorbroker/tensor.h"

namespace tensorbroker {
namespace {

using internal::LoadAs;
using internal::StoreAs;

enum class Direction { kDequantize, kQuantize };

// Its arrays are the stored values, the real values and the scales, in that order.
using ScaledRows = internal::Rows<3>;

struct Conversion {
  const TensorMapping& stored;
  const TensorMapping& real;
  const Quantization& quantization;
  ScaledRows rows;
  ScaledRows::Loop row;
};

// Adding it leaves no fraction bits, so the processor rounds, with no instruction beyond SSE2.
constexpr float kRoundingShift = 0x1.8p23F;
constexpr int64_t kLargestFloatZeroPoint = 1 << 21;

template <typename T>
T QuantizeOne(float real, float scale, float zero_point) {
  float steps = real / scale;
  steps = std::isnan(steps) ? 0 : steps;
  steps = std::max(steps, std::numeric_limits<T>::min() - zero_point);
  steps = std::min(steps, std::numeric_limits<T>::max() - zero_point);
  return static_cast<T>(static_cast<int32_t>(steps + kRoundingShift - kRoundingShift + zero_point));
}

// Inlined, so that steps which are constants at the call make a vector loop.
template <Direction kDirection, typename T>
[[gnu::always_inline]] inline void ConvertEach(std::byte* __restrict stored,
                                               std::byte* __restrict real, const float* scales,
                                               const float* zero_points, int64_t count,
                                               ScaledRows::Offsets step) {
  for (int64_t i = 0; i < count; ++i) {
    const float scale = scales[i * step[2]];
    const float zero_point = zero_points[i * step[2]];
    if constexpr (kDirection == Direction::kQuantize) {
      StoreAs(stored + i * step[0],
              QuantizeOne<T>(LoadAs<float>(real + i * step[1]), scale, zero_point));
    } else {
      StoreAs(real + i * step[1], (LoadAs<T>(stored + i * step[0]) - zero_point) * scale);
    }
  }
}

// Not inlined: behind its callers' many checks, GCC takes these loops for rare and leaves them
// scalar.
template <Direction kDirection, typename T>
[[gnu::noinline]] void ConvertRow(std::byte* stored, std::byte* real, const float* scales,
                                  const float* zero_points, const ScaledRows::Loop& row) {
  constexpr ScaledRows::Offsets kOneScale = {sizeof(T), sizeof(float), 0};
  constexpr ScaledRows::Offsets kScaleEach = {sizeof(T), sizeof(float), 1};
  if (row.step == kOneScale) {
    ConvertEach<kDirection, T>(stored, real, scales, zero_points, row.count, kOneScale);
  } else if (row.step == kScaleEach) {
    ConvertEach<kDirection, T>(stored, real, scales, zero_points, row.count, kScaleEach);
  } else {
    ConvertEach<kDirection, T>(stored, real, scales, zero_points, row.count, row.step);
  }
}

template <Direction kDirection, typename T>
void ConvertInFloat(const Conversion& job) {
  const std::vector<float> scales(job.quantization.scales.begin(), job.quantization.scales.end());
  const std::vector<float> zero_points(job.quantization.zero_points.begin(),
                                       job.quantization.zero_points.end());
  job.rows.ForEach([&](const ScaledRows::Offsets& at) {
    ConvertRow<kDirection, T>(job.stored.data() + at[0], job.real.data() + at[1], &scales[at[2]],
                              &zero_points[at[2]], job.row);
  });
}

template <Direction kDirection>
void ConvertInDouble(const Conversion& job) {
  const internal::ElementCodec& stored = *internal::CodecOf(job.stored.dtype());
  const internal::ElementCodec& real = *internal::CodecOf(job.real.dtype());
  job.rows.ForEach([&](ScaledRows::Offsets at) {
    for (int64_t i = 0; i < job.row.count; ++i) {
      const double scale = job.quantization.scales[at[2]];
      const auto zero_point = static_cast<double>(job.quantization.zero_points[at[2]]);
      if constexpr (kDirection == Direction::kQuantize) {
        double steps = real.load(job.real.data(), at[1]) / scale;
        if (!stored.floating) steps = std::isnan(steps) ? 0 : std::nearbyint(steps);
        // Adding a zero would lose the sign of -0.
        stored.store(job.stored.data(), at[0], zero_point == 0 ? steps : steps + zero_point);
      } else {
        real.store(job.real.data(), at[1],
                   (stored.load(job.stored.data(), at[0]) - zero_point) * scale);
      }
      for (size_t array = 0; array < at.size(); ++array) at[array] += job.row.step[array];
    }
  });
}

bool FitsFloat(const Quantization& quantization) {
  const auto normal = [](double scale) { return std::isnormal(static_cast<float>(scale)); };
  const auto small = [](int64_t zero_point) {
    return zero_point >= -kLargestFloatZeroPoint && zero_point <= kLargestFloatZeroPoint;
  };
  return std::ranges::all_of(quantization.scales, normal) &&
         std::ranges::all_of(quantization.zero_points, small);
}

template <Direction kDirection>
void ConvertMapped(const TensorMapping& stored, const TensorMapping& real,
                   Quantization quantization) {
  if (quantization.empty()) quantization = {.scales = {1}, .zero_points = {0}};
  Dims scale_strides(stored.shape().size());
  if (quantization.axis != -1) scale_strides[quantization.axis] = 1;
  ScaledRows rows(stored.shape(),
                  {internal::PositionStrides(stored.dtype(), stored.strides()),
                   internal::PositionStrides(real.dtype(), real.strides()), scale_strides});
  const ScaledRows::Loop row = rows.TakeInnermost();
  const Conversion job = {stored, real, quantization, rows, row};
  if (real.dtype() == DType::kFloat32 && FitsFloat(quantization)) {
    if (stored.dtype() == DType::kInt8) return ConvertInFloat<kDirection, int8_t>(job);
    if (stored.dtype() == DType::kUint8) return ConvertInFloat<kDirection, uint8_t>(job);
    if (stored.dtype() == DType::kInt16) return ConvertInFloat<kDirection, int16_t>(job);
    if (stored.dtype() == DType::kUint16) return ConvertInFloat<kDirection, uint16_t>(job);
  }
  ConvertInDouble<kDirection>(job);
}

absl::Status CheckConvertible(const Tensor& stored, const Tensor& real) {
  if (!stored || !real) return internal::EmptyHandleError();
  if (stored.is_tiled() || real.is_tiled()) return internal::TiledError();
  if (internal::CodecOf(stored.dtype()) == nullptr) {
    return internal::Invalid("a complex tensor has no real values");
  }
  const internal::ElementCodec* codec = internal::CodecOf(real.dtype());
  if (codec == nullptr || !codec->floating || real.shape() != stored.shape() ||
      !real.quantization().empty()) {
    return internal::Invalid(
        "the real values must be unquantised and floating-point with shape %s, and are %s",
        internal::FormatDims(stored.shape()), internal::FormatType(real.dtype(), real.shape()));
  }
  return absl::OkStatus();
}

template <Direction kDirection>
absl::Status Convert(const Tensor& stored, const Tensor& real) {
  TB_RETURN_IF_ERROR(CheckConvertible(stored, real));
  constexpr bool kWritesStored = kDirection == Direction::kQuantize;
  TB_ASSIGN_OR_RETURN(TensorMapping stored_bytes,
                      stored.Map(kWritesStored ? MapMode::kReadWrite : MapMode::kRead));
  TB_ASSIGN_OR_RETURN(TensorMapping real_bytes,
                      real.Map(kWritesStored ? MapMode::kRead : MapMode::kWrite));
  if (internal::Overlap(stored_bytes.bytes(), real_bytes.bytes())) {
    return internal::Invalid("the stored and the real values overlap; convert from a Clone");
  }
  ConvertMapped<kDirection>(stored_bytes, real_bytes, stored.quantization());
  return internal::UnmapBoth(stored_bytes, real_bytes);
}

}  // namespace

absl::StatusOr<Tensor> Tensor::Dequantize() const {
  return internal::Guard(*this, [&]() -> absl::StatusOr<Tensor> {
    TB_RETURN_IF_ERROR(CheckViewable());
    TB_ASSIGN_OR_RETURN(Tensor real, CreateLocal({.dtype = DType::kFloat32,
                                                  .shape = {shape().begin(), shape().end()},
                                                  .name = name(),
                                                  .axes = {axes().begin(), axes().end()}}));
    TB_RETURN_IF_ERROR(DequantizeTo(real));
    return real;
  });
}

absl::Status Tensor::DequantizeTo(const Tensor& real) const {
  return internal::Guard(*this, real, [&] { return Convert<Direction::kDequantize>(*this, real); });
}

absl::Status Tensor::QuantizeFrom(const Tensor& real) const {
  return internal::Guard(*this, real, [&] { return Convert<Direction::kQuantize>(*this, real); });
}

}  // namespace tensorbroker
