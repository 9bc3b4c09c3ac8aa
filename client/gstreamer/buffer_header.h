// What the sink tells the source about one buffer, in the frame's user data.

#ifndef TENSORBROKER_CLIENT_GSTREAMER_BUFFER_HEADER_H_
#define TENSORBROKER_CLIENT_GSTREAMER_BUFFER_HEADER_H_

#include <gst/video/video.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

namespace tensorbroker::gst {

// The flags that describe what is in a buffer, rather than its memory.
inline constexpr uint32_t kPictureFlags =
    uint32_t{GST_BUFFER_FLAG_DISCONT | GST_BUFFER_FLAG_CORRUPTED | GST_BUFFER_FLAG_GAP |
             GST_BUFFER_FLAG_MARKER} |
    uint32_t{GST_VIDEO_BUFFER_FLAG_INTERLACED | GST_VIDEO_BUFFER_FLAG_TFF |
             GST_VIDEO_BUFFER_FLAG_RFF | GST_VIDEO_BUFFER_FLAG_ONEFIELD};
inline constexpr uint32_t kPacketFlags =
    kPictureFlags |
    uint32_t{GST_BUFFER_FLAG_DECODE_ONLY | GST_BUFFER_FLAG_RESYNC | GST_BUFFER_FLAG_HEADER |
             GST_BUFFER_FLAG_DROPPABLE | GST_BUFFER_FLAG_DELTA_UNIT | GST_BUFFER_FLAG_SYNC_AFTER |
             GST_BUFFER_FLAG_NON_DROPPABLE};

// docs/gstreamer.md gives these bytes to users.
struct BufferHeader {
  // A bit of `flags` that GStreamer's buffer flags do not use. It marks a frame as paced: it is
  // live or was sent on time, so its timestamp is when it was captured.
  static constexpr uint32_t kPaced = 1;

  std::array<char, 4> magic = {'G', 'S', 'T', '1'};
  uint32_t flags = 0;
  uint64_t pts = GST_CLOCK_TIME_NONE;
  uint64_t duration = GST_CLOCK_TIME_NONE;
  // Frames with the same value have comparable timestamps. Every frame carries it, since any frame
  // may be dropped.
  int64_t timeline = 0;
  double rate = 1;  // Of the segment.

  // Only a packet has these.
  uint64_t dts = GST_CLOCK_TIME_NONE;
  uint64_t offset = GST_BUFFER_OFFSET_NONE;
  uint64_t offset_end = GST_BUFFER_OFFSET_NONE;

  std::string_view bytes(bool packet) const {
    return {reinterpret_cast<const char*>(this),
            packet ? sizeof *this : offsetof(BufferHeader, dts)};
  }

  static std::optional<BufferHeader> Parse(std::string_view bytes) {
    BufferHeader header;
    const std::string_view least = header.bytes(/*packet=*/false);
    if (bytes.size() < least.size() || !bytes.starts_with(least.substr(0, 4))) return {};
    std::memcpy(&header, bytes.data(), std::min(bytes.size(), sizeof header));
    return header;
  }
};
static_assert(offsetof(BufferHeader, dts) == 40 && sizeof(BufferHeader) == 64);

}  // namespace tensorbroker::gst

#endif  // TENSORBROKER_CLIENT_GSTREAMER_BUFFER_HEADER_H_
