#include "proto/layout_codec.h"

#include <algorithm>
#include <vector>

#include "layout_text.pb.h"
#include "shm/format.h"
#include "shm/layout/arithmetic.h"
#include "shm/layout/validate.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker {
namespace {

// Each C++ enum has its message's numbers, so a cast converts it and Layout::Create checks it.
static_assert(static_cast<int>(internal::kLastDType) == v1::DType_MAX);
static_assert(static_cast<int>(Axis::kC) == v1::Axis_MAX);
static_assert(static_cast<int>(DeviceType::kCvu) == v1::DeviceType_MAX);
static_assert(static_cast<int>(PixelFormat::kBggr16) == v1::PixelFormat_MAX);

template <typename Repeated>
auto VectorOf(const Repeated& values) {
  return std::vector(values.begin(), values.end());
}

void EncodeModelIndices(const TensorSpec& tensor, v1::TensorSpec& message) {
  if (tensor.output_slot != -1) message.set_output_slot(tensor.output_slot);
  if (tensor.logical_index != -1) message.set_logical_index(tensor.logical_index);
  if (tensor.backend_output_index != -1)
    message.set_backend_output_index(tensor.backend_output_index);
  if (tensor.tensor_index != -1) message.set_tensor_index(tensor.tensor_index);
  if (tensor.name_id != -1) message.set_name_id(tensor.name_id);
  if (tensor.backend_name_id != -1) message.set_backend_name_id(tensor.backend_name_id);
  if (tensor.segment_name_id != -1) message.set_segment_name_id(tensor.segment_name_id);
}

void DecodeModelIndices(const v1::TensorSpec& message, TensorSpec& tensor) {
  if (message.has_output_slot()) tensor.output_slot = message.output_slot();
  if (message.has_logical_index()) tensor.logical_index = message.logical_index();
  if (message.has_backend_output_index())
    tensor.backend_output_index = message.backend_output_index();
  if (message.has_tensor_index()) tensor.tensor_index = message.tensor_index();
  if (message.has_name_id()) tensor.name_id = message.name_id();
  if (message.has_backend_name_id()) tensor.backend_name_id = message.backend_name_id();
  if (message.has_segment_name_id()) tensor.segment_name_id = message.segment_name_id();
}

void Encode(const Quantization& quantization, v1::Quantization& message) {
  message.mutable_scales()->Add(quantization.scales.begin(), quantization.scales.end());
  message.mutable_zero_points()->Add(quantization.zero_points.begin(),
                                     quantization.zero_points.end());
  if (quantization.axis != -1) message.set_axis(quantization.axis);
}

void Encode(const Tiling& tiling, v1::Tiling& message) {
  message.set_tag(tiling.tag);
  message.mutable_tile()->Add(tiling.tile.begin(), tiling.tile.end());
  message.set_channel_blocked(tiling.channel_blocked);
  message.set_drm_modifier(tiling.drm_modifier);
}

void Encode(const TensorSpec& tensor, v1::TensorSpec& message) {
  message.set_dtype(static_cast<v1::DType>(tensor.dtype));
  message.mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());
  message.mutable_strides()->Add(tensor.strides.begin(), tensor.strides.end());
  message.set_offset(tensor.offset);
  message.set_size(tensor.size);
  message.set_buffer(static_cast<uint32_t>(tensor.buffer));
  message.set_name(tensor.name);
  for (Axis axis : tensor.axes) message.add_axes(static_cast<v1::Axis>(axis));
  for (const Padding& padding : tensor.padding) {
    v1::Padding& added = *message.add_padding();
    added.set_before(padding.before);
    added.set_after(padding.after);
  }
  if (tensor.quantization != Quantization()) {
    Encode(tensor.quantization, *message.mutable_quantization());
  }
  if (tensor.tiling) Encode(*tensor.tiling, *message.mutable_tiling());
  message.set_view(tensor.view);
  message.set_backend_name(tensor.backend_name);
  message.set_segment_name(tensor.segment_name);
  EncodeModelIndices(tensor, message);
}

TensorSpec Decode(const v1::TensorSpec& message) {
  const v1::Quantization& quantization = message.quantization();
  TensorSpec tensor = {
      .dtype = static_cast<DType>(message.dtype()),
      .shape = VectorOf(message.shape()),
      .strides = VectorOf(message.strides()),
      .offset = message.has_offset() ? message.offset() : kNextOffset,
      .size = message.size(),
      .buffer = message.buffer(),
      .name = message.name(),
      .quantization = {VectorOf(quantization.scales()), VectorOf(quantization.zero_points()),
                       quantization.has_axis() ? quantization.axis() : -1},
      .view = message.view(),
      .backend_name = message.backend_name(),
      .segment_name = message.segment_name()};
  // An Axis is one byte, and 256 must not wrap round to a known one.
  for (int axis : message.axes()) {
    tensor.axes.push_back(static_cast<Axis>(std::min(static_cast<unsigned>(axis), 255U)));
  }
  for (const v1::Padding& padding : message.padding()) {
    tensor.padding.push_back({padding.before(), padding.after()});
  }
  if (message.has_tiling()) {
    const v1::Tiling& tiling = message.tiling();
    tensor.tiling = {tiling.tag(), VectorOf(tiling.tile()), tiling.channel_blocked(),
                     tiling.drm_modifier()};
  }
  DecodeModelIndices(message, tensor);
  return tensor;
}

BufferSpec Decode(const v1::BufferSpec& message) {
  return {.size = message.size(),
          .alignment = message.alignment(),
          .device = {static_cast<DeviceType>(message.device().type()), message.device().index()},
          .target_flags = message.target_flags(),
          .memory_flags = message.memory_flags()};
}

ImageTag Decode(const v1::ImageTag& message) {
  return {static_cast<PixelFormat>(message.format()), message.width(), message.height()};
}

void Encode(const ImageTag& image, v1::ImageTag& message) {
  message.set_format(static_cast<v1::PixelFormat>(image.format));
  message.set_width(image.width);
  message.set_height(image.height);
}

bool HasOnlyValidText(const std::string& encoded) {
  internal::LayoutText text;
  bool plain = text.ParseFromString(encoded);
  const auto check = [&plain](const auto& strings) {
    for (const std::string& each : strings) plain = plain && IsPlainText(each);
  };
  for (const internal::LayoutText::Tensor& tensor : text.tensors()) {
    check(tensor.name());
    check(tensor.backend_name());
    check(tensor.segment_name());
    for (const internal::LayoutText::Tiling& tiling : tensor.tiling()) check(tiling.tag());
  }
  for (const internal::LayoutText::Segment& segment : text.segments()) check(segment.name());
  check(text.name_table());
  for (const internal::LayoutText::Entry& entry : text.metadata()) {
    plain = plain && std::ranges::all_of(entry.key(), IsUtf8) &&
            std::ranges::all_of(entry.value(), IsUtf8);
  }
  return plain;
}

absl::StatusOr<LayoutSpec> SpecOf(const v1::Layout& message) {
  // An entry of two bytes decodes to hundreds, so count before decoding.
  TB_RETURN_IF_ERROR(internal::CheckEntryCounts(message.tensors_size(), message.buffers_size(),
                                                message.segments_size(),
                                                message.name_table_size()));
  LayoutSpec spec = {.name_table = VectorOf(message.name_table())};
  spec.tensors.reserve(message.tensors_size());
  for (const v1::TensorSpec& tensor : message.tensors()) spec.tensors.push_back(Decode(tensor));
  for (const v1::BufferSpec& buffer : message.buffers()) spec.buffers.push_back(Decode(buffer));
  for (const v1::SegmentSpec& segment : message.segments()) {
    spec.segments.push_back({segment.name(), segment.offset(), segment.size(), segment.buffer()});
  }
  for (const v1::MetadataEntry& entry : message.metadata()) {
    if (spec.metadata.size() > kMaxLayoutMetadataEntries) break;  // Which is refused below.
    if (!spec.metadata.emplace(entry.key(), entry.value()).second) {
      return absl::InvalidArgumentError("metadata[" + Quote(entry.key()) + "] is repeated");
    }
  }
  if (message.has_later_image() && spec.tensors.size() == 1) {
    std::vector<Padding>& padding = spec.tensors[0].padding;
    if (padding == std::vector<Padding>(padding.size())) padding.clear();
  }
  if (message.has_image() || message.has_later_image())
    spec.image = Decode(message.has_image() ? message.image() : message.later_image());
  for (const v1::PartSpec& part : message.parts()) {
    if (spec.parts.size() > kMaxParts) break;  // Which is refused below.
    spec.parts.push_back({.tensors = part.tensors(), .x = part.x(), .y = part.y()});
    if (part.has_image()) spec.parts.back().image = Decode(part.image());
  }
  return spec;
}

}  // namespace

v1::BufferSpec ToProto(const BufferSpec& buffer) {
  v1::BufferSpec message;
  message.set_size(buffer.size);
  message.set_alignment(buffer.alignment);
  message.mutable_device()->set_type(static_cast<v1::DeviceType>(buffer.device.type));
  message.mutable_device()->set_index(buffer.device.index);
  message.set_target_flags(buffer.target_flags);
  message.set_memory_flags(buffer.memory_flags);
  return message;
}

v1::Layout ToProto(const Layout& layout) {
  v1::Layout message;
  for (const TensorSpec& tensor : layout.tensors()) Encode(tensor, *message.add_tensors());
  for (const BufferSpec& buffer : layout.buffers()) *message.add_buffers() = ToProto(buffer);
  for (const SegmentSpec& segment : layout.segments()) {
    v1::SegmentSpec& added = *message.add_segments();
    added.set_name(segment.name);
    added.set_offset(segment.offset);
    added.set_size(segment.size);
    added.set_buffer(static_cast<uint32_t>(segment.buffer));
  }
  if (layout.image()) Encode(*layout.image(), *message.mutable_image());
  for (const PartSpec& part : layout.parts()) {
    v1::PartSpec& added = *message.add_parts();
    added.set_tensors(static_cast<uint32_t>(part.tensors));
    added.set_x(part.x);
    added.set_y(part.y);
    if (part.image) Encode(*part.image, *added.mutable_image());
  }
  for (const std::string& name : layout.spec().name_table) message.add_name_table(name);
  for (const auto& [key, value] : layout.spec().metadata) {
    v1::MetadataEntry& added = *message.add_metadata();
    added.set_key(key);
    added.set_value(value);
  }
  return message;
}

absl::StatusOr<Layout> FromProto(const v1::Layout& message) {
  TB_ASSIGN_OR_RETURN(LayoutSpec spec, SpecOf(message));
  return Layout::Create(std::move(spec));
}

absl::StatusOr<Layout> FromStoredProto(const v1::Layout& message) {
  if (absl::StatusOr<Layout> layout = FromProto(message); layout.ok()) return layout;
  TB_ASSIGN_OR_RETURN(LayoutSpec spec, SpecOf(message));
  return internal::CreateStoredLayout(std::move(spec));
}

absl::Status CheckEncodedSize(size_t bytes) {
  if (bytes <= kMaxEncodedLayoutBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(Sprintf(
      "the layout takes %d bytes to describe, and the limit is %d; shorten its names or metadata, "
      "or split it",
      bytes, kMaxEncodedLayoutBytes));
}

absl::StatusOr<Layout> ParseLayout(const std::string& encoded) {
  v1::Layout message;
  if (!HasOnlyValidText(encoded) || !message.ParseFromString(encoded)) {
    return absl::DataLossError("its layout cannot be parsed");
  }
  return FromStoredProto(message);
}

}  // namespace tensorbroker
