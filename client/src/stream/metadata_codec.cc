#include "client/src/stream/metadata_codec.h"

#include <algorithm>

#include "shm/format.h"
#include "shm/status_macros.h"
#include "shm/stream/geometry.h"
#include "shm/text.h"
#include "tensorbroker/v1/metadata.pb.h"

namespace tensorbroker::internal {
namespace {

absl::Status CheckMetadata(const FrameMetadata& metadata) {
  if (metadata.size() > kMaxMetadataEntries) {
    return absl::InvalidArgumentError(
        Sprintf("the frame has %d regions, crops and timestamps; the limit is %d", metadata.size(),
                kMaxMetadataEntries));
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

void EncodeRectangle(const Rectangle& box, v1::Rectangle& message) {
  message.set_x(box.x);
  message.set_y(box.y);
  message.set_width(box.width);
  message.set_height(box.height);
}

Rectangle DecodeRectangle(const v1::Rectangle& box) {
  return {box.x(), box.y(), box.width(), box.height()};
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
