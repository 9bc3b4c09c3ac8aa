// A pipeline between a source and a sink, for the tests of what it passes on.

#ifndef TENSORBROKER_TESTS_GSTREAMER_STAGE_H_
#define TENSORBROKER_TESTS_GSTREAMER_STAGE_H_

#include <gst/base/gstbasesrc.h>

#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "tests/gstreamer/helpers.h"

namespace tensorbroker::test {

// A camera, a pipeline that reads it, and a subscriber to what that pipeline publishes.
class Stage {
 public:
  // It may change a buffer, as an element before `elements` would.
  using Probe = std::function<void(GstBuffer*)>;

  // Its pictures are too large to be copied when they are forwarded.
  explicit Stage(const std::string& elements, Probe probe = nullptr)
      : camera_(Must(Connect().CreateStream("camera", {.layout = Gray8(512, 256)}))),
        probe_(std::move(probe)),
        pipeline_(
            "tensorbrokersrc name=source stream=camera ! " + elements +
            " ! tensorbrokersink stream=stage sync=false async=false wait-for-subscribers=1") {
    if (probe_) {
      gst_pad_add_probe(GST_BASE_SRC_PAD(pipeline_.Named("source").get()),
                        GST_PAD_PROBE_TYPE_BUFFER, CallProbe, &probe_, nullptr);
    }
    pipeline_.Play();
    Must(camera_.WaitForSubscribers(1, kPatience));
    frames_ = Must(Connect().Subscribe("camera"));
  }

  // The camera's next frame, and what the pipeline makes of it.
  std::pair<Frame, Frame> Next(const FrameMetadata& metadata = {},
                               const PublishOptions& options = {}) {
    Loan loan = Must(camera_.Acquire());
    const absl::Span<std::byte> bytes = Must(loan.bytes());
    FillNoise(bytes.data(), bytes.size(), ++seed_);
    Must(loan.SetMetadata(metadata));
    Must(camera_.Publish(std::move(loan), options));
    if (!results_) results_ = Must(Connect().Subscribe("stage", {.wait = kPatience}));
    return {Must(frames_->Receive(kPatience)), Must(results_->Receive(kPatience))};
  }

 private:
  static GstPadProbeReturn CallProbe(GstPad* /*pad*/, GstPadProbeInfo* info, gpointer probe) {
    GstBuffer* const buffer = gst_buffer_make_writable(gst_pad_probe_info_get_buffer(info));
    (*static_cast<Probe*>(probe))(buffer);
    info->data = buffer;
    return GST_PAD_PROBE_OK;
  }

  Publisher camera_;
  Probe probe_;
  Pipeline pipeline_;
  std::optional<Subscriber> frames_;
  std::optional<Subscriber> results_;
  uint32_t seed_ = 0;
};

inline bool ShareMemory(const Frame& one, const Frame& other) {
  return Must(one.shared_buffer()).id() == Must(other.shared_buffer()).id();
}

}  // namespace tensorbroker::test

#endif  // TENSORBROKER_TESTS_GSTREAMER_STAGE_H_
