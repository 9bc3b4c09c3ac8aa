// The forwarding side of a publisher. docs/streams-protocol.md has the protocol.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_FORWARDER_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_FORWARDER_H_

#include <atomic>
#include <string>
#include <utility>

#include "client/src/stream/shipment.h"

namespace tensorbroker::internal {

// Thread-safe.
class Forwarder {
 public:
  // `owner` has this.
  explicit Forwarder(PublisherControl& owner);

  // See Publisher::Forward. Unless they are to be `parts`, there is one frame.
  absl::StatusOr<uint64_t> Forward(absl::Span<const Frame> frames, bool parts,
                                   const ForwardOptions& options);

  void ForgetPostedLayout();

  Pins& pins() { return pins_; }

 private:
  // Before the frames are published.
  absl::Status Admit(const Pins::Frames& pinned);
  absl::Status DescribeLayout(const Layout& layout, bool whole_frame, OwnNotes& notes);
  void Pin(uint64_t sequence, Pins::Frames frames);

  PublisherControl& owner_;
  Pins pins_;
  std::atomic<bool> has_pinned_ = false;

  LightMutex mutex_;
  std::pair<Layout, std::string>
      encoded_;  // The last layout, which the next frame is likely to have.
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_FORWARDER_H_
