// Publishing upstream's own dma-bufs and memfds. Each goes back only after its last reader, so
// upstream needs more of them than the window has frames.

#ifndef TENSORBROKER_CLIENT_GSTREAMER_IMPORTER_H_
#define TENSORBROKER_CLIENT_GSTREAMER_IMPORTER_H_

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <stop_token>

#include "client/gstreamer/element.h"
#include "client/gstreamer/sink_stream.h"
#include "shm/os/thread.h"

namespace tensorbroker::gst {

// Only the streaming thread calls it.
class Importer {
 public:
  Importer(GstElement* sink, std::shared_ptr<SinkStream> stream, bool may_copy)
      : sink_(sink), stream_(std::move(stream)), may_copy_(may_copy) {}
  ~Importer() { stop_.request_stop(); }

  // Whether every memory of the buffer has a descriptor, and none is a stream's slot already.
  static bool Suits(GstBuffer* buffer);

  // Imports the buffer as a loan. Null means that this one frame must be copied, because upstream's
  // buffers are still being counted. An error that is not IsTransient says why every frame must be
  // copied until Reset.
  absl::StatusOr<std::shared_ptr<LoanSlot>> Import(GstBuffer* buffer, const Layout& layout);

  // Call this for a buffer that cannot be imported. If earlier buffers were, importing stops until
  // Reset. Gives the reason why importing has stopped, or OK if it has not.
  absl::Status Interrupt();

  // Returns to upstream the buffers that nobody reads any more. Call it after every frame, imported
  // or not.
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
  std::optional<guint> capacity_;  // Of that pool, if its config gives one.
  std::set<uint64_t> inodes_;      // Of the first buffers, to count them if it gives none.
  OneWarning shortage_;

  std::mutex mutex_;
  std::condition_variable_any held_late_;
  size_t held_ = 0;
  uint64_t imports_ = 0;
  // Polls for released frames. Subscribers send no signal when they release one, and upstream may
  // be waiting for its buffer.
  std::stop_source stop_;
  Thread watcher_;
};

}  // namespace tensorbroker::gst

#endif  // TENSORBROKER_CLIENT_GSTREAMER_IMPORTER_H_
