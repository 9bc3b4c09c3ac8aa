// The descriptor behind Publisher::fd.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_READY_SIGNAL_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_READY_SIGNAL_H_

#include <memory>
#include <mutex>

#include "absl/status/statusor.h"
#include "shm/os/event_count.h"
#include "shm/os/light_mutex.h"
#include "shm/os/thread.h"
#include "shm/stream/writer.h"

namespace tensorbroker::internal {

// Thread-safe. It starts raised.
class ReadySignal {
 public:
  explicit ReadySignal(UniqueFd event) : event_(std::move(event)) { Raise(); }
  ~ReadySignal() { stop_.Interrupt(); }

  int fd() const { return event_.get(); }
  void Raise() const;
  void Clear() const;

  // Raises it once this subscriber's cursor is at `cursor`, or it has gone. A subscriber can wake
  // only a futex, so a thread waits on that. The thread starts at the first call.
  void RaiseAt(std::shared_ptr<const stream::SeatLink> link, uint64_t cursor);

 private:
  void Relay();

  const UniqueFd event_;
  Interrupter stop_;
  LightMutex mutex_;
  EventCount asked_;
  std::shared_ptr<const stream::SeatLink> link_;
  uint64_t cursor_ = 0;
  Thread relay_;  // Last, so that it is joined first.
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_READY_SIGNAL_H_
