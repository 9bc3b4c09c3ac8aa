// What a tensor is and where it is; mapping and sharing.

#include "tensorbroker/tensor.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/src/guard.h"
#include "client/src/tensor/errors.h"
#include "client/src/tensor/view_storage.h"
#include "shm/format.h"
#include "shm/layout/arithmetic.h"
#include "shm/layout/pixel_formats.h"
#include "shm/layout/validate.h"
#include "shm/singleton.h"
#include "shm/text.h"
#include "tensorbroker/image.h"

namespace tensorbroker {
namespace {

std::string FormatParameter(const Parameter& value) {
  if (const auto* text = std::get_if<std::string>(&value)) return Quote(*text);
  if (const auto* number = std::get_if<int64_t>(&value)) return absl::StrCat(*number);
  return Sprintf("%p", std::get<void*>(value));
}

// Whole pixels of a one-plane picture are a picture too. Without its tag, BGR would pass for RGB.
std::optional<ImageTag> ImageOfPart(const Layout& whole, const TensorSpec& origin,
                                    const TensorSpec& part) {
  if (!whole.image() || PlaneCount(whole.image()->format) != 1 ||
      &origin != whole.tensors().data() || part.shape.size() < 2)
    return std::nullopt;
  if (part.shape == origin.shape && part.strides == origin.strides) return whole.image();
  // A pixel of YUYV or of a mosaic has only part of its colour.
  if (internal::InfoOf(whole.image()->format)->channels.empty()) return std::nullopt;
  if (part.shape.size() == 3 && part.strides[2] != origin.strides.back()) return std::nullopt;
  const ImageTag image = {whole.image()->format, part.shape[1], part.shape[0]};
  if (!internal::CheckImage(image, {&part, 1}).ok()) return std::nullopt;
  return image;
}

}  // namespace

std::string_view StorageKindName(StorageKind kind) {
  static constexpr std::string_view kNames[] = {"unknown",  "broker",     "local",
                                                "external", "gst_sample", "device_handle"};
  const auto index = static_cast<size_t>(kind);
  return kNames[index < std::size(kNames) ? index : 0];
}

Tensor::Tensor(internal::StorageRef storage, const TensorSpec& origin)
    : storage_(std::move(storage)),
      origin_(&origin),
      geometry_{origin.dtype, origin.tiling.has_value(), static_cast<uint8_t>(origin.shape.size())},
      offset_(origin.offset + internal::LeadingPaddingBytes(origin)),
      scales_{.axis = origin.quantization.axis},
      has_axes_(!origin.axes.empty()) {
  for (size_t axis = 0; axis < rank(); ++axis) {
    geometry_.extent[axis] = origin.shape[axis];
    geometry_.stride[axis] = origin.strides[axis];
    if (has_axes_) axes_[axis] = origin.axes[axis];
  }
}

const TensorSpec& Tensor::origin() const {
  return storage_ ? *origin_ : Singleton<const TensorSpec>();
}

const std::string& Tensor::name() const { return origin().name; }

int64_t Tensor::element_count() const {
  return storage_ ? static_cast<int64_t>(internal::ElementCount(shape())) : 0;
}

uint64_t Tensor::byte_size() const {
  return is_tiled() || !storage_ ? origin().size : internal::DenseBytes(dtype(), shape());
}

bool Tensor::is_contiguous() const {
  return storage_ && !is_tiled() && internal::IsDense(dtype(), shape(), strides());
}

Quantization Tensor::quantization() const {
  const Quantization& all = origin().quantization;
  Quantization own = {.axis = scales_.axis};
  if (all.empty()) return own;
  const int64_t count = own.axis == -1 ? 1 : geometry_.extent[own.axis];
  for (int64_t i = 0; i < count; ++i) {
    own.scales.push_back(all.scales[scales_.first + i * scales_.step]);
    own.zero_points.push_back(all.zero_points[scales_.first + i * scales_.step]);
  }
  return own;
}

TensorSpec Tensor::spec() const {
  TensorSpec spec = origin();
  if (!storage_ || !derived_) return spec;
  spec.shape.assign(shape().begin(), shape().end());
  spec.strides.assign(strides().begin(), strides().end());
  spec.offset = offset_;
  spec.size = internal::SpannedBytes(dtype(), shape(), strides());
  spec.axes.assign(axes().begin(), axes().end());
  spec.padding.clear();
  spec.quantization = quantization();
  spec.view = true;
  return spec;
}

Layout Tensor::layout() const {
  if (!storage_) return {};
  const Layout& whole = storage_->layout();
  if (!derived_ && whole.tensors().size() == 1 && whole.buffers().size() == 1) return whole;
  LayoutSpec own = {
      .tensors = {spec()}, .buffers = {buffer()}, .name_table = whole.spec().name_table};
  own.image = ImageOfPart(whole, *origin_, own.tensors[0]);
  own.tensors[0].buffer = 0;
  own.tensors[0].view = !OwnsItsGaps();
  for (SegmentSpec segment : whole.segments()) {
    if (std::exchange(segment.buffer, 0) == origin_->buffer) own.segments.push_back(segment);
  }
  // A part of a valid layout is valid.
  return Layout::Create(std::move(own)).value_or(Layout());
}

// The gaps in a view are its parent's, those in the caller's memory may be anybody's, and the
// tensors of a set may be interleaved.
bool Tensor::OwnsItsGaps() const {
  if (derived_ || origin_->view) return false;
  if (kind() != StorageKind::kBroker && kind() != StorageKind::kLocal) return false;
  return std::ranges::none_of(storage_->layout().tensors(), [this](const TensorSpec& other) {
    return &other != origin_ && other.buffer == origin_->buffer &&
           std::max(other.offset, origin_->offset) <
               std::min(other.offset + other.size, origin_->offset + origin_->size);
  });
}

TensorSet Tensor::set() const { return TensorSet(storage_); }
StorageKind Tensor::kind() const { return set().kind(); }
std::string_view Tensor::memory() const { return set().memory(origin().buffer); }
bool Tensor::writable() const { return set().writable(); }
uint64_t Tensor::generation() const { return set().generation(); }
bool Tensor::allocated() const { return set().allocated(); }
absl::Status Tensor::Allocate() const { return set().Allocate(); }

const BufferSpec& Tensor::buffer() const {
  static constexpr BufferSpec kNone;
  return storage_ ? storage_->layout().buffers()[origin_->buffer] : kNone;
}

std::shared_ptr<void> Tensor::holder() const {
  return storage_ ? storage_->holder(origin_->buffer) : nullptr;
}

Parameters Tensor::parameters() const {
  if (!storage_) return {};
  Parameters parameters = storage_->parameters(origin_->buffer);
  parameters["kind"] = std::string(StorageKindName(kind()));
  parameters["device"] = buffer().device.ToString();
  if (!memory().empty()) parameters["memory"] = std::string(memory());
  return parameters;
}

absl::Status Tensor::CheckParameters(const AllowedParameters& allowed) const {
  return internal::Guard([&]() -> absl::Status {
    if (!storage_) return internal::EmptyHandleError();
    const Parameters actual = parameters();
    for (const auto& [name, values] : allowed) {
      const auto found = actual.find(name);
      if (found == actual.end()) {
        return internal::Invalid("the tensor has no parameter %s", Quote(name));
      }
      if (values.empty() || std::ranges::count(values, found->second) != 0) continue;
      const auto append = [](std::string* out, const Parameter& v) { *out += FormatParameter(v); };
      return internal::Invalid("the tensor's parameter %s is %s, and must be %s", Quote(name),
                               FormatParameter(found->second),
                               absl::StrJoin(values, " or ", append));
    }
    return absl::OkStatus();
  });
}

absl::StatusOr<TensorMapping> Tensor::Map(MapMode mode) const {
  return internal::Guard(*this, [&]() -> absl::StatusOr<TensorMapping> {
    if (!storage_) return internal::EmptyHandleError();
    const uint64_t size = derived_ ? internal::SpannedBytes(dtype(), shape(), strides())
                                   : origin_->offset + origin_->size - offset_;
    absl::StatusOr<TensorMapping> mapping(absl::in_place);
    mapping->geometry_ = geometry_;
    if (absl::Status opened = mapping->Open(storage_, origin_->buffer, offset_, size, mode);
        !opened.ok()) {
      return opened;
    }
    return mapping;
  });
}

absl::StatusOr<std::string> Tensor::Share(Access access, absl::Duration lifetime) const {
  return internal::Guard(internal::HoldOf{storage_}, [&]() -> absl::StatusOr<std::string> {
    if (!storage_) return internal::EmptyHandleError();
    const TensorSet shared = internal::WithOwnStory(*this);
    return storage_->Share({layout(), {origin_->buffer}, shared.storage()->facts()}, access,
                           lifetime);
  });
}

absl::StatusOr<uint64_t> Tensor::Bind(std::string_view name, const Permissions& permissions) const {
  return internal::Guard(internal::HoldOf{storage_}, [&]() -> absl::StatusOr<uint64_t> {
    if (!storage_) return internal::EmptyHandleError();
    const TensorSet bound = internal::WithOwnStory(*this);
    return storage_->Bind({layout(), {origin_->buffer}, bound.storage()->facts()}, name,
                          permissions);
  });
}

}  // namespace tensorbroker
