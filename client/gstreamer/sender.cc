#include "client/gstreamer/sender.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "client/gstreamer/analytics.h"
#include "client/gstreamer/clock.h"
#include "client/gstreamer/metas.h"
#include "client/gstreamer/origin.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::gst {
namespace {

StreamOptions StreamOptionsOf(GstElement* sink) {
  StreamOptions options = {.depth = HasBeenSet(sink, "depth") ? Property<guint>(sink, "depth") : 0,
                           .loans = Property<guint>(sink, "loans"),
                           .slots = Property<guint>(sink, "slots"),
                           .allow_lossless = Property<gboolean>(sink, "allow-lossless") != 0,
                           .metadata_bytes = Property<guint>(sink, "metadata-bytes")};
  if (std::string kind = TextProperty(sink, "memory"); !kind.empty()) {
    options.memory.push_back(std::move(kind));
  }
  if (const auto group = Property<gint64>(sink, "reader-gid"); group >= 0) {
    options.permissions.readers.groups.push_back(group);
  }
  return options;
}

bool UpstreamIsLive(GstBaseSink* sink) {
  const Ref<GstQuery> query(gst_query_new_latency());
  gboolean live = FALSE;
  if (gst_pad_peer_query(sink->sinkpad, query.get())) {
    gst_query_parse_latency(query.get(), &live, nullptr, nullptr);
  }
  return live;
}

// `spec` with room for copies of `tensors` after its own.
absl::StatusOr<Layout> WithRoomFor(LayoutSpec spec, absl::Span<const Tensor> tensors) {
  spec.buffers.clear();
  for (const Tensor& tensor : tensors) {
    spec.tensors.push_back({.dtype = tensor.dtype(),
                            .shape = {tensor.shape().begin(), tensor.shape().end()},
                            .name = tensor.name()});
  }
  return Layout::Create(std::move(spec));
}

// Into the last tensors of `to`.
absl::Status CopyTensors(absl::Span<const Tensor> tensors, const TensorSet& to) {
  size_t index = to.size() - tensors.size();
  for (const Tensor& tensor : tensors) TB_RETURN_IF_ERROR(to.tensor(index++)->CopyFrom(tensor));
  return absl::OkStatus();
}

constexpr GstClockTime kOnTime = 100 * GST_MSECOND;

constexpr char kNotOurPool[] =
    "upstream did not write into the pool that the sink offered, nor into dma-bufs or sealed "
    "memfds; end the pipeline with an element that does, such as a videoconvert that converts, or "
    "raise loans";

}  // namespace

Sender::Sender(GstBaseSink* sink, const Interrupter& unlocked, Client client)
    : sink_(sink),
      element_(&sink->element),
      unlocked_(unlocked),
      stream_(std::make_shared<SinkStream>(std::move(client), TextProperty(element_, "stream"),
                                           StreamOptionsOf(element_))),
      copies_(element_),
      importer_(element_, stream_, copies_.allowed()),
      awaited_subscribers_(Property<guint>(element_, "wait-for-subscribers")),
      carries_metas_(Property<guint>(element_, "metadata-bytes") != 0) {}

Sender::~Sender() {
  SetDelay(0);
  stream_->Close();
}

absl::Status Sender::SetCaps(GstCaps* caps) {
  TB_ASSIGN_OR_RETURN(format_, MediaFormat::Of(caps));
  const bool first = caps_ == nullptr;
  caps_.reset(gst_caps_ref(caps));
  placed_layout_ = absl::UnknownError("no buffer has come");
  importer_.Reset();
  // Later caps take effect with their first frame, which may need no pool of ours.
  if (!first) return absl::OkStatus();
  if (format_.frame_bytes == 0)
    SizeForPackets(gst_structure_has_field(gst_caps_get_structure(caps, 0), "width"));
  return stream_->Open(format_.layout).status();
}

// Gives a stream of packets a deeper window by default. A lost packet spoils those after it, and
// muxers and payloaders send packets in bursts.
void Sender::SizeForPackets(bool video) {
  const auto unless_set = [this](const char* property, guint usual) {
    return HasBeenSet(element_, property) || HasBeenSet(element_, "slots")
               ? Property<guint>(element_, property)
               : usual;
  };
  stream_->Resize(
      unless_set("depth", video ? 32 : 256),
      video ? Property<guint>(element_, "metadata-bytes") : unless_set("metadata-bytes", 2 << 10));
}

bool Sender::ProposeAllocation(GstQuery* query) {
  GstCaps* caps = nullptr;
  gboolean wants_pool = FALSE;
  gst_query_parse_allocation(query, &caps, &wants_pool);
  if (caps == nullptr || !gst_caps_is_fixed(caps)) return false;
  const absl::StatusOr<MediaFormat> format = MediaFormat::Of(caps);
  if (!format.ok() || format->frame_bytes == 0) return format.ok();

  const guint asked = format->picture ? stream_->BuffersToAsk(format->frame_bytes) : 0;
  const Ref<GstBufferPool> pool =
      wants_pool && !HasDmaBufFeature(caps) ? NewLoanPool(stream_, element_, asked) : nullptr;
  if (pool) {
    GstStructure* const config = gst_buffer_pool_get_config(pool.get());
    gst_buffer_pool_config_set_params(config, caps, format->frame_bytes, 0, 0);
    if (!gst_buffer_pool_set_config(pool.get(), config)) return false;
  }
  gst_query_add_allocation_pool(query, pool.get(), format->frame_bytes, asked,
                                asked + stream_->upstream_loans());
  if (format->picture && !format->picture->mosaic)
    gst_query_add_allocation_meta(query, GST_VIDEO_META_API_TYPE, nullptr);
  return true;
}

GstFlowReturn Sender::Render(GstBuffer* buffer) {
  if (caps_ == nullptr) SizeForPackets(/*video=*/false);
  if (const GstFlowReturn flow = AwaitSubscribers(buffer); flow != GST_FLOW_OK) return flow;
  const bool packet = !format_.picture;
  BufferHeader header = HeaderFor(buffer);
  const PublishOptions options = {.timestamp_ns = CaptureTime(buffer, header),
                                  .source = OriginOf(buffer),
                                  .user_data = header.bytes(packet),
                                  .timeout = absl::InfiniteDuration()};
  const std::optional<Frame> untouched = UntouchedFrameOf(buffer, caps_.get(), format_);
  LoanPointer loan;
  const GstFlowReturn flow = Retry([&]() -> absl::Status {
    if (untouched) return Forward(buffer, *untouched, options);
    if (loan == nullptr) {
      TB_ASSIGN_OR_RETURN(loan, packet ? PacketInLoan(buffer) : PictureInLoan(buffer));
      TB_RETURN_IF_ERROR(CarryMetas(buffer, *loan));
    }
    return loan->Publish(options);
  });
  loan.reset();
  importer_.GiveBack();
  return flow;
}

void Sender::StartSegment() {
  timeline_ = MonotonicNanos();
  live_.reset();
}

void Sender::SetDelay(GstClockTimeDiff delay) {
  const GstClockTimeDiff change = delay - std::exchange(delay_, delay);
  gst_base_sink_set_ts_offset(sink_, gst_base_sink_get_ts_offset(sink_) + change);
}

absl::Status Sender::End() { return stream_->End(); }

// Repeats a call until the daemon or a subscriber lets it through, pausing and flushing with the
// pipeline.
template <typename Call>
GstFlowReturn Sender::Retry(Call call) {
  for (;;) {
    const absl::Status status = [&] {
      const InterruptScope scope(&unlocked_);
      return call();
    }();
    if (status.ok()) return GST_FLOW_OK;
    if (!IsTransient(status) || (absl::IsCancelled(status) && !unlocked_.interrupted()))
      return Fail(element_, status);
    if (!absl::IsDeadlineExceeded(status) && !absl::IsCancelled(status)) {
      no_daemon_.Post(element_, "still waiting: " + std::string(status.message()));
      absl::SleepFor(kRetryPause);
    }
    if (!unlocked_.interrupted()) continue;
    if (const GstFlowReturn flow = gst_base_sink_wait_preroll(sink_); flow != GST_FLOW_OK) {
      return flow;
    }
  }
}

GstFlowReturn Sender::AwaitSubscribers(GstBuffer* first) {
  if (awaited_subscribers_ == 0) return GST_FLOW_OK;
  const GstFlowReturn flow = Retry([this]() -> absl::Status {
    TB_ASSIGN_OR_RETURN(const auto publisher, stream_->Open(format_.layout));
    return publisher->WaitForSubscribers(awaited_subscribers_, absl::InfiniteDuration());
  });
  if (flow != GST_FLOW_OK) return flow;
  awaited_subscribers_ = 0;
  MakeUpForWait(first);
  return GST_FLOW_OK;
}

// The clock ran during the wait, so the frames that fell due would all go out at once. A live
// source stamps its frames by that clock, and a delay would only make them stale.
void Sender::MakeUpForWait(GstBuffer* first) {
  const std::optional<GstClockTimeDiff> due = DueTime(first);
  if (!due || !gst_base_sink_get_sync(sink_) || UpstreamIsLive(sink_)) {
    return;
  }
  const GstClockTimeDiff late =
      GST_CLOCK_DIFF(*due + gst_base_sink_get_latency(sink_), RunningTime(element_)) -
      gst_base_sink_get_ts_offset(sink_);
  SetDelay(std::max<GstClockTimeDiff>(late, 0));
}

absl::Status Sender::Forward(GstBuffer* buffer, const Frame& frame, const PublishOptions& options) {
  TB_ASSIGN_OR_RETURN(const std::shared_ptr<Publisher> publisher, stream_->Open(Layout()));
  ForwardOptions forwarding{.timestamp_ns = options.timestamp_ns,
                            .source = frame.id(),
                            .keep_metadata = false,
                            .timeout = options.timeout};
  // A program's own user data stays. The next source then goes by the frame's timestamp.
  if (frame.user_data().empty() || BufferHeader::Parse(frame.user_data()))
    forwarding.user_data = options.user_data;
  if (!carries_metas_) return publisher->Forward(frame, forwarding).status();
  forwarding.metadata = ReadMetas(buffer);
  TB_ASSIGN_OR_RETURN(const std::vector<Tensor> tensors,
                      format_.picture ? ReadTensorMetas(buffer, frame) : std::vector<Tensor>());
  if (tensors.empty()) return publisher->Forward(frame, forwarding).status();
  TB_ASSIGN_OR_RETURN(const Layout layout, WithRoomFor({}, tensors));
  TB_ASSIGN_OR_RETURN(Loan loan, publisher->Acquire(layout));
  TB_RETURN_IF_ERROR(CopyTensors(tensors, loan));
  forwarding.tensors = &loan;
  return publisher->Forward(frame, forwarding).status();
}

// The loan that upstream wrote into, or else its own memory, or else a copy.
absl::StatusOr<Sender::LoanPointer> Sender::PictureInLoan(GstBuffer* buffer) {
  TB_ASSIGN_OR_RETURN(const std::vector<Tensor> tensors,
                      carries_metas_ ? ReadTensorMetas(buffer, {}) : std::vector<Tensor>());
  if (!tensors.empty() && format_.picture->drm_modifier == 0) {
    TB_RETURN_IF_ERROR(
        copies_.Permit("its tensor metas need room beside it; publish the picture first, and infer "
                       "between a source and a sink, or set metadata-bytes to 0"));
    return CopyOfPicture(buffer, tensors);
  }
  const absl::StatusOr<Layout>& layout = LayoutOfPicture(buffer);
  const bool imports = layout.ok() && Importer::Suits(buffer);
  absl::StatusOr<LoanPointer> loan =
      imports ? importer_.Import(buffer, *layout) : InPlace(buffer, layout);
  if (loan.ok() ? *loan != nullptr : IsTransient(loan.status())) return loan;
  if (!loan.ok()) {
    absl::Status cause = importer_.Interrupt();
    cause.Update(loan.status());
    if (format_.picture->drm_modifier != 0) return Annotate(cause, "tiled frames cannot be copied");
    TB_RETURN_IF_ERROR(copies_.Permit(std::string(cause.message())));
  }
  return CopyOfPicture(buffer);
}

absl::StatusOr<Sender::LoanPointer> Sender::PacketInLoan(GstBuffer* buffer) {
  TB_ASSIGN_OR_RETURN(const size_t bytes, format_.packets.BytesOf(buffer));
  if (!placed_layout_.ok() || placed_layout_->tensors()[0].size != bytes)
    placed_layout_ = format_.packets.LayoutFor(bytes);
  TB_RETURN_IF_ERROR(placed_layout_.status());
  absl::StatusOr<LoanPointer> loan = InPlace(buffer, placed_layout_);
  if (!loan.ok()) {
    TB_RETURN_IF_ERROR(
        format_.frame_bytes != 0
            ? copies_.Permit("upstream did not write into the pool that the sink offered, and this "
                             "format has no layout; put videoconvert first")
            : copies_.PermitQuietly("whatever is not raw video is always copied"));
    TB_ASSIGN_OR_RETURN(loan, stream_->LendForOne(*placed_layout_));
    TB_RETURN_IF_ERROR(format_.packets.CopyBytes(buffer, (*loan)->set()));
  }
  TB_RETURN_IF_ERROR(format_.packets.WriteCaps((*loan)->set()));
  return loan;
}

// The loan that upstream wrote the buffer into. An error says why the buffer is not such a loan, or
// cannot be published as it is.
absl::StatusOr<Sender::LoanPointer> Sender::InPlace(GstBuffer* buffer,
                                                    const absl::StatusOr<Layout>& layout) const {
  GstMemory* const memory =
      gst_buffer_n_memory(buffer) == 1 ? gst_buffer_peek_memory(buffer, 0) : nullptr;
  LoanPointer loan =
      memory == nullptr ? nullptr : std::dynamic_pointer_cast<LoanSlot>(SlotOf(memory));
  if (loan == nullptr || memory->offset != 0) {
    static const auto& refusal = *new absl::Status(absl::FailedPreconditionError(kNotOurPool));
    return refusal;
  }
  if (!layout.ok())
    return absl::FailedPreconditionError("a buffer's planes are not where a layout can put them");
  if (!loan->Prepare(*stream_, *layout)) {
    return absl::FailedPreconditionError(
        "upstream sent a buffer twice, or one that it had got for other caps or another sink");
  }
  // From now on, whoever wants to write to it gets a copy.
  GST_MINI_OBJECT_FLAG_SET(memory, GST_MEMORY_FLAG_READONLY);
  return loan;
}

absl::StatusOr<Sender::LoanPointer> Sender::CopyOfPicture(GstBuffer* buffer,
                                                          absl::Span<const Tensor> beside) {
  TB_ASSIGN_OR_RETURN(const Layout layout,
                      beside.empty() ? format_.layout : WithRoomFor(format_.layout.spec(), beside));
  TB_ASSIGN_OR_RETURN(LoanPointer loan, stream_->LendForCopy(layout));
  TB_RETURN_IF_ERROR(CopyTensors(beside, loan->set()));
  TB_ASSIGN_OR_RETURN(const Ref<GstBuffer> copy, WrapSlot(loan));
  TB_RETURN_IF_ERROR(CopyPicture(buffer, *format_.picture, copy.get(), *format_.picture));
  return loan;
}

const absl::StatusOr<Layout>& Sender::LayoutOfPicture(GstBuffer* buffer) {
  Picture picture = *format_.picture;
  picture.info = PlacedAsIn(buffer, picture.info);
  Extents extents = ExtentsOf(buffer);
  if (!placed_layout_.ok() || extents != placed_extents_ ||
      !SamePlacement(picture.info, placed_info_)) {
    placed_layout_ = ToStreamLayout(caps_.get(), picture, extents);
    placed_info_ = picture.info;
    placed_extents_ = std::move(extents);
  }
  return placed_layout_;
}

absl::Status Sender::CarryMetas(GstBuffer* buffer, LoanSlot& loan) {
  const FrameMetadata metadata = carries_metas_ ? ReadMetas(buffer) : FrameMetadata();
  if (metadata.size() == 0) return absl::OkStatus();
  return Annotate(loan.SetMetadata(metadata),
                  "its metas cannot cross; send fewer, or set metadata-bytes to 0");
}

BufferHeader Sender::HeaderFor(GstBuffer* buffer) {
  // After a pause, timestamps no longer keep step with a subscriber's clock.
  const GstClockTime base_time = gst_element_get_base_time(element_);
  if (std::exchange(base_time_, base_time) != base_time) StartSegment();
  return {.flags = GST_BUFFER_FLAGS(buffer) & (format_.picture ? kPictureFlags : kPacketFlags),
          .pts = buffer->pts,
          .duration = buffer->duration,
          .timeline = timeline_,
          .rate = sink_->segment.rate,
          .dts = buffer->dts,
          .offset = buffer->offset,
          .offset_end = buffer->offset_end};
}

// In running time. An encoder's first DTS can be before 0.
std::optional<GstClockTimeDiff> Sender::DueTime(GstBuffer* buffer) const {
  GstClockTime time =
      !format_.picture && GST_BUFFER_DTS_IS_VALID(buffer) ? buffer->dts : buffer->pts;
  if (sink_->segment.format != GST_FORMAT_TIME || !GST_CLOCK_TIME_IS_VALID(time))
    return std::nullopt;
  if (sink_->segment.rate < 0 && GST_BUFFER_DURATION_IS_VALID(buffer)) time += buffer->duration;
  GstClockTime running = 0;
  const int sign =
      gst_segment_to_running_time_full(&sink_->segment, GST_FORMAT_TIME, time, &running);
  if (sign == 0) return std::nullopt;
  return sign * static_cast<GstClockTimeDiff>(running) + delay_;
}

// When the frame was due, on CLOCK_MONOTONIC, and never later than now.
int64_t Sender::CaptureTime(GstBuffer* buffer, BufferHeader& header) {
  const std::optional<int64_t> origin = MonotonicOrigin(element_);
  const std::optional<GstClockTimeDiff> due = DueTime(buffer);
  const int64_t now = MonotonicNanos();
  const int64_t late = origin && due ? now - *origin - *due : -1;
  if (!live_) live_ = UpstreamIsLive(sink_);
  bool paced =
      late >= 0 && (*live_ || (gst_base_sink_get_sync(sink_) &&
                               std::cmp_less(late, gst_base_sink_get_latency(sink_) + kOnTime)));
  int64_t captured = now - std::max<int64_t>(late, 0);
  if (const auto* meta = gst_buffer_get_reference_timestamp_meta(buffer, MonotonicReference())) {
    captured = static_cast<int64_t>(meta->timestamp);
    // A frame that has been repeated, as by videorate, was not captured again.
    paced = std::exchange(last_reference_, captured) != captured && paced;
  }
  if (paced) header.flags |= BufferHeader::kPaced;
  return captured;
}

}  // namespace tensorbroker::gst
