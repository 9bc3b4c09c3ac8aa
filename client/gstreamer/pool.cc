// The buffer pool that the sink offers upstream. It keeps no buffers: which slot is free is the
// stream's to say, so each buffer is made for one loan.

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "absl/time/clock.h"
#include "client/gstreamer/element.h"
#include "client/gstreamer/media_format.h"
#include "client/gstreamer/sink_stream.h"
#include "shm/status_macros.h"

namespace tensorbroker::gst {
namespace {

struct PoolState {
  std::shared_ptr<SinkStream> stream;
  GWeakRef sink;
  guint asked;
  // These are fixed while the pool is active.
  std::optional<Picture> picture;
  gsize size;
  Layout layout;
  Interrupter flushing;
};

struct GstTensorbrokerPool {
  GstBufferPool parent;
  PoolState* state;
};

struct GstTensorbrokerPoolClass {
  GstBufferPoolClass parent;
};

G_DEFINE_TYPE(GstTensorbrokerPool, loan_pool, GST_TYPE_BUFFER_POOL)  // NOLINT: GLib's macro.

PoolState& PoolStateOf(gpointer pool) { return *static_cast<GstTensorbrokerPool*>(pool)->state; }

const gchar** PoolOptions(GstBufferPool* /*pool*/) {
  static const gchar* options[] = {GST_BUFFER_POOL_OPTION_VIDEO_META,
                                   GST_BUFFER_POOL_OPTION_VIDEO_ALIGNMENT, nullptr};
  return options;
}

absl::Status Align(GstVideoInfo& info, GstStructure* config) {
  GstVideoAlignment alignment;
  if (gst_buffer_pool_config_has_option(config, GST_BUFFER_POOL_OPTION_VIDEO_META) &&
      gst_buffer_pool_config_has_option(config, GST_BUFFER_POOL_OPTION_VIDEO_ALIGNMENT) &&
      gst_buffer_pool_config_get_video_alignment(config, &alignment)) {
    if (!gst_video_info_align(&info, &alignment)) return absl::InvalidArgumentError("alignment");
    gst_buffer_pool_config_set_video_alignment(config, &alignment);
  }
  return absl::OkStatus();
}

absl::Status Configure(PoolState& state, GstStructure* config) {
  GstCaps* caps = nullptr;
  guint size = 0;
  guint least = 0;
  gst_buffer_pool_config_get_params(config, &caps, &size, &least, nullptr);
  const guint most = state.stream->upstream_loans() + (least >= state.asked ? state.asked : 0);
  if (least > most) return absl::ResourceExhaustedError("upstream needs more loans");
  if (caps == nullptr) return absl::InvalidArgumentError("no caps");
  TB_ASSIGN_OR_RETURN(const MediaFormat format, MediaFormat::Of(caps));
  state.picture = format.picture;
  if (state.picture && !state.picture->mosaic)
    TB_RETURN_IF_ERROR(Align(state.picture->info, config));
  state.size = std::max<gsize>(state.picture ? state.picture->info.size : format.frame_bytes, size);
  TB_ASSIGN_OR_RETURN(state.layout,
                      state.picture ? ToStreamLayout(caps, *state.picture, {{.size = state.size}})
                                    : format.packets.LayoutFor(state.size));
  gst_buffer_pool_config_set_params(config, caps, state.size, least, most);
  return absl::OkStatus();
}

gboolean SetPoolConfig(GstBufferPool* pool, GstStructure* config) {
  const absl::Status status = Configure(PoolStateOf(pool), config);
  if (!status.ok()) GST_WARNING_OBJECT(pool, "%s", status.ToString().c_str());
  return status.ok() && GST_BUFFER_POOL_CLASS(loan_pool_parent_class)->set_config(pool, config);
}

absl::StatusOr<Ref<GstBuffer>> LendBuffer(const PoolState& state, bool wait) {
  const InterruptScope scope(&state.flushing);
  TB_ASSIGN_OR_RETURN(const std::shared_ptr<LoanSlot> slot,
                      state.stream->LendToUpstream(
                          state.layout, [&] { return !wait || state.flushing.interrupted(); }));
  TB_ASSIGN_OR_RETURN(Ref<GstBuffer> buffer, WrapSlot(slot));
  gst_buffer_set_size(buffer.get(), static_cast<gssize>(state.size));
  if (state.picture) AddVideoMeta(buffer.get(), *state.picture);
  return buffer;
}

GstFlowReturn AcquireFromPool(GstBufferPool* pool, GstBuffer** out,
                              GstBufferPoolAcquireParams* params) {
  PoolState& state = PoolStateOf(pool);
  const bool wait =
      params == nullptr || (params->flags & GST_BUFFER_POOL_ACQUIRE_FLAG_DONTWAIT) == 0;
  while (!GST_BUFFER_POOL_IS_FLUSHING(pool)) {
    absl::StatusOr<Ref<GstBuffer>> buffer = LendBuffer(state, wait);
    if (buffer.ok()) {
      *out = buffer->release();
      return GST_FLOW_OK;
    }
    if (absl::IsCancelled(buffer.status())) break;
    if (!IsTransient(buffer.status())) {
      const Ref<GstElement> sink(static_cast<GstElement*>(g_weak_ref_get(&state.sink)));
      return sink ? Fail(sink.get(), buffer.status()) : GST_FLOW_ERROR;
    }
    if (!wait) return GST_FLOW_EOS;  // As GstBufferPool's own does.
    if (!absl::IsDeadlineExceeded(buffer.status())) absl::SleepFor(kRetryPause);
  }
  return GST_FLOW_FLUSHING;
}

void loan_pool_init(GstTensorbrokerPool* pool) { pool->state = new PoolState(); }

void loan_pool_class_init(GstTensorbrokerPoolClass* klass) {
  G_OBJECT_CLASS(klass)->finalize = [](GObject* object) {
    const std::unique_ptr<PoolState> state(&PoolStateOf(object));
    g_weak_ref_clear(&state->sink);
    G_OBJECT_CLASS(loan_pool_parent_class)->finalize(object);
  };
  GstBufferPoolClass& pool = klass->parent;
  pool.get_options = PoolOptions;
  pool.set_config = SetPoolConfig;
  pool.flush_start = [](GstBufferPool* flushed) {
    PoolStateOf(flushed).flushing.Interrupt();
    PoolStateOf(flushed).stream->WakeUpstream();
  };
  pool.flush_stop = [](GstBufferPool* flushed) { PoolStateOf(flushed).flushing.Reset(); };
  pool.start = nullptr;
  pool.stop = nullptr;
  pool.acquire_buffer = AcquireFromPool;
  pool.reset_buffer = nullptr;
  pool.release_buffer = [](GstBufferPool*, GstBuffer* buffer) { gst_buffer_unref(buffer); };
}

}  // namespace

Ref<GstBufferPool> NewLoanPool(std::shared_ptr<SinkStream> stream, GstElement* sink, guint asked) {
  gpointer pool = gst_object_ref_sink(g_object_new(loan_pool_get_type(), nullptr));
  PoolStateOf(pool).stream = std::move(stream);
  PoolStateOf(pool).asked = asked;
  g_weak_ref_init(&PoolStateOf(pool).sink, sink);
  return Ref<GstBufferPool>(static_cast<GstBufferPool*>(pool));
}

}  // namespace tensorbroker::gst
