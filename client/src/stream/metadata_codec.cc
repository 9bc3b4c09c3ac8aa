#include "client/src/stream/metadata_codec.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "shm/format.h"
#include "shm/status_macros.h"
#include "shm/stream/geometry.h"
#include "shm/text.h"
#include "tensorbroker/v1/metadata.pb.h"

namespace tensorbroker::internal {
namespace {

bool IsSound(const Rectangle& box) {
  return std::isfinite(box.x) && std::isfinite(box.y) && std::isfinite(box.width) &&
         std::isfinite(box.height) && box.width >= 0 && box.height >= 0;
}

absl::Status CheckMetadata(const FrameMetadata& metadata) {
  if (metadata.size() > kMaxMetadataEntries) {
    return absl::InvalidArgumentError(
        Sprintf("the frame has %d regions, crops and timestamps; the limit is %d", metadata.size(),
                kMaxMetadataEntries));
  }
  const auto has_sound_numbers = [](const RegionOfInterest& region) {
    return IsSound(region.box) && std::isfinite(region.score.value_or(0));
  };
  if (!std::ranges::all_of(metadata.regions, has_sound_numbers) ||
      !IsSound(metadata.crop.value_or(Rectangle()))) {
    return absl::InvalidArgumentError(
        "the numbers of each region and crop must be finite, and no width or height negative");
  }
  const auto is_plain = [](const RegionOfInterest& region) {
    return IsPlainText(region.label) && std::ranges::all_of(region.params, IsPlainText);
  };
  if (std::ranges::all_of(metadata.regions, is_plain) &&
      std::ranges::all_of(metadata.timestamps, IsPlainText, &ReferenceTimestamp::clock)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      "each label, param and clock must be UTF-8 with no control character");
}

// A whole number of pixels takes a quarter of the room.
std::pair<uint32_t, double> WholeOrReal(double value) {
  if (value >= 0 && value <= UINT32_MAX && value == std::floor(value))
    return {static_cast<uint32_t>(value), 0};
  return {0, value};
}

void EncodeRectangle(const Rectangle& box, v1::Rectangle& message) {
  const auto [x, real_x] = WholeOrReal(box.x);
  const auto [y, real_y] = WholeOrReal(box.y);
  const auto [width, real_width] = WholeOrReal(box.width);
  const auto [height, real_height] = WholeOrReal(box.height);
  message.set_x(x);
  message.set_y(y);
  message.set_width(width);
  message.set_height(height);
  message.set_real_x(real_x);
  message.set_real_y(real_y);
  message.set_real_width(real_width);
  message.set_real_height(real_height);
}

Rectangle DecodeRectangle(const v1::Rectangle& box) {
  return {box.x() + box.real_x(), box.y() + box.real_y(), box.width() + box.real_width(),
          box.height() + box.real_height()};
}

}  // namespace

absl::Status EncodeMetadata(const FrameMetadata& metadata, std::string& encoded) {
  TB_RETURN_IF_ERROR(CheckMetadata(metadata));
  v1::FrameMetadata message;
  for (const RegionOfInterest& region : metadata.regions) {
    v1::FrameMetadata::Region& added = *message.add_regions();
    added.set_label(region.label);
    EncodeRectangle(region.box, *added.mutable_box());
    added.set_id(region.id);
    added.set_parent_id(region.parent_id);
    for (const std::string& param : region.params) added.add_params(param);
    if (region.score) added.set_score(*region.score);
    if (region.class_id) added.set_class_id(*region.class_id);
  }
  if (metadata.crop) EncodeRectangle(*metadata.crop, *message.mutable_crop());
  for (const ReferenceTimestamp& timestamp : metadata.timestamps) {
    v1::FrameMetadata::Timestamp& added = *message.add_timestamps();
    added.set_clock(timestamp.clock);
    added.set_timestamp_ns(timestamp.timestamp_ns);
    if (timestamp.duration_ns) added.set_duration_ns(*timestamp.duration_ns);
  }
  if (const size_t size = message.ByteSizeLong(); size > stream::kMaxMetadataBytes) {
    return absl::InvalidArgumentError(Sprintf(
        "the frame's metadata takes %d bytes; the limit is %d", size, stream::kMaxMetadataBytes));
  }
  message.SerializeToString(&encoded);
  return absl::OkStatus();
}

absl::StatusOr<FrameMetadata> DecodeMetadata(const std::string& encoded) {
  const auto nonsense = [] { return absl::DataLossError("the publisher wrote bad metadata"); };
  v1::FrameMetadata message;
  if (!message.ParseFromString(encoded)) return nonsense();
  FrameMetadata metadata;
  for (const v1::FrameMetadata::Region& region : message.regions()) {
    metadata.regions.push_back({region.label(),
                                DecodeRectangle(region.box()),
                                region.id(),
                                region.parent_id(),
                                {region.params().begin(), region.params().end()}});
    if (region.has_score()) metadata.regions.back().score = region.score();
    if (region.has_class_id()) metadata.regions.back().class_id = region.class_id();
  }
  if (message.has_crop()) metadata.crop = DecodeRectangle(message.crop());
  for (const v1::FrameMetadata::Timestamp& timestamp : message.timestamps()) {
    metadata.timestamps.push_back({timestamp.clock(), timestamp.timestamp_ns()});
    if (timestamp.has_duration_ns())
      metadata.timestamps.back().duration_ns = timestamp.duration_ns();
  }
  if (!CheckMetadata(metadata).ok()) return nonsense();
  return metadata;
}

}  // namespace tensorbroker::internal
