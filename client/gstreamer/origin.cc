#include "client/gstreamer/origin.h"

#include <string_view>
#include <utility>

#include "client/gstreamer/memory.h"

namespace tensorbroker::gst {

namespace {

struct OriginMeta {
  GstMeta meta;
  FrameId frame;
};

const GstMetaInfo* OriginInfo() {
  static const GstMetaInfo* const info = [] {
    const gchar* no_tags[] = {nullptr};  // So it survives any change of the buffer.
    const auto init = [](GstMeta*, gpointer, GstBuffer*) -> gboolean { return TRUE; };
    const auto copy = [](GstBuffer* to, GstMeta* meta, GstBuffer*, GQuark, gpointer) -> gboolean {
      AddOrigin(to, reinterpret_cast<OriginMeta*>(meta)->frame);
      return TRUE;
    };
    return gst_meta_register(gst_meta_api_type_register("GstTensorbrokerOriginMetaAPI", no_tags),
                             "GstTensorbrokerOriginMeta", sizeof(OriginMeta), init, nullptr, copy);
  }();
  return info;
}

// The slot that each of the buffer's memories is of, from its first byte, or null.
std::shared_ptr<Slot> OnlySlotOf(GstBuffer* buffer) {
  std::shared_ptr<Slot> slot;
  for (guint i = 0; i < gst_buffer_n_memory(buffer); ++i) {
    GstMemory* const memory = gst_buffer_peek_memory(buffer, i);
    std::shared_ptr<Slot> own = SlotOf(memory->parent != nullptr ? memory->parent : memory);
    if (own == nullptr || memory->offset != 0 || (i != 0 && own != slot)) return nullptr;
    slot = std::move(own);
  }
  return slot;
}

bool IsSamePacket(const Frame& frame, GstBuffer* buffer, const PacketFormat& format) {
  const SegmentSpec* const segment = CapsSegmentOf(frame.layout());
  if (segment == nullptr || frame.layout().tensors()[0].size != gst_buffer_get_size(buffer))
    return false;
  const absl::StatusOr<Mapping> caps = frame.MapSegment(segment->name, MapMode::kRead);
  return caps.ok() && format.text() == std::string_view(reinterpret_cast<const char*>(caps->data()),
                                                        caps->size());
}

std::optional<Frame> AsSamePicture(const Frame& frame, GstBuffer* buffer, const GstCaps* caps,
                                   const Picture& picture) {
  const absl::StatusOr<PictureOffer> sent = FromLayout(frame.layout(), picture.drm_modifier != 0);
  if (!sent.ok() || sent->placed.format != picture.format ||
      sent->placed.info.width != picture.info.width ||
      sent->placed.info.height != picture.info.height ||
      sent->placed.drm_modifier != picture.drm_modifier ||
      !SamePlacement(sent->placed.info, PlacedAsIn(buffer, picture.info)))
    return std::nullopt;
  std::vector<std::string> fields = OtherFieldsOf(caps, picture);
  if (fields == OtherFieldsOf(sent->caps.get(), picture)) return frame;
  const absl::StatusOr<TensorSet> view = frame.View({.tensors = frame.layout().spec().tensors,
                                                     .image = frame.layout().image(),
                                                     .name_table = std::move(fields)});
  return view.ok() ? std::optional(*Frame::From(*view)) : std::nullopt;
}

}  // namespace

void AddOrigin(GstBuffer* buffer, FrameId frame) {
  reinterpret_cast<OriginMeta*>(gst_buffer_add_meta(buffer, OriginInfo(), nullptr))->frame = frame;
}

FrameId OriginOf(GstBuffer* buffer) {
  const GstMeta* const meta = gst_buffer_get_meta(buffer, OriginInfo()->api);
  return meta != nullptr ? reinterpret_cast<const OriginMeta*>(meta)->frame : FrameId();
}

std::optional<Frame> UntouchedFrameOf(GstBuffer* buffer, const GstCaps* caps,
                                      const MediaFormat& format) {
  // A frame's memory is read-only, so an element that writes has made a copy.
  const std::shared_ptr<Slot> slot = OnlySlotOf(buffer);
  if (slot == nullptr) return std::nullopt;
  const absl::StatusOr<Frame> frame = Frame::From(slot->set());
  if (!frame.ok()) return std::nullopt;
  if (format.picture) return AsSamePicture(*frame, buffer, caps, *format.picture);
  return IsSamePacket(*frame, buffer, format.packets) ? std::optional(*frame) : std::nullopt;
}

}  // namespace tensorbroker::gst
