// What a Subscriber and its frames share: the frame path, and the dealings with the daemon that
// keep it supplied with boards, blocks and room.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_SUBSCRIBER_CONTROL_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_SUBSCRIBER_CONTROL_H_

#include <map>
#include <memory>
#include <string>

#include "client/src/stream/attachment.h"
#include "client/src/stream/subscriber_data_path.h"

namespace tensorbroker::internal {

struct SeatRequest {
  std::string name;
  SubscribeOptions options;
  uint64_t first = 0;  // See Seating.
  // With no daemon, it is to learn by itself that its publisher has gone. That takes a descriptor.
  bool watches_publisher = false;
  // For a seat upstream of stream `name`; see SubscribeRequest. Its forwarders are that
  // subscriber's.
  uint64_t upstream = 0;
  uint32_t hops = 0;
  bool by_worker = false;
  std::shared_ptr<Forwarders> forwarders = std::make_shared<Forwarders>();
};

// Thread-safe.
class SubscriberControl final : public Attachment {
 public:
  // It does not wait for the publisher to admit the seat.
  static absl::StatusOr<std::shared_ptr<SubscriberControl>> Attach(Session& session,
                                                                   CallTimes times,
                                                                   const SeatRequest& request);

  SubscriberControl(Hold hold, SeatRequest request, const v1::Attachment& attachment,
                    std::shared_ptr<FrameSource> source);

  SubscriberDataPath& data_path() { return data_path_; }
  Upstreams& upstreams() { return upstreams_; }
  uint32_t hops() const { return request_.hops; }

  absl::Status AwaitAdmission(Deadline deadline);

  // Takes the block of a frame that is claimed out of the pool for good.
  absl::StatusOr<Hold> Keep(uint64_t block);

 private:
  void Tick() override;
  void Closing() override { upstreams_.Clear(); }
  absl::Status Reconcile() override;
  absl::Status Reattach(Session& session, std::optional<Hold>& hold) override;
  void WatchPeers() override;
  void StateChanged() override { data_path_.StateChanged(); }

  // These need the right to make calls.
  absl::Status Update(uint32_t room, const SubscriberDataPath::Wishes& wishes);
  absl::Status Apply(const HoldRef& hold, const v1::Table& table);
  absl::StatusOr<std::shared_ptr<SubscriberControl>> JoinUpstream(uint64_t stream, uint32_t hops);

  const SeatRequest request_;
  SubscriberDataPath data_path_;
  Upstreams upstreams_;
  // A stream upstream may heal later than this one.
  Deadline others_heal_by_ = Deadline::At(0);
  BlockTable blocks_;
  // Those of the daemon's present table, by epoch, and the last of them.
  std::map<uint32_t, std::weak_ptr<FrameSource>> sources_;
  std::shared_ptr<FrameSource> newest_;
  bool orphan_told_ = false;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_SUBSCRIBER_CONTROL_H_
