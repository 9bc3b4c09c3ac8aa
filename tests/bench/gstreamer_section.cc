// Two GStreamer pipelines, beside shmsink and unixfdsink: a frame's CPU time, and packets a second.

#include <gst/gst.h>
#include <sys/mman.h>
#include <unistd.h>

#include <ctime>
#include <filesystem>
#include <string>

#include "absl/strings/str_format.h"
#include "client/gstreamer/ref.h"
#include "shm/os/clock.h"
#include "tests/bench/servers.h"

namespace tensorbroker::bench {
namespace {

using gst::Ref;

constexpr int kFramesToSettle = 100;

struct Traffic {
  const char* caps;
  guint bytes;
  guint most_in_flight;  // With many more, shmsink hangs: its memory or its socket fills up.
  useconds_t period_us;
};
constexpr Traffic kFullHd = {"video/x-raw,format=NV12,width=1920,height=1080,framerate=500/1",
                             1920 * 1080 * 3 / 2, 8, 2000};
constexpr Traffic kPackets = {"application/x-packets", 1500, 128, 0};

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
GstBufferPool* NegotiatePool(GstPad* sink, const Traffic& traffic, bool in_place) {
  const Ref<GstCaps> caps(gst_caps_from_string(traffic.caps));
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
  if (pool == nullptr) pool = gst_buffer_pool_new();
  GstStructure* const config = gst_buffer_pool_get_config(pool);
  gst_buffer_pool_config_set_params(config, caps.get(), traffic.bytes, 0, traffic.most_in_flight);
  if (allocator != nullptr) gst_buffer_pool_config_set_allocator(config, allocator, nullptr);
  Require(gst_buffer_pool_set_config(pool, config) && gst_buffer_pool_set_active(pool, TRUE),
          "start the pool");
  return pool;
}

// Like a camera, whose pixels cost the CPU nothing, it writes only the frame's number.
void Produce(const Transport& transport, const Traffic& traffic, int frames,
             const Child::Report& report) {
  GstPad* const sink = Play(transport.sink);
  GstBufferPool* const pool = NegotiatePool(sink, traffic, transport.in_place);
  report({});
  double start = 0;
  for (int number = -kFramesToSettle; number <= frames; ++number) {
    if (number == 0) start = OwnCpuMicros();
    if (number == frames) report({(OwnCpuMicros() - start) / frames});
    GstBuffer* buffer = nullptr;
    Require(gst_buffer_pool_acquire_buffer(pool, &buffer, nullptr) == GST_FLOW_OK, "get a buffer");
    gst_buffer_fill(buffer, 0, &number, sizeof number);
    buffer->pts = GST_USECOND * traffic.period_us * (number + kFramesToSettle);
    Require(gst_pad_chain(sink, buffer) == GST_FLOW_OK, "push a buffer");
    if (traffic.period_us != 0) usleep(traffic.period_us);
  }
  pause();
}

struct Consumer {
  int frames;
  const Child::Report& report;
  int expected = -kFramesToSettle;
  double start = 0;
  int64_t start_ns = 0;

  void Read(GstBuffer* buffer) {
    GstMapInfo map;
    int number = 0;
    gst_buffer_extract(buffer, 0, &number, sizeof number);
    if (number != expected++ || !gst_buffer_map(buffer, &map, GST_MAP_READ)) return report({});
    const volatile guint8* const bytes = map.data;
    for (size_t at = 0; at < map.size; at += 4096) static_cast<void>(bytes[at]);
    gst_buffer_unmap(buffer, &map);
    if (number == 0) start = OwnCpuMicros(), start_ns = NowNanos();
    if (number != frames) return;
    report({(OwnCpuMicros() - start) / frames,
            1e9 * frames / static_cast<double>(NowNanos() - start_ns)});
  }
};

// Frames at a pace give the CPU time of each, and those with none how many arrive in a second.
Samples Send(const Transport& transport, const Traffic& traffic, int frames) {
  const Child producer(
      [&](const Child::Report& report) { Produce(transport, traffic, frames, report); });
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
  return {traffic.period_us == 0 ? consumed[1] : producer.Next()[0] + consumed[0]};
}

void MeasureGStreamer(Run& run) {
  const Daemon daemon;
  int serial = 0;
  const auto side = [&](const std::string& name, const Transport& transport, const Traffic& traffic,
                        int frames) {
    return Side{
        name, [&, name, transport, frames] {
          const std::string place =
              name == kOurs
                  ? absl::StrFormat(" stream=bench%d runtime-dir=%s", ++serial, daemon.dir())
                  : absl::StrFormat(" socket-path=%s/peer%d", daemon.dir(), ++serial);
          return Send({transport.sink + place, transport.source + place, transport.in_place},
                      traffic, frames);
        }};
  };
  const std::string sink = "tensorbrokersink allow-lossless=true wait-for-subscribers=1";
  const std::string source = "tensorbrokersrc delivery=lossless";
  const Transport shm = {"shmsink", "shmsrc is-live=true"};
  const Transport shm_copying = {shm.sink, shm.source, /*in_place=*/false};

  const int frames = run.quick() ? 100 : 300;
  std::vector<Side> sides = {
      side(kOurs, {sink + " allow-copy=false", source + " allow-copy=false"}, kFullHd, frames),
      side("shm", shm, kFullHd, frames), side("shm_copying", shm_copying, kFullHd, frames)};
  guint major = 0, minor = 0, micro = 0, nano = 0;
  gst_version(&major, &minor, &micro, &nano);
  if (minor >= 26)
    sides.push_back(
        side("unixfd", {"unixfdsink wait-for-connection=true", "unixfdsrc"}, kFullHd, frames));
  run.Compare("gstreamer_cpu_us", run.quick() ? 2 : 15, sides);
  run.AtMost("gstreamer_cpu_us", kOurs, "shm", 1);
  if (minor >= 26) run.AtMost("gstreamer_cpu_us", kOurs, "unixfd", 1);

  const int packets = 50 * frames;
  run.Compare("gstreamer_packets_per_s", run.quick() ? 1 : 9,
              {side(kOurs, {sink + " depth=256", source, /*in_place=*/false}, kPackets, packets),
               side("shm", shm, kPackets, packets),
               side("shm_copying", {"shmsink shm-size=200000", shm.source, /*in_place=*/false},
                    kPackets, packets)});
  for (const char* peer : {"shm", "shm_copying"})
    run.AtLeast("gstreamer_packets_per_s", kOurs, peer, 1);
}

const Section kGStreamerSection("gstreamer", MeasureGStreamer);

}  // namespace
}  // namespace tensorbroker::bench
