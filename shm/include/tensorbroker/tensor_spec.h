// The description of one tensor: plain values, which Layout::Create checks.

#ifndef TENSORBROKER_TENSOR_SPEC_H_
#define TENSORBROKER_TENSOR_SPEC_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tensorbroker/dtype.h"
#include "tensorbroker/export.h"

namespace tensorbroker {

inline constexpr size_t kMaxRank = 8;

// As TensorSpec::offset, places the tensor after the earlier ones in its buffer, at the next
// multiple of 64 bytes. One that names a segment is placed in that, after those that are there.
inline constexpr uint64_t kNextOffset = ~uint64_t{0};

// What an axis means: batch, depth, height, width or channel.
enum class Axis : uint8_t { kUnknown, kN, kD, kH, kW, kC };

// Elements that are stored on each side of an axis, and are not part of the tensor.
struct Padding {
  int64_t before = 0;
  int64_t after = 0;

  bool operator==(const Padding&) const = default;
};

// real = (stored - zero point) * scale.
struct TENSORBROKER_EXPORT Quantization {
  std::vector<double> scales = {};        // None, one, or one for each index of `axis`. Positive.
  std::vector<int64_t> zero_points = {};  // As many as scales. Empty means zeros.
  int axis = -1;                          // -1 if one scale serves the whole tensor.

  // `position` bits after the binary point: a scale of 2^-position.
  static Quantization FixedPoint(int position);

  // For manifests that say real = (stored - zero_point) / divisor, as SiMa's do.
  static Quantization FromDivisor(double divisor, int64_t zero_point = 0);

  // The inverse of FixedPoint. It gives 0 if there is no scale, and nothing if FixedPoint cannot
  // produce this quantization.
  std::optional<int> fixed_point_position() const;

  bool empty() const { return scales.empty(); }
  bool operator==(const Quantization&) const = default;
};

// An order of elements that strides cannot describe. It is carried, never interpreted.
struct Tiling {
  std::string tag = {};            // Names the scheme. Not empty.
  std::vector<int64_t> tile = {};  // The shape of one tile, if the scheme has one.
  bool channel_blocked = false;
  uint64_t drm_modifier = 0;  // For images, as in drm_fourcc.h.

  bool operator==(const Tiling&) const = default;
};

struct TensorSpec {
  DType dtype = DType::kUnknown;
  std::vector<int64_t> shape = {};  // Outermost axis first. Empty for a scalar.

  // In bytes, not negative. Empty means dense, with room for `padding`. The last stride of a
  // 4-bit type is 1, and steps over two elements.
  std::vector<int64_t> strides = {};

  // Where its stored bytes are, padding included. A size of 0 means as many as it needs.
  uint64_t offset = kNextOffset;
  uint64_t size = 0;
  size_t buffer = 0;

  std::string name = {};              // Empty, or unique in its layout.
  std::vector<Axis> axes = {};        // None, or one for each axis.
  std::vector<Padding> padding = {};  // None, or one for each axis.
  Quantization quantization = {};
  std::optional<Tiling> tiling = {};  // Needs `size`. Only the raw bytes can then be reached.

  // Whether it is a view of bytes that others use too. Clear then leaves the gaps between its
  // elements alone, and it may overlap a picture's other planes, or lie outside its segment.
  bool view = false;

  // Its place in a model. -1 or empty means unset.
  int32_t output_slot = -1;           // The port that consumers bind to. Unique in its layout.
  int32_t logical_index = -1;         // Among the stage's outputs.
  int32_t backend_output_index = -1;  // Among the compiled model's.
  int32_t tensor_index = -1;          // Among the contract's.
  std::string backend_name = {};
  std::string segment_name = {};  // The one that it lies in, if the layout has segments.

  // Indices into the layout's name table, if it has one. They fill in names that are empty.
  int32_t name_id = -1;
  int32_t backend_name_id = -1;
  int32_t segment_name_id = -1;

  bool operator==(const TensorSpec&) const = default;
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_TENSOR_SPEC_H_
