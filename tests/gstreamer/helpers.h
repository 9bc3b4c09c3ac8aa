// What the GStreamer tests share.

#ifndef TENSORBROKER_TESTS_GSTREAMER_HELPERS_H_
#define TENSORBROKER_TESTS_GSTREAMER_HELPERS_H_

#include <gst/app/gstappsink.h>
#include <gst/check/gstharness.h>
#include <gst/video/video.h>

#include <cstdlib>
#include <memory>
#include <string>

#include "absl/strings/str_cat.h"
#include "client/gstreamer/ref.h"
#include "tests/support/stamp.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::test {

using gst::Ref;
using testing::AllOf;
using testing::HasSubstr;

// For this process and its children.
inline void InitGStreamer() {
  setenv("GST_PLUGIN_PATH", ProgramPath("../lib/gstreamer-1.0").c_str(), 1);
  setenv("GST_REGISTRY", ProgramPath("../gstreamer-registry.bin").c_str(), 1);
  setenv("G_DEBUG", "fatal-criticals", 1);
  g_log_set_always_fatal(G_LOG_LEVEL_CRITICAL);
#ifdef TENSORBROKER_SANITIZED
  // Finding the plugins loads each one that is installed, and some leak. Another process does that.
  Process({"gst-launch-1.0", "--quiet", "fakesrc", "num-buffers=0", "!", "fakesink"}).Wait();
#endif
  gst_init(nullptr, nullptr);
}

class GStreamerTest : public DaemonTest {
 protected:
  GStreamerTest() { InitGStreamer(); }
};

// Of a warning or an error.
inline std::string TextOf(GstMessage* message) {
  const GValue* error = gst_structure_get_value(gst_message_get_structure(message), "gerror");
  return absl::StrCat(GST_MESSAGE_TYPE_NAME(message), ": ",
                      static_cast<GError*>(g_value_get_boxed(error))->message);
}

// One element in gst-check's harness, with a bus.
class Harness {
 public:
  explicit Harness(const std::string& description) {
    const Ref<GstElement> element(
        GST_ELEMENT(gst_object_ref_sink(gst_parse_launch(description.c_str(), nullptr))));
    gst_element_set_bus(element.get(), bus_.get());
    const bool is_sink = element->numsinkpads != 0;
    harness_.reset(gst_harness_new_with_element(element.get(), is_sink ? "sink" : nullptr,
                                                is_sink ? nullptr : "src"));
  }

  operator GstHarness*() const { return harness_.get(); }  // NOLINT: for gst_harness_*.
  GstHarness* operator->() const { return harness_.get(); }

  Ref<GstBuffer> Pull() const {
    Ref<GstBuffer> buffer(gst_harness_pull(*this));
    if (buffer == nullptr) throw std::runtime_error("no buffer came");
    return buffer;
  }

  // Whether a source's present caps are among these.
  bool HasCaps(const std::string& caps) const {
    return gst_caps_is_subset(Ref<GstCaps>(gst_pad_get_current_caps(harness_->sinkpad)).get(),
                              Ref<GstCaps>(gst_caps_from_string(caps.c_str())).get());
  }

  // The text of the next warning or error, or none.
  std::string Complaint(absl::Duration timeout = kPatience) const {
    const Ref<GstMessage> message(gst_bus_timed_pop_filtered(
        bus_.get(), absl::ToInt64Nanoseconds(timeout),
        static_cast<GstMessageType>(GST_MESSAGE_WARNING | GST_MESSAGE_ERROR)));
    return message == nullptr ? "" : TextOf(message.get());
  }

 private:
  Ref<GstBus> bus_{gst_bus_new()};
  std::unique_ptr<GstHarness, void (*)(GstHarness*)> harness_{nullptr, gst_harness_teardown};
};

inline void Flush(const Harness& sink) {
  GstSegment segment;
  gst_segment_init(&segment, GST_FORMAT_TIME);
  gst_harness_push_event(sink, gst_event_new_flush_start());
  gst_harness_push_event(sink, gst_event_new_flush_stop(TRUE));
  gst_harness_push_event(sink, gst_event_new_segment(&segment));
}

// In this process, and with nobody to handle its messages.
class Pipeline {
 public:
  explicit Pipeline(const std::string& description)
      : pipeline_(
            GST_ELEMENT(gst_object_ref_sink(gst_parse_launch(description.c_str(), nullptr)))) {}
  ~Pipeline() { gst_element_set_state(*this, GST_STATE_NULL); }

  operator GstElement*() const { return pipeline_.get(); }  // NOLINT: for gst_element_*.
  Ref<GstElement> Named(const char* name) const {
    return Ref<GstElement>(gst_bin_get_by_name(GST_BIN(pipeline_.get()), name));
  }

  // The next sample of an appsink.
  Ref<GstSample> Pull(const char* name) const {
    Ref<GstSample> sample(gst_app_sink_try_pull_sample(GST_APP_SINK(Named(name).get()),
                                                       absl::ToInt64Nanoseconds(kPatience)));
    if (sample == nullptr) throw std::runtime_error("no sample came");
    return sample;
  }

  void Play() const {
    EXPECT_NE(gst_element_set_state(*this, GST_STATE_PLAYING), GST_STATE_CHANGE_FAILURE);
  }
  void PlayToTheEnd() const {
    Play();
    const Ref<GstMessage> end(gst_bus_timed_pop_filtered(
        GST_ELEMENT_BUS(pipeline_.get()), absl::ToInt64Nanoseconds(kPatience),
        static_cast<GstMessageType>(GST_MESSAGE_EOS | GST_MESSAGE_ERROR)));
    if (end == nullptr) throw std::runtime_error("the pipeline did not end");
    if (end->type == GST_MESSAGE_ERROR) throw std::runtime_error(TextOf(end.get()));
  }

 private:
  const Ref<GstElement> pipeline_;
};

inline std::string BytesOf(GstBuffer* buffer) {
  std::string bytes(gst_buffer_get_size(buffer), '\0');
  gst_buffer_extract(buffer, 0, bytes.data(), bytes.size());
  return bytes;
}

inline GstVideoInfo InfoOf(const std::string& caps) {
  GstVideoInfo info;
  if (!gst_video_info_from_caps(&info, Ref<GstCaps>(gst_caps_from_string(caps.c_str())).get())) {
    throw std::runtime_error("bad caps " + caps);
  }
  return info;
}

// A picture's bytes with no padding, as the library sees them.
inline std::string PixelsOf(const TensorSet& set) {
  std::string pixels;
  for (size_t i = 0; i < set.size(); ++i) {
    const Tensor plane = Must(set.tensor(i));
    std::string bytes(plane.byte_size(), '\0');
    Must(plane.CopyTo(bytes.data(), bytes.size()));
    pixels += bytes;
  }
  return pixels;
}

// The same, as GStreamer alone sees them.
inline std::string PixelsOf(GstBuffer* buffer, const std::string& caps) {
  GstVideoInfo info = InfoOf(caps);
  GstVideoFrame frame;
  if (!gst_video_frame_map(&frame, &info, buffer, GST_MAP_READ)) throw std::runtime_error("map");
  const bool pairs = info.finfo->format == GST_VIDEO_FORMAT_YUY2;
  std::string pixels;
  for (guint plane = 0; plane < info.finfo->n_planes; ++plane) {
    const int width = GST_VIDEO_FRAME_COMP_WIDTH(&frame, plane);
    const size_t row_bytes =
        size_t{1} * (pairs ? GST_ROUND_UP_2(width) : width) * info.finfo->pixel_stride[plane];
    for (ptrdiff_t row = 0; row < GST_VIDEO_FRAME_COMP_HEIGHT(&frame, plane); ++row) {
      pixels.append(static_cast<char*>(frame.data[plane]) + row * frame.info.stride[plane],
                    row_bytes);
    }
  }
  gst_video_frame_unmap(&frame);
  return pixels;
}

// Bytes that differ from row to row, and from seed to seed.
inline void FillNoise(void* data, size_t size, uint32_t seed) {
  for (uint8_t& byte : absl::Span(static_cast<uint8_t*>(data), size)) {
    seed = seed * 1664525 + 1013904223;
    byte = seed >> 24;
  }
}

inline GstBuffer* WithNoise(GstBuffer* buffer, uint32_t seed) {
  GstMapInfo map;
  if (!gst_buffer_map(buffer, &map, GST_MAP_WRITE)) throw std::runtime_error("map");
  FillNoise(map.data, map.size, seed);
  gst_buffer_unmap(buffer, &map);
  return buffer;
}

inline Ref<GstBufferPool> OfferedPool(const Harness& sink, const std::string& caps_text,
                                      const GstVideoAlignment* alignment = nullptr) {
  const Ref<GstCaps> caps(gst_caps_from_string(caps_text.c_str()));
  const Ref<GstQuery> query(gst_query_new_allocation(caps.get(), TRUE));
  EXPECT_TRUE(gst_pad_peer_query(sink->srcpad, query.get()));
  GstBufferPool* pool = nullptr;
  gst_query_parse_nth_allocation_pool(query.get(), 0, &pool, nullptr, nullptr, nullptr);
  if (alignment != nullptr) {
    GstStructure* const config = gst_buffer_pool_get_config(pool);
    gst_buffer_pool_config_add_option(config, GST_BUFFER_POOL_OPTION_VIDEO_META);
    gst_buffer_pool_config_add_option(config, GST_BUFFER_POOL_OPTION_VIDEO_ALIGNMENT);
    gst_buffer_pool_config_set_video_alignment(config, alignment);
    EXPECT_TRUE(gst_buffer_pool_set_config(pool, config));
  }
  EXPECT_TRUE(gst_buffer_pool_set_active(pool, TRUE));
  return Ref<GstBufferPool>(pool);
}

inline GstBuffer* Borrow(const Ref<GstBufferPool>& pool, uint32_t seed) {
  GstBuffer* buffer = nullptr;
  if (gst_buffer_pool_acquire_buffer(pool.get(), &buffer, nullptr) != GST_FLOW_OK) {
    throw std::runtime_error("the pool gave no buffer");
  }
  return WithNoise(buffer, seed);
}

// Gives the frame's pixels.
inline std::string PublishNoise(Publisher& publisher, uint32_t seed,
                                const PublishOptions& options = {}) {
  Loan loan = Must(publisher.Acquire());
  for (size_t i = 0; i < loan.layout().buffers().size(); ++i) {
    const Mapping mapping = Must(loan.MapBuffer(i, MapMode::kWrite));
    FillNoise(mapping.data(), mapping.size(), seed + i);
  }
  std::string pixels = PixelsOf(loan);
  Must(publisher.Publish(std::move(loan), options));
  return pixels;
}

}  // namespace tensorbroker::test

#endif  // TENSORBROKER_TESTS_GSTREAMER_HELPERS_H_
