// Which tensors lie where in one or several buffers. A LayoutSpec is what the caller asks for; a
// Layout is one that has been checked and completed.

#ifndef TENSORBROKER_LAYOUT_H_
#define TENSORBROKER_LAYOUT_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tensorbroker/dtype.h"
#include "tensorbroker/export.h"
#include "tensorbroker/tensor_spec.h"

namespace tensorbroker {

// The limits of one layout.
inline constexpr size_t kMaxBuffers = 16;
inline constexpr size_t kMaxTensors = 65536;
inline constexpr size_t kMaxSegments = 16384;
inline constexpr size_t kMaxParts = 256;
inline constexpr size_t kMaxNameTable = 3 * kMaxSegments;
inline constexpr size_t kMaxLayoutNameBytes = 255;      // Each name.
inline constexpr size_t kMaxLayoutTextBytes = 8 << 20;  // All names together.
inline constexpr size_t kMaxLayoutMetadataEntries = 16384;
inline constexpr size_t kMaxLayoutMetadataBytes = 1 << 20;  // All keys and values together.
inline constexpr size_t kMaxScales = 131072;                // All tensors together.
inline constexpr uint64_t kMaxBufferBytes = uint64_t{1} << 40;
inline constexpr uint64_t kMaxAlignment = 2 << 20;

enum class DeviceType { kCpu, kGpu, kNpu, kDsp, kMla, kCvu };

// The processor that a buffer is meant for.
struct TENSORBROKER_EXPORT Device {
  DeviceType type = DeviceType::kCpu;
  int32_t index = 0;

  std::string ToString() const;  // "mla:0".
  bool operator==(const Device&) const = default;
};

// Bits of BufferSpec::memory_flags. The upper 32 are the caller's, and are passed on uninterpreted.
inline constexpr uint64_t kMemoryReadOnly = 1 << 0;  // Only its creator may write it.
inline constexpr uint64_t kMemoryUncached = 1 << 1;  // Asks for memory that the CPU does not cache.

struct BufferSpec {
  uint64_t size = 0;       // 0 means what its tensors and segments need.
  uint64_t alignment = 0;  // Of its first byte's address in every process: 0 or a power of two.
  Device device = {};
  uint64_t target_flags = 0;  // The device's own, such as which memory bank.
  uint64_t memory_flags = 0;

  bool read_only() const { return (memory_flags & kMemoryReadOnly) != 0; }
  bool operator==(const BufferSpec&) const = default;
};

// A named range of a buffer's bytes.
struct SegmentSpec {
  std::string name = {};  // Not empty, and unique in its layout.
  uint64_t offset = 0;
  uint64_t size = 0;
  size_t buffer = 0;

  bool operator==(const SegmentSpec&) const = default;
};

// See image.h.
// clang-format off
enum class PixelFormat {
  kUnknown,
  kNv12, kI420, kYuyv, kRgb, kBgr, kRgba, kGray8,
  kGray16, kP010, kNv21, kNv16, kNv61, kNv24, kYv12, kI422, kY444, kUyvy, kYvyu,
  kBgra, kArgb, kAbgr, kRgbx, kBgrx, kXrgb, kXbgr, kRgb565,
  kRggb8, kGrbg8, kGbrg8, kBggr8, kRggb16, kGrbg16, kGbrg16, kBggr16,
};
// clang-format on

// Says that a layout's first tensors are the planes of one picture, shaped as image.h lists. Other
// tensors may follow them.
struct ImageTag {
  PixelFormat format = PixelFormat::kUnknown;
  int64_t width = 0;
  int64_t height = 0;

  bool operator==(const ImageTag&) const = default;
};

// A run of a layout's tensors that is a set in itself, such as one eye of a stereo pair; see
// TensorSet::part. The first part starts at the first tensor, and each other where the last ended.
struct PartSpec {
  size_t tensors = 0;  // How many; at least 1.
  std::optional<ImageTag> image = {};
  // Where its top left pixel is in the picture that it was cropped from.
  int64_t x = 0;
  int64_t y = 0;

  bool operator==(const PartSpec&) const = default;
};

struct LayoutSpec {
  std::vector<TensorSpec> tensors = {};
  std::vector<BufferSpec> buffers = {};  // Empty means as many as the tensors and segments use.
  std::vector<SegmentSpec> segments = {};
  std::optional<ImageTag> image = {};
  std::vector<std::string> name_table = {};

  // Why a function such as Nv12 could not fill this in. Layout::Create returns it.
  absl::Status error = {};

  // Text about the whole layout, such as a model's version. Any UTF-8; it is never interpreted.
  std::map<std::string, std::string, std::less<>> metadata = {};

  std::vector<PartSpec> parts = {};  // A layout that has any is not one picture.

  bool operator==(const LayoutSpec&) const = default;
};

// One tensor in a buffer of its own.
TENSORBROKER_EXPORT LayoutSpec LayoutOf(TensorSpec tensor);

// Immutable, so threads may share it. A copy allocates nothing.
class TENSORBROKER_EXPORT Layout {
 public:
  // No buffer and no tensor.
  Layout() = default;

  // Gives INVALID_ARGUMENT, naming the field, unless all that `spec` describes is within the
  // limits, inside its buffer, and agrees with the rest.
  static absl::StatusOr<Layout> Create(LayoutSpec spec);

  // The spec, with every buffer, stride, offset, size and zero point filled in. It lives as long as
  // any copy of this layout, and so do the spans.
  const LayoutSpec& spec() const { return spec_ ? *spec_ : EmptySpec(); }
  absl::Span<const TensorSpec> tensors() const { return spec().tensors; }
  absl::Span<const BufferSpec> buffers() const { return spec().buffers; }
  absl::Span<const SegmentSpec> segments() const { return spec().segments; }
  const std::optional<ImageTag>& image() const { return spec().image; }
  absl::Span<const PartSpec> parts() const { return spec().parts; }

  // The position of the tensor with this name. The lookup is no slower in a large layout.
  std::optional<size_t> Find(std::string_view name) const;

  // The name of the tensor at `position`, for a table that needs one. If it has none, this is its
  // position as text, with as many underscores after it as make it unique.
  std::string NameOf(size_t position) const;

  bool empty() const { return spec_ == nullptr; }

  // The sum of the buffers' sizes.
  uint64_t total_bytes() const;

  // One short, escaped line: "float32[1000,512]", "NV12 1920x1080", "10 tensors".
  std::string ToString() const;

  friend bool operator==(const Layout& a, const Layout& b) {
    return a.spec_ == b.spec_ || a.spec() == b.spec();
  }

 private:
  explicit Layout(std::shared_ptr<const LayoutSpec> spec) : spec_(std::move(spec)) {}
  static const LayoutSpec& EmptySpec();

  std::shared_ptr<const LayoutSpec> spec_;
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_LAYOUT_H_
