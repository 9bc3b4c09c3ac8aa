// Packets: the buffers of any caps that are not a picture with a layout. A frame has the bytes as
// its one tensor, and then the caps as text in the segment "caps". So each frame can be read alone.

#ifndef TENSORBROKER_CLIENT_GSTREAMER_PACKET_H_
#define TENSORBROKER_CLIENT_GSTREAMER_PACKET_H_

#include <gst/audio/audio.h>
#include <gst/video/video.h>

#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/gstreamer/ref.h"
#include "tensorbroker/tensor_set.h"

namespace tensorbroker::gst {

// The limit on the size of caps as text. A stream header counts by its bytes, though each takes two
// hex digits in the text.
inline constexpr size_t kMaxCapsBytes = 64 << 10;

class PacketFormat {
 public:
  // For buffers that come with no caps.
  PacketFormat() = default;
  static absl::StatusOr<PacketFormat> Of(const GstCaps* caps);
  // From a frame's segment.
  static absl::StatusOr<PacketFormat> Parse(std::string text);

  // If there are no caps, caps() is null and text() is empty.
  GstCaps* caps() const { return caps_.get(); }
  const std::string& text() const { return text_; }
  // The size of a buffer, if it is raw video; else 0.
  size_t frame_bytes() const { return video_ ? video_->size : 0; }

  // For the sink.
  absl::StatusOr<Layout> LayoutFor(size_t bytes) const;
  absl::StatusOr<size_t> BytesOf(GstBuffer* buffer) const;
  absl::Status CopyBytes(GstBuffer* from, const TensorSet& loan) const;
  absl::Status WriteCaps(const TensorSet& loan) const;

  // For the source. Checks that a buffer of a frame's bytes suits the caps, and adds what they
  // need.
  absl::Status Complete(GstBuffer* buffer) const;

 private:
  bool planar() const { return audio_ && audio_->layout == GST_AUDIO_LAYOUT_NON_INTERLEAVED; }

  Ref<GstCaps> caps_;
  std::string text_;
  std::optional<GstAudioInfo> audio_;
  std::optional<GstVideoInfo> video_;
};

// The segment with a packet's caps, or null if the layout is not a packet's.
const SegmentSpec* CapsSegmentOf(const Layout& layout);

// Calls `visit(GstBuffer*)` for each of the caps' stream headers.
void ForEachStreamHeader(const GstCaps* caps, absl::FunctionRef<void(GstBuffer*)> visit);

}  // namespace tensorbroker::gst

#endif  // TENSORBROKER_CLIENT_GSTREAMER_PACKET_H_
