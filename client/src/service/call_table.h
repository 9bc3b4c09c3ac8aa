// All of one caller's calls that have not ended, and the steps that take each to its outcome.
// docs/services-protocol.md has the protocol.

#ifndef TENSORBROKER_CLIENT_SRC_SERVICE_CALL_TABLE_H_
#define TENSORBROKER_CLIENT_SRC_SERVICE_CALL_TABLE_H_

#include <boost/intrusive/set.hpp>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>

#include "client/src/service/call_slots.h"

namespace tensorbroker::internal {

// It never waits, and never calls the daemon. Not thread-safe.
class CallTable {
 public:
  // `memory` is for requests, and must outlast this. `ended` hears of each call as it ends.
  CallTable(std::string quoted_name, const MemoryKinds& memory, std::function<void(Call&)> ended)
      : quoted_name_(std::move(quoted_name)), memory_(memory), ended_(std::move(ended)) {}

  // The channel that new requests go to, or null.
  const std::shared_ptr<Channel>& channel() const { return channel_; }
  Roster roster() const { return roster_; }
  size_t size() const { return unfinished_.size(); }
  Deadline next_deadline() const {
    return unfinished_.empty() ? Deadline::Never() : unfinished_.begin()->deadline;
  }
  // Whether calls would be held up, or would hold frames, if no thread called Advance.
  bool NeedsTending() const { return !queued_.empty() || forwarding_ != 0; }
  bool has_old_channels() const { return slots_.size() > 1; }

  // Requests that no worker has taken move to the new channel. The rest end where they are.
  void UseChannel(std::shared_ptr<Channel> channel);
  // For Channel::Observer.
  void Observe(Channel& channel, Roster roster);

  // Its request needs no chunk yet.
  void Add(const std::shared_ptr<Call>& call);
  // Reads the replies that have come, ends the calls that are late, and posts those that wait.
  void Advance();
  // Reads the call's own slot, whether or not its worker has announced that yet.
  void Look(const Call& call);
  void Cancel(Call& call);
  // Cancels every call, and leaves the channels.
  void Close();

 private:
  // Acts on a slot's state. A worker that is `dead` has let go of it.
  void Examine(CallSlots& slots, uint32_t slot, bool dead = false);
  void End(Call& call, absl::StatusOr<Frame> outcome, int64_t answered_ns = 0);
  // Ends it before it has a reply.
  void GiveUp(Call& call, absl::Status why);
  absl::Status TooLate(const Call& call) const;

  void Enqueue(const std::shared_ptr<Call>& call);
  void PostQueued();
  // Whether it is posted. If not it must wait, unless there is an error.
  absl::StatusOr<bool> TryPost(const std::shared_ptr<Call>& call);
  // Whether the request's chunks are now in the present channel.
  absl::StatusOr<bool> Place(Message& request);

  const std::string quoted_name_;
  const MemoryKinds& memory_;
  const std::function<void(Call&)> ended_;

  std::shared_ptr<Channel> channel_;
  Roster roster_;
  std::list<CallSlots> slots_;                        // The present channel's come first.
  std::map<uint64_t, std::shared_ptr<Call>> queued_;  // By sequence number.
  boost::intrusive::multiset<Call> unfinished_;       // By deadline.
  size_t forwarding_ = 0;                             // How many of those hold frames.
  uint64_t last_sequence_ = 0;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SERVICE_CALL_TABLE_H_
