// A caller's calls, and those of them that one channel's workers can see.

#ifndef TENSORBROKER_CLIENT_SRC_SERVICE_CALL_SLOTS_H_
#define TENSORBROKER_CLIENT_SRC_SERVICE_CALL_SLOTS_H_

#include <array>
#include <boost/intrusive/set_hook.hpp>
#include <memory>
#include <optional>
#include <vector>

#include "client/src/service/channel.h"
#include "client/src/stream/pins.h"

namespace tensorbroker::internal {

class CallSlots;

// Its caller's lock guards it. Until it has ended, it is in a slot or in that caller's queue.
struct Call
    : std::enable_shared_from_this<Call>,
      boost::intrusive::set_base_hook<boost::intrusive::link_mode<boost::intrusive::normal_link>> {
  friend bool operator<(const Call& first, const Call& second) {
    return first.deadline < second.deadline;
  }

  Message request;
  Pins::Frames pinned;  // The frames that it forwards.
  Deadline deadline = Deadline::Never();
  uint32_t retries = 0;

  // It keeps a slot until its worker has let go of that, even if it ends first.
  CallSlots* slots = nullptr;
  uint32_t slot = 0;
  uint64_t position = 0;
  bool reply_taken = false;

  std::optional<absl::StatusOr<Frame>> outcome;  // Set once it has ended.
  std::optional<uint64_t> tag;                   // See PendingReply::Watch.
};

// Not thread-safe.
class CallSlots {
 public:
  explicit CallSlots(std::shared_ptr<Channel> channel);

  const std::shared_ptr<Channel>& channel() const { return channel_; }
  service::CallSlot& shared(uint32_t slot) const { return channel_->board().slots[slot]; }
  // Null if the slot is free.
  const std::shared_ptr<Call>& call(uint32_t slot) const { return calls_[slot]; }
  bool empty() const { return free_.size() == calls_.size(); }

  bool HasRoom() const { return !free_.empty() && channel_->board().HasRoom(position_); }
  // The call's chunks must be this channel's.
  void Post(std::shared_ptr<Call> call);
  // Whether no worker had taken it. If so, none will, and Free must follow.
  bool Withdraw(const Call& call) const {
    return channel_->board().Withdraw(call.position, call.slot);
  }
  void Free(uint32_t slot);

 private:
  const std::shared_ptr<Channel> channel_;
  std::array<std::shared_ptr<Call>, service::kCallSlots> calls_;
  std::vector<uint32_t> free_;  // The last to be freed is used next, so few pages are touched.
  uint64_t position_ = 0;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SERVICE_CALL_SLOTS_H_
