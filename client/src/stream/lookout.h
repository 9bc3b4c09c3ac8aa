// The part of a subscriber that the session's thread shares: the protocol's reader, and what there
// is to tell besides frames.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_LOOKOUT_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_LOOKOUT_H_

#include <atomic>
#include <cstdint>
#include <optional>
#include <utility>

#include "client/src/session/session.h"
#include "shm/stream/reader.h"

namespace tensorbroker::internal {

// Thread-safe.
class Lookout final : public StreamWatcher {
 public:
  // Whether frames can be expected. Each spell of trouble has a value of its own.
  struct alignas(8) Outlook {
    stream::Presence presence;
    uint32_t silence;  // Not 0: the stream is orphaned, and has gone quiet.

    bool troubled() const { return !presence.live() || silence != 0; }
    friend bool operator==(Outlook, Outlook) = default;
  };

  explicit Lookout(stream::Reader::Parts parts) : reader(std::move(parts)) {}

  Outlook outlook() const {
    const stream::Presence presence = reader.board().presence();
    const uint32_t silences = silences_.load(std::memory_order_acquire);
    const bool silent = silences != 0 && !presence.ended() && silent_at_ == reader.head();
    return {presence, silent ? silences : 0};
  }

  // Whether this is trouble that the caller has not been told of. From now on it has been.
  bool Report(Outlook now) { return now.troubled() && reported_.exchange(now) != now; }

  bool HasNews() const {
    const Outlook now = outlook();
    return reader.HasFrame() || (now.troubled() && reported_.load() != now);
  }

  // With no daemon, nobody says when the publisher dies. Silence is the only sign.
  void Orphaned() override {
    const uint64_t head = reader.head();
    if (std::exchange(last_seen_, head) != head || (silences_ != 0 && silent_at_ == head)) return;
    silent_at_ = head;
    ++silences_;
    reader.Wake();
  }

  const stream::Reader reader;

 private:
  const ForkCleanup close_doorbell_{reader.doorbell()};
  const ForkCleanup close_ear_{reader.doorbell_ear()};
  std::atomic<Outlook> reported_;
  std::atomic<uint32_t> silences_ = 0;
  std::atomic<uint64_t> silent_at_ = 0;
  std::optional<uint64_t> last_seen_;  // The session's thread alone uses it.
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_LOOKOUT_H_
