#include "client/gstreamer/packet.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "client/gstreamer/peer_text.h"
#include "client/gstreamer/video.h"
#include "shm/status_macros.h"

namespace tensorbroker::gst {
namespace {

constexpr char kCapsSegment[] = "caps";

// `value` may be null, a buffer or an array of them.
void ForEachBuffer(const GValue* value, absl::FunctionRef<void(GstBuffer*)> visit) {
  if (value == nullptr) return;
  const bool array = GST_VALUE_HOLDS_ARRAY(value);
  for (guint i = 0; i < (array ? gst_value_array_get_size(value) : 1); ++i) {
    const GValue* const each = array ? gst_value_array_get_value(value, i) : value;
    if (GST_VALUE_HOLDS_BUFFER(each) && gst_value_get_buffer(each) != nullptr)
      visit(gst_value_get_buffer(each));
  }
}

absl::Status CheckCapsBytes(size_t bytes) {
  if (bytes <= kMaxCapsBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "the caps and their stream headers take %d bytes or more, and the limit is %d; remove a "
      "field with capssetter, or send the headers in the stream",
      bytes, kMaxCapsBytes));
}

// kUnknown if no tensor has such samples.
DType SampleType(const GstAudioFormatInfo& format) {
  if (format.width > 8 && format.endianness != G_BYTE_ORDER) return DType::kUnknown;
  const char* const kind = GST_AUDIO_FORMAT_INFO_IS_FLOAT(&format)    ? "float"
                           : GST_AUDIO_FORMAT_INFO_IS_SIGNED(&format) ? "int"
                                                                      : "uint";
  return ParseDType(absl::StrFormat("%s%d", kind, format.width)).value_or(DType::kUnknown);
}

std::optional<GstVideoInfo> RawVideoOf(const GstCaps* caps) {
  const GstStructure* const fields = gst_caps_get_structure(caps, 0);
  if (GstVideoInfo info;
      gst_structure_has_name(fields, "video/x-raw") && gst_video_info_from_caps(&info, caps))
    return info;
  const char* const format = gst_structure_get_string(fields, "format");
  if (!gst_structure_has_name(fields, "video/x-bayer") || format == nullptr) return std::nullopt;
  // A big-endian mosaic has the rows of a little-endian one.
  const Ref<GstCaps> swapped(gst_caps_copy(caps));
  gst_caps_set_simple(swapped.get(), "format", G_TYPE_STRING,
                      absl::StrReplaceAll(format, {{"be", "le"}}).c_str(), nullptr);
  const absl::StatusOr<Picture> mosaic = ParsePicture(swapped.get());
  return mosaic.ok() ? std::optional(mosaic->info) : std::nullopt;
}

TensorSpec AudioTensor(const GstAudioInfo& audio, int64_t frames) {
  TensorSpec samples = {
      .dtype = SampleType(*audio.finfo), .shape = {frames, audio.channels}, .name = "samples"};
  if (audio.layout == GST_AUDIO_LAYOUT_NON_INTERLEAVED)
    std::swap(samples.shape[0], samples.shape[1]);
  if (samples.dtype == DType::kUnknown) {
    samples.dtype = DType::kUint8;
    samples.shape.push_back(audio.finfo->width / 8);
  }
  return samples;
}

}  // namespace

absl::StatusOr<PacketFormat> PacketFormat::Of(const GstCaps* caps) {
  return Parse(TakeString(gst_caps_to_string(caps)));
}

absl::StatusOr<PacketFormat> PacketFormat::Parse(std::string text) {
  PacketFormat format;
  if (text.empty()) return format;
  TB_RETURN_IF_ERROR(CheckCapsBytes(text.size() / 2));
  TB_ASSIGN_OR_RETURN(format.caps_, ParsePeerCaps(text));
  const GstStructure* const fields = gst_caps_get_structure(format.caps(), 0);
  size_t binary = 0;
  for (int i = 0; i < gst_structure_n_fields(fields); ++i) {
    ForEachBuffer(gst_structure_get_value(fields, gst_structure_nth_field_name(fields, i)),
                  [&binary](GstBuffer* buffer) { binary += gst_buffer_get_size(buffer); });
  }
  TB_RETURN_IF_ERROR(CheckCapsBytes(text.size() - binary));
  format.text_ = std::move(text);
  if (GstAudioInfo audio; gst_structure_has_name(fields, "audio/x-raw") &&
                          gst_audio_info_from_caps(&audio, format.caps()) && audio.bpf > 0) {
    format.audio_ = audio;
  }
  format.video_ = RawVideoOf(format.caps());
  return format;
}

absl::StatusOr<Layout> PacketFormat::LayoutFor(size_t bytes) const {
  const auto size = static_cast<int64_t>(bytes);
  return Layout::Create(
      {.tensors = {audio_ && size % audio_->bpf == 0
                       ? AudioTensor(*audio_, size / audio_->bpf)
                       : TensorSpec{.dtype = DType::kUint8, .shape = {size}, .name = "bytes"}},
       .segments = {{.name = kCapsSegment, .offset = bytes, .size = text_.size()}}});
}

absl::StatusOr<size_t> PacketFormat::BytesOf(GstBuffer* buffer) const {
  if (video_ && !SamePlacement(PlacedAsIn(buffer, *video_), *video_)) {
    return absl::InvalidArgumentError(
        "this format crosses as bytes, and its rows are not where GStreamer puts them by default; "
        "put videoconvert first");
  }
  const GstAudioMeta* const planes = planar() ? gst_buffer_get_audio_meta(buffer) : nullptr;
  return planes != nullptr ? planes->samples * audio_->bpf : gst_buffer_get_size(buffer);
}

absl::Status PacketFormat::CopyBytes(GstBuffer* from, const TensorSet& loan) const {
  TB_ASSIGN_OR_RETURN(const Mapping to, loan.Map(MapMode::kWrite));
  const GstAudioMeta* const planes = planar() ? gst_buffer_get_audio_meta(from) : nullptr;
  const size_t parts = planes != nullptr ? std::min(planes->info.channels, audio_->channels) : 1;
  const size_t size = loan.layout().tensors()[0].size / parts;
  for (size_t part = 0; part < parts && size != 0; ++part) {
    if (gst_buffer_extract(from, planes != nullptr ? planes->offsets[part] : 0,
                           to.data() + part * size, size) != size) {
      return absl::InvalidArgumentError("a buffer's memory cannot be read");
    }
  }
  return absl::OkStatus();
}

absl::Status PacketFormat::WriteCaps(const TensorSet& loan) const {
  TB_ASSIGN_OR_RETURN(const Mapping to, loan.MapSegment(kCapsSegment, MapMode::kWrite));
  text_.copy(reinterpret_cast<char*>(to.data()), to.size());
  return absl::OkStatus();
}

absl::Status PacketFormat::Complete(GstBuffer* buffer) const {
  const size_t size = gst_buffer_get_size(buffer);
  if (size < frame_bytes()) {
    return absl::DataLossError(
        absl::StrFormat("a frame has %d bytes, and its caps need %d", size, frame_bytes()));
  }
  if (planar()) gst_buffer_add_audio_meta(buffer, &*audio_, size / audio_->bpf, nullptr);
  return absl::OkStatus();
}

const SegmentSpec* CapsSegmentOf(const Layout& layout) {
  const bool alone =
      layout.tensors().size() == 1 && layout.buffers().size() == 1 && layout.segments().size() == 1;
  return alone && !layout.image() && layout.segments()[0].name == kCapsSegment
             ? layout.segments().data()
             : nullptr;
}

void ForEachStreamHeader(const GstCaps* caps, absl::FunctionRef<void(GstBuffer*)> visit) {
  ForEachBuffer(gst_structure_get_value(gst_caps_get_structure(caps, 0), "streamheader"), visit);
}

}  // namespace tensorbroker::gst
