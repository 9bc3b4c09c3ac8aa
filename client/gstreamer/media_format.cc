#include "client/gstreamer/media_format.h"

#include <utility>

#include "shm/status_macros.h"

namespace tensorbroker::gst {
namespace {

// The pool grows from this, as larger packets come.
constexpr size_t kFirstPacketBytes = 12 << 10;

}  // namespace

absl::StatusOr<MediaFormat> MediaFormat::Of(const GstCaps* caps) {
  MediaFormat format;
  const absl::StatusOr<Picture> picture = ParsePicture(caps);
  const absl::StatusOr<Layout> layout =
      picture.ok() ? ToStreamLayout(caps, *picture, {{.size = picture->info.size}})
                   : picture.status();
  if (layout.ok()) {
    format.picture = *picture;
    format.frame_bytes = picture->info.size;
    format.layout = *layout;
    return format;
  }
  if (HasDmaBufFeature(caps)) return layout.status();
  TB_ASSIGN_OR_RETURN(format.packets, PacketFormat::Of(caps));
  format.frame_bytes = format.packets.frame_bytes();
  TB_ASSIGN_OR_RETURN(
      format.layout,
      format.packets.LayoutFor(format.frame_bytes != 0 ? format.frame_bytes : kFirstPacketBytes));
  return format;
}

MediaFormat FormatOfBareBytes() { return {.layout = *PacketFormat().LayoutFor(kFirstPacketBytes)}; }

}  // namespace tensorbroker::gst
