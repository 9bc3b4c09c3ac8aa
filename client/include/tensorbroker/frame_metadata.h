// What is known of a frame besides its bytes. The GStreamer elements convert it to and from the
// metas of the same names.

#ifndef TENSORBROKER_FRAME_METADATA_H_
#define TENSORBROKER_FRAME_METADATA_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tensorbroker/internal/requirements.h"

namespace tensorbroker {

// The most regions, crops and timestamps of one frame, all together.
inline constexpr size_t kMaxMetadataEntries = 256;

// In pixels, from the top left. It need not lie in the picture. Each number is finite, and the last
// two are not negative.
struct Rectangle {
  double x = 0;
  double y = 0;
  double width = 0;
  double height = 0;

  bool operator==(const Rectangle&) const = default;
};

// A part of a picture, such as a detection. Texts are UTF-8 with no control character.
struct RegionOfInterest {
  std::string label = {};
  Rectangle box = {};
  int32_t id = 0;
  int32_t parent_id = 0;
  // From GStreamer, each is a serialized GstStructure: "detection, confidence=(double)0.9;".
  std::vector<std::string> params = {};
  std::optional<double> score = {};      // How sure its detector is, usually from 0 to 1. Finite.
  std::optional<int32_t> class_id = {};  // Its detector's number for what it is.

  bool operator==(const RegionOfInterest&) const = default;
};

// The frame's time by another clock than that of Frame::timestamp_ns.
struct ReferenceTimestamp {
  std::string clock = {};  // Such as "timestamp/x-ntp".
  uint64_t timestamp_ns = 0;
  std::optional<uint64_t> duration_ns = {};

  bool operator==(const ReferenceTimestamp&) const = default;
};

struct FrameMetadata {
  std::vector<RegionOfInterest> regions = {};
  std::optional<Rectangle> crop = {};  // The part to show.
  std::vector<ReferenceTimestamp> timestamps = {};

  size_t size() const { return regions.size() + (crop ? 1 : 0) + timestamps.size(); }
  bool operator==(const FrameMetadata&) const = default;
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_FRAME_METADATA_H_
