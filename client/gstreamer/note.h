// What the sink tells the source about one frame, in the frame's user data.

#ifndef TENSORBROKER_CLIENT_GSTREAMER_NOTE_H_
#define TENSORBROKER_CLIENT_GSTREAMER_NOTE_H_

#include <gst/video/video.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

namespace tensorbroker::gst {

// The flags that describe the picture, rather than its memory.
inline constexpr uint32_t kCarriedFlags =
    uint32_t{GST_BUFFER_FLAG_DISCONT | GST_BUFFER_FLAG_CORRUPTED | GST_BUFFER_FLAG_GAP |
             GST_BUFFER_FLAG_MARKER} |
    uint32_t{GST_VIDEO_BUFFER_FLAG_INTERLACED | GST_VIDEO_BUFFER_FLAG_TFF |
             GST_VIDEO_BUFFER_FLAG_RFF | GST_VIDEO_BUFFER_FLAG_ONEFIELD};

// docs/gstreamer.md gives these bytes to users. Later versions may only add to the end.
struct Note {
  std::array<char, 4> magic = {'G', 'S', 'T', '1'};
  uint32_t flags = 0;
  uint64_t pts = GST_CLOCK_TIME_NONE;
  uint64_t duration = GST_CLOCK_TIME_NONE;
  // Frames with the same value have comparable timestamps. In every frame, since any may be lost.
  int64_t timeline = 0;
  double rate = 1;  // Of the segment.

  std::string_view bytes() const { return {reinterpret_cast<const char*>(this), sizeof(Note)}; }

  static std::optional<Note> Parse(std::string_view bytes) {
    Note note;
    if (bytes.size() < sizeof note || !bytes.starts_with(note.bytes().substr(0, 4))) return {};
    std::memcpy(&note, bytes.data(), sizeof note);
    return note;
  }
};
static_assert(sizeof(Note) == 40);

}  // namespace tensorbroker::gst

#endif  // TENSORBROKER_CLIENT_GSTREAMER_NOTE_H_
