// A subscriber's seats "upstream": on the streams that have the memory of the frames which are
// forwarded to it. It claims that memory there itself, so it depends on no stage in between.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_UPSTREAMS_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_UPSTREAMS_H_

#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "client/src/session/session.h"
#include "client/src/stream/notes.h"

namespace tensorbroker::internal {

class SubscriberControl;
class SubscriberDataPath;

// A seat that no frame has needed for this long is given up.
inline constexpr absl::Duration kUpstreamIdleTime = absl::Seconds(30);

// What came of claiming a frame upstream.
struct UpstreamClaim {
  enum class Outcome {
    kTaken,
    kGone,      // Its forwarder has let go, and its slot has been taken back.
    kUnseated,  // The session's thread must make a seat first.
    kWaiting,   // For the daemon or the publisher upstream, or for `short_of_room` to get some.
    kFailed,    // For now, and `why` says so. The frame stays due.
    kRefused,   // The daemon gives no seat, and `why` says so.
  };

  Outcome outcome = Outcome::kWaiting;
  std::shared_ptr<const Frame> frame = nullptr;
  absl::Status why = {};
  const SubscriberDataPath* short_of_room = nullptr;  // A forwarder of ours can make some there.
};

// Thread-safe. Its lock comes after its subscriber's, and before those of its seats.
class Upstreams {
 public:
  using Join = absl::FunctionRef<absl::StatusOr<std::shared_ptr<SubscriberControl>>(uint64_t stream,
                                                                                    uint32_t hops)>;

  // Whether the seat that it needs is within the limit.
  bool HasRoomFor(const CarriedBuffer& buffer);
  // It never waits.
  UpstreamClaim Claim(const CarriedBuffer& buffer);

  // Makes the seats that Claim lacked. After an error, call it again.
  absl::Status MakeSeats(Join join);
  // Gives up the seats that are idle, and says when to look again. With no daemon it keeps all.
  Deadline DropIdle(bool orphaned);
  void Clear();

 private:
  using Key = std::pair<uint64_t, uint32_t>;  // A stream's id, and the hops from there.

  struct Upstream {
    std::shared_ptr<SubscriberControl> seat;
    absl::Status refusal;
    Deadline refusal_stands_until = Deadline::At(0);
    absl::Duration idle_for;
    // So that the crops of one frame, in several, take one claim.
    std::vector<std::pair<uint64_t, std::weak_ptr<const Frame>>> held;
  };

  bool Admits(const Key& key) const;

  LightMutex mutex_;
  std::map<Key, Upstream> upstreams_;
  Deadline next_look_ = Deadline::Never();
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_UPSTREAMS_H_
