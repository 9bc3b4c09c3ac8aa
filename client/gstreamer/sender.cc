#include "client/gstreamer/sender.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "client/gstreamer/video.h"
#include "shm/status_macros.h"

namespace tensorbroker::gst {
namespace {

StreamOptions StreamOptionsOf(GstElement* sink) {
  StreamOptions options = {.depth = Property<guint>(sink, "depth"),
                           .loans = Property<guint>(sink, "loans"),
                           .slots = Property<guint>(sink, "slots"),
                           .allow_lossless = Property<gboolean>(sink, "allow-lossless") != 0};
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

// Only for a buffer that is known to be a loan.
LoanSlot& LoanIn(GstBuffer* buffer) {
  return *static_cast<LoanSlot*>(SlotOf(gst_buffer_peek_memory(buffer, 0)));
}

}  // namespace

Sender::Sender(GstBaseSink* sink, const std::atomic<bool>& unlocked, Client client)
    : sink_(sink),
      element_(&sink->element),
      unlocked_(unlocked),
      outlet_(std::make_shared<Outlet>(std::move(client), TextProperty(element_, "stream"),
                                       StreamOptionsOf(element_))),
      copies_(element_),
      awaited_subscribers_(Property<guint>(element_, "wait-for-subscribers")) {}

Sender::~Sender() {
  SetDelay(0);
  outlet_->Close();
}

absl::Status Sender::SetCaps(GstCaps* caps) {
  TB_ASSIGN_OR_RETURN(plain_info_, ParseCaps(caps));
  TB_ASSIGN_OR_RETURN(plain_layout_, ToStreamLayout(caps, plain_info_));
  caps_.reset(gst_caps_ref(caps));
  placed_info_ = plain_info_;
  placed_layout_ = plain_layout_;
  return outlet_->Open(plain_layout_).status();
}

bool Sender::ProposeAllocation(GstQuery* query) {
  GstCaps* caps = nullptr;
  gboolean wants_pool = FALSE;
  gst_query_parse_allocation(query, &caps, &wants_pool);
  const absl::StatusOr<GstVideoInfo> info = ParseCaps(caps);
  if (!info.ok()) return false;
  const Ref<GstBufferPool> pool = wants_pool ? NewLoanPool(outlet_, element_) : nullptr;
  if (pool) {
    GstStructure* const config = gst_buffer_pool_get_config(pool.get());
    gst_buffer_pool_config_set_params(config, caps, info->size, 0, 0);
    if (!gst_buffer_pool_set_config(pool.get(), config)) return false;
  }
  gst_query_add_allocation_pool(query, pool.get(), info->size, 0, outlet_->upstream_loans());
  gst_query_add_allocation_meta(query, GST_VIDEO_META_API_TYPE, nullptr);
  return true;
}

GstFlowReturn Sender::Render(GstBuffer* buffer) {
  if (caps_ == nullptr) return GST_FLOW_NOT_NEGOTIATED;
  if (const GstFlowReturn flow = AwaitSubscribers(buffer); flow != GST_FLOW_OK) return flow;
  absl::StatusOr<Ref<GstBuffer>> lent = InLoan(buffer);
  if (!lent.ok()) return Fail(element_, lent.status());
  // From now on, whoever wants to write to it gets a copy.
  GST_MINI_OBJECT_FLAG_SET(gst_buffer_peek_memory(lent->get(), 0), GST_MEMORY_FLAG_READONLY);
  const Note note = NoteFor(buffer);
  const PublishOptions options = {
      .timestamp_ns = CaptureTime(buffer), .user_data = note.bytes(), .timeout = kWaitSlice};
  return Persist([&] { return LoanIn(lent->get()).Publish(options); });
}

void Sender::StartSegment() { timeline_ = MonotonicNanos(); }

void Sender::SetDelay(GstClockTimeDiff delay) {
  const GstClockTimeDiff change = delay - std::exchange(delay_, delay);
  gst_base_sink_set_ts_offset(sink_, gst_base_sink_get_ts_offset(sink_) + change);
}

absl::Status Sender::End() { return outlet_->End(); }

// Repeats a call for as long as it times out, pausing and flushing with the pipeline.
template <typename Call>
GstFlowReturn Sender::Persist(Call call) {
  for (;;) {
    const absl::Status status = call();
    if (status.ok()) return GST_FLOW_OK;
    if (!absl::IsDeadlineExceeded(status)) return Fail(element_, status);
    if (!unlocked_) continue;
    if (const GstFlowReturn flow = gst_base_sink_wait_preroll(sink_); flow != GST_FLOW_OK) {
      return flow;
    }
  }
}

GstFlowReturn Sender::AwaitSubscribers(GstBuffer* first) {
  if (awaited_subscribers_ == 0) return GST_FLOW_OK;
  const GstFlowReturn flow = Persist([this]() -> absl::Status {
    TB_ASSIGN_OR_RETURN(const auto publisher, outlet_->Open(placed_layout_));
    absl::Status status = publisher->WaitForSubscribers(awaited_subscribers_, kWaitSlice);
    if (!absl::IsAborted(status)) return status;
    absl::SleepFor(kWaitSlice);  // Open creates the stream again once the daemon is back.
    return absl::DeadlineExceededError(status.message());
  });
  if (flow != GST_FLOW_OK) return flow;
  awaited_subscribers_ = 0;
  MakeUpForWait(first);
  return GST_FLOW_OK;
}

// The clock ran during the wait, so the frames that fell due would all go out at once. A live
// source stamps its frames by that clock, and a delay would only make them stale.
void Sender::MakeUpForWait(GstBuffer* first) {
  const GstClockTime due = DueTime(first);
  if (!GST_CLOCK_TIME_IS_VALID(due) || !gst_base_sink_get_sync(sink_) || UpstreamIsLive(sink_)) {
    return;
  }
  const GstClockTimeDiff late =
      GST_CLOCK_DIFF(due + gst_base_sink_get_latency(sink_), RunningTime(element_)) -
      gst_base_sink_get_ts_offset(sink_);
  SetDelay(std::max<GstClockTimeDiff>(late, 0));
}

// `buffer` itself if it is a loan that can be published, and else a copy in one.
absl::StatusOr<Ref<GstBuffer>> Sender::InLoan(GstBuffer* buffer) {
  const char* const obstacle = PrepareInPlace(buffer);
  if (obstacle == nullptr) return Ref<GstBuffer>(gst_buffer_ref(buffer));
  TB_RETURN_IF_ERROR(copies_.Permit(obstacle));
  return CopyToLoan(buffer);
}

absl::StatusOr<Ref<GstBuffer>> Sender::CopyToLoan(GstBuffer* buffer) {
  TB_ASSIGN_OR_RETURN(const std::shared_ptr<LoanSlot> slot,
                      outlet_->Lend(plain_layout_, /*for_upstream=*/false, kWaitSlice));
  TB_ASSIGN_OR_RETURN(Ref<GstBuffer> copy, WrapSlot(slot, plain_info_));
  TB_RETURN_IF_ERROR(CopyPicture(buffer, plain_info_, copy.get(), plain_info_));
  return copy;
}

// Null, or why it cannot be done.
const char* Sender::PrepareInPlace(GstBuffer* buffer) {
  GstMemory* const memory =
      gst_buffer_n_memory(buffer) == 1 ? gst_buffer_peek_memory(buffer, 0) : nullptr;
  auto* const slot = memory == nullptr ? nullptr : dynamic_cast<LoanSlot*>(SlotOf(memory));
  if (slot == nullptr || memory->offset != 0) {
    return "upstream did not write into the pool that the sink offered; end the pipeline with an "
           "element that uses one, such as a videoconvert that converts, or raise loans";
  }
  GstVideoInfo info = PlacedAsIn(buffer, plain_info_);
  info.size = memory->size;
  if (info.size != placed_info_.size || !SamePlacement(info, placed_info_)) {
    const absl::StatusOr<Layout> layout = ToStreamLayout(caps_.get(), info);
    if (!layout.ok()) return "a buffer's planes are not where a layout can put them";
    placed_info_ = info;
    placed_layout_ = *layout;
  }
  if (slot->Prepare(*outlet_, placed_layout_)) return nullptr;
  return "upstream sent a buffer twice, or one that it had got for other caps or another sink";
}

Note Sender::NoteFor(GstBuffer* buffer) {
  // After a pause, timestamps no longer keep step with a subscriber's clock.
  const GstClockTime base_time = gst_element_get_base_time(element_);
  if (std::exchange(base_time_, base_time) != base_time) StartSegment();
  return {.flags = GST_BUFFER_FLAGS(buffer) & kCarriedFlags,
          .pts = buffer->pts,
          .duration = buffer->duration,
          .timeline = timeline_,
          .rate = sink_->segment.rate};
}

// In running time, or GST_CLOCK_TIME_NONE.
GstClockTime Sender::DueTime(GstBuffer* buffer) const {
  if (sink_->segment.format != GST_FORMAT_TIME) return GST_CLOCK_TIME_NONE;
  const GstClockTime time =
      gst_segment_to_running_time(&sink_->segment, GST_FORMAT_TIME, buffer->pts);
  return GST_CLOCK_TIME_IS_VALID(time) ? time + delay_ : time;
}

// When the frame was due, on CLOCK_MONOTONIC, and never later than now.
int64_t Sender::CaptureTime(GstBuffer* buffer) const {
  if (const auto* meta = gst_buffer_get_reference_timestamp_meta(buffer, MonotonicReference())) {
    return static_cast<int64_t>(meta->timestamp);
  }
  const GstClockTime now = RunningTime(element_);
  return MonotonicNanos() - static_cast<int64_t>(now - std::min(DueTime(buffer), now));
}

}  // namespace tensorbroker::gst
