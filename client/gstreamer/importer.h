// Publishing upstream's own dma-bufs and memfds. Each goes back only after its last reader, so
// upstream needs more of them than the window has frames.

#ifndef TENSORBROKER_CLIENT_GSTREAMER_IMPORTER_H_
#define TENSORBROKER_CLIENT_GSTREAMER_IMPORTER_H_

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <thread>

#include "client/gstreamer/element.h"
#include "client/gstreamer/sink_stream.h"

namespace tensorbroker::gst {

// Only the streaming thread calls it.
class Importer {
 public:
  Importer(GstElement* sink, std::shared_ptr<SinkStream> stream, bool may_copy)
      : sink_(sink), stream_(std::move(stream)), may_copy_(may_copy) {}

  // Whether all its memory has descriptors, and is no stream's already.
  static bool Suits(GstBuffer* buffer);

  // The buffer as a loan. Null asks for a copy of this frame alone, while upstream's buffers are
  // being counted. An error that is not IsPassing says why copies are needed until Reset.
  absl::StatusOr<std::shared_ptr<LoanSlot>> Import(GstBuffer* buffer, const Layout& layout);

  // A buffer has come that cannot be imported. Gives the reason if others were, and else OK.
  absl::Status Interrupt();

  // Call it after each frame of any kind.
  void GiveBack();

  // For new caps.
  void Reset();

 private:
  absl::StatusOr<bool> HasEnoughBuffers(GstBuffer* buffer, int fd);
  void Watch(const std::stop_token& stop);

  GstElement* const sink_;
  const std::shared_ptr<SinkStream> stream_;
  const bool may_copy_;

  absl::Status refusal_;
  bool importing_ = false;
  Ref<GstBufferPool> pool_;        // Of the last buffer.
  std::optional<guint> capacity_;  // Of that, if it says.
  std::set<uint64_t> inodes_;      // Of the first buffers, if it does not.
  OneWarning shortage_;

  std::mutex mutex_;
  std::condition_variable_any held_late_;
  size_t held_ = 0;
  uint64_t imports_ = 0;
  // Subscribers tell nobody when they let go, and upstream may be waiting for that.
  std::jthread watcher_;
};

}  // namespace tensorbroker::gst

#endif  // TENSORBROKER_CLIENT_GSTREAMER_IMPORTER_H_
