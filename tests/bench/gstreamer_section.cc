// The CPU time that one frame costs two GStreamer pipelines, beside shmsink and shmsrc.

#include <gst/video/video.h>
#include <sys/mman.h>
#include <unistd.h>

#include <ctime>
#include <filesystem>
#include <string>

#include "absl/strings/str_format.h"
#include "client/gstreamer/ref.h"
#include "tests/bench/servers.h"

namespace tensorbroker::bench {
namespace {

using gst::Ref;

constexpr char kFullHd[] = "video/x-raw,format=NV12,width=1920,height=1080,framerate=500/1";
constexpr guint kFullHdBytes = 1920 * 1080 * 3 / 2;
constexpr useconds_t kFramePeriodUs = 2000;
constexpr int kWarmUpFrames = 100;

struct Transport {
  std::string sink;
  std::string source;
  bool in_place = true;  // Whether the producer writes into the memory that the sink offers.
};

void Require(bool condition, const char* what) {
  if (!condition) throw std::runtime_error(std::string("GStreamer: cannot ") + what);
}

// Of all this process's threads.
double OwnCpuMicros() {
  timespec used = {};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  return absl::ToDoubleMicroseconds(absl::DurationFromTimespec(used));
}

// Plays a pipeline for the rest of the process's life, and gives its last element's pad.
GstPad* Play(const std::string& description, GstPadProbeCallback probe = nullptr,
             gpointer probe_data = nullptr) {
  const std::filesystem::path build =
      std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  setenv("GST_PLUGIN_PATH", (build / "lib/gstreamer-1.0").c_str(), 1);
  setenv("GST_REGISTRY", (build / "gstreamer-registry.bin").c_str(), 1);
  gst_init(nullptr, nullptr);
  GError* error = nullptr;
  GstElement* const pipeline = gst_parse_launch(
      ("pipeline. ( " + description + " name=end sync=false async=false enable-last-sample=false )")
          .c_str(),
      &error);
  if (error != nullptr) throw std::runtime_error(error->message);
  const Ref<GstElement> end(gst_bin_get_by_name(GST_BIN(pipeline), "end"));
  GstPad* const pad = gst_element_get_static_pad(end.get(), "sink");
  if (probe != nullptr)
    gst_pad_add_probe(pad, GST_PAD_PROBE_TYPE_BUFFER, probe, probe_data, nullptr);
  Require(gst_element_set_state(pipeline, GST_STATE_PLAYING) != GST_STATE_CHANGE_FAILURE, "play");
  return pad;
}

// Takes the sink's pool or allocator, as GstBaseSrc does.
GstBufferPool* NegotiatePool(GstPad* sink, bool in_place) {
  const Ref<GstCaps> caps(gst_caps_from_string(kFullHd));
  GstSegment segment;
  gst_segment_init(&segment, GST_FORMAT_TIME);
  gst_pad_send_event(sink, gst_event_new_stream_start("bench"));
  gst_pad_send_event(sink, gst_event_new_caps(caps.get()));
  gst_pad_send_event(sink, gst_event_new_segment(&segment));
  const Ref<GstQuery> query(gst_query_new_allocation(caps.get(), TRUE));
  GstBufferPool* pool = nullptr;
  GstAllocator* allocator = nullptr;
  if (in_place) {
    gst_pad_query(sink, query.get());
    if (gst_query_get_n_allocation_pools(query.get()) > 0) {
      gst_query_parse_nth_allocation_pool(query.get(), 0, &pool, nullptr, nullptr, nullptr);
    } else if (gst_query_get_n_allocation_params(query.get()) > 0) {
      gst_query_parse_nth_allocation_param(query.get(), 0, &allocator, nullptr);
    }
    Require(pool != nullptr || allocator != nullptr, "get the sink's memory");
  }
  if (pool == nullptr) pool = gst_video_buffer_pool_new();
  GstStructure* const config = gst_buffer_pool_get_config(pool);
  // With no limit, a slow consumer lets the pool take all of shmsink's memory, which then hangs.
  gst_buffer_pool_config_set_params(config, caps.get(), kFullHdBytes, 0, 8);
  if (allocator != nullptr) gst_buffer_pool_config_set_allocator(config, allocator, nullptr);
  Require(gst_buffer_pool_set_config(pool, config) && gst_buffer_pool_set_active(pool, TRUE),
          "start the pool");
  return pool;
}

// Like a camera, whose pixels cost the CPU nothing, it writes only the frame's number.
void Produce(const Transport& transport, int frames, const Child::Report& report) {
  GstPad* const sink = Play(transport.sink);
  GstBufferPool* const pool = NegotiatePool(sink, transport.in_place);
  report({});
  double start = 0;
  for (int number = -kWarmUpFrames; number <= frames; ++number) {
    if (number == 0) start = OwnCpuMicros();
    if (number == frames) report({(OwnCpuMicros() - start) / frames});
    GstBuffer* buffer = nullptr;
    Require(gst_buffer_pool_acquire_buffer(pool, &buffer, nullptr) == GST_FLOW_OK, "get a buffer");
    gst_buffer_fill(buffer, 0, &number, sizeof number);
    buffer->pts = GST_USECOND * kFramePeriodUs * (number + kWarmUpFrames);
    Require(gst_pad_chain(sink, buffer) == GST_FLOW_OK, "push a buffer");
    usleep(kFramePeriodUs);
  }
  pause();
}

struct Consumer {
  int frames;
  const Child::Report& report;
  int expected = -kWarmUpFrames;
  double start = 0;

  void Read(GstBuffer* buffer) {
    GstMapInfo map;
    int number = 0;
    gst_buffer_extract(buffer, 0, &number, sizeof number);
    if (number != expected++ || !gst_buffer_map(buffer, &map, GST_MAP_READ)) return report({});
    const volatile guint8* const bytes = map.data;
    for (size_t at = 0; at < map.size; at += 4096) static_cast<void>(bytes[at]);
    gst_buffer_unmap(buffer, &map);
    if (number == 0) start = OwnCpuMicros();
    if (number == frames) report({(OwnCpuMicros() - start) / frames});
  }
};

Samples CpuPerFrame(const Transport& transport, int frames) {
  const Child producer([&](const Child::Report& report) { Produce(transport, frames, report); });
  producer.Next();
  const Child consumer([&](const Child::Report& report) {
    Consumer reader = {frames, report};
    Play(
        transport.source + " ! fakesink",
        [](GstPad*, GstPadProbeInfo* info, gpointer data) {
          static_cast<Consumer*>(data)->Read(gst_pad_probe_info_get_buffer(info));
          return GST_PAD_PROBE_OK;
        },
        &reader);
    pause();
  });
  const Samples consumed = consumer.Next();
  // A killed shmsink leaves its memory behind, under this name.
  shm_unlink(absl::StrFormat("/shmpipe.%5d.%5d", producer.pid(), 0).c_str());
  Require(!consumed.empty(), "read every frame in order");
  return {producer.Next()[0] + consumed[0]};
}

void MeasureGStreamer(Run& run) {
  const Daemon daemon;
  const std::string stream = " stream=bench runtime-dir=" + daemon.dir();
  const int frames = run.quick() ? 200 : 500;
  int serial = 0;
  const auto ours = [&](const std::string& pool) {
    return CpuPerFrame(
        {"tensorbrokersink allow-copy=false allow-lossless=true wait-for-subscribers=1" + stream +
             pool,
         "tensorbrokersrc allow-copy=false delivery=lossless max-held=2" + stream},
        frames);
  };
  const auto shm = [&](bool in_place) {
    const std::string socket = absl::StrFormat(" socket-path=%s/shm%d", daemon.dir(), ++serial);
    return CpuPerFrame({"shmsink" + socket, "shmsrc is-live=true" + socket, in_place}, frames);
  };
  const auto cpu = run.Compare("gstreamer_cpu_us", run.quick() ? 3 : 5,
                               {{"tensorbroker", [&] { return ours(""); }},
                                {"small_pool", [&] { return ours(" depth=1 loans=2 slots=5"); }},
                                {"shm", [&] { return shm(true); }},
                                {"shm_copying", [&] { return shm(false); }}});
  const double share = cpu.at("tensorbroker") / cpu.at("shm");
  run.Target("GStreamer: at most half the CPU a frame of shmsink and shmsrc",
             absl::StrFormat("%.2f of it, and %.2f where shmsink copies", share,
                             cpu.at("tensorbroker") / cpu.at("shm_copying")),
             share <= 0.5);
}

const Section kGStreamerSection("gstreamer", MeasureGStreamer);

}  // namespace
}  // namespace tensorbroker::bench
