#include "client/src/service/call_slots.h"

#include <utility>

namespace tensorbroker::internal {

CallSlots::CallSlots(std::shared_ptr<Channel> channel) : channel_(std::move(channel)) {
  for (uint32_t slot = calls_.size(); slot-- > 0;) free_.push_back(slot);
}

void CallSlots::Post(std::shared_ptr<Call> call) {
  const uint32_t slot = free_.back();
  free_.pop_back();
  call->request.WriteTo(shared(slot));
  shared(slot).deadline_ns.store(call->deadline.nanos(), std::memory_order_relaxed);
  call->slots = this;
  call->slot = slot;
  call->position = position_;
  call->reply_taken = false;
  calls_[slot] = std::move(call);
  channel_->board().Post(position_++, slot);
  channel_->WakeAWorker();
  channel_->last_call().NoteSlot(slot);
}

void CallSlots::Free(uint32_t slot) {
  const std::shared_ptr<Call> call = std::move(calls_[slot]);
  call->slots = nullptr;
  free_.push_back(slot);
  if (call->outcome) call->request.loan = call->request.annex = {};
  shared(slot).bell.Ring();
}

}  // namespace tensorbroker::internal
