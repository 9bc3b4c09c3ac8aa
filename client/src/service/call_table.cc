#include "client/src/service/call_table.h"

#include <algorithm>
#include <utility>

#include "shm/format.h"
#include "shm/singleton.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {

using service::CallSlot;

namespace {

// Made once, since a caller that is dropped must allocate nothing.
struct CallCancelled {
  absl::Status error = absl::CancelledError("the call was cancelled");
};

}  // namespace

void CallTable::UseChannel(std::shared_ptr<Channel> channel) {
  Singleton<const CallCancelled>();
  slots_.emplace_front(channel);
  roster_ = channel->roster();
  if (const std::shared_ptr<Channel> old = std::exchange(channel_, std::move(channel))) {
    old->Detach();
    old->board().counters.queued = 0;
  }
}

void CallTable::Observe(Channel& channel, Roster roster) {
  const auto slots = std::ranges::find(slots_, &channel,
                                       [](const CallSlots& each) { return each.channel().get(); });
  if (&channel == channel_.get()) roster_ = roster;
  uint32_t waiting = 0;
  for (uint32_t slot = 0; slots != slots_.end() && slot < service::kCallSlots; ++slot) {
    if (slots->call(slot) == nullptr) continue;
    const uint64_t state = slots->shared(slot).state;
    if ((state & CallSlot::kWaiting) == 0) {
      Examine(*slots, slot, channel.IsDead(CallSlot::WorkerIn(state)));
    } else if (++waiting <= roster.serving) {
      channel.WakeAWorker();  // The one that was woken for it may have died since.
    }
  }
  channel.ReclaimReplies();
  Advance();
}

void CallTable::Add(const std::shared_ptr<Call>& call) {
  call->request.header.sequence = ++last_sequence_;
  const bool posted = queued_.empty() && TryPost(call).value_or(false);
  if (!posted) Enqueue(call);
  unfinished_.insert(*call);
  forwarding_ += call->pinned.empty() ? 0 : 1;
}

void CallTable::Advance() {
  for (CallSlots& slots : slots_)
    slots.channel()->board().news.Drain([&](uint32_t slot) { Examine(slots, slot); });
  while (!unfinished_.empty() && next_deadline().passed()) {
    const std::shared_ptr<Call> late = unfinished_.begin()->shared_from_this();
    Look(*late);
    if (!late->outcome) GiveUp(*late, TooLate(*late));
  }
  for (auto old = slots_.begin(); has_old_channels() && ++old != slots_.end();) {
    for (uint32_t slot = 0; slot < service::kCallSlots; ++slot) {
      const std::shared_ptr<Call>& call = old->call(slot);
      if (call == nullptr || !old->Withdraw(*call)) continue;
      Enqueue(call);
      old->Free(slot);
    }
    if (old->empty()) old = std::prev(slots_.erase(old));
  }
  if (!queued_.empty()) PostQueued();
}

void CallTable::Look(const Call& call) {
  if (call.slots != nullptr) Examine(*call.slots, call.slot);
}

void CallTable::Examine(CallSlots& slots, uint32_t slot, bool dead) {
  const std::shared_ptr<Call> call = slots.call(slot);
  const CallSlot& shared = slots.shared(slot);
  const uint64_t state = shared.state;
  if (call == nullptr || (state & CallSlot::kWaiting) != 0) return;
  if ((state & CallSlot::kAnswered) != 0 && !call->reply_taken) {
    std::optional<absl::StatusOr<Frame>> reply = slots.channel()->TakeReply(shared);
    if (!reply) return;
    call->reply_taken = true;
    // One whose reply was lost with the daemon is treated as if its worker had died.
    const bool again =
        call->retries != 0 && absl::IsUnavailable(reply->status()) && slots.channel()->orphaned();
    if (!call->outcome && !again) End(*call, *std::move(reply), shared.header.sent_ns);
  }
  if ((state & CallSlot::kReleased) == 0 && !dead) return;
  if ((state & CallSlot::kKept) != 0) call->request.loan.get<MessageLoan>()->block().retired = true;
  const bool begun = (state & CallSlot::kBegun) != 0;
  if (!call->outcome && begun && call->retries == 0) {
    End(*call, absl::UnavailableError(Sprintf(
                   "the worker of service %s that had begun this request has gone", quoted_name_)));
  } else if (!call->outcome) {
    Enqueue(call);
    call->retries -= begun ? 1 : 0;
  }
  slots.Free(slot);
}

void CallTable::End(Call& call, absl::StatusOr<Frame> outcome, int64_t answered_ns) {
  // Operators must see a worker that drops its requests, and a caller's own Cancel is no failure.
  const bool dropped = call.reply_taken && absl::IsCancelled(outcome.status());
  if (channel_ != nullptr)
    channel_->board().counters.Count(dropped ? absl::StatusCode::kAborted : outcome.status().code(),
                                     answered_ns - call.request.header.sent_ns);
  call.outcome = std::move(outcome);
  unfinished_.erase(unfinished_.iterator_to(call));
  forwarding_ -= call.pinned.empty() ? 0 : 1;
  call.pinned.clear();
  if (call.slots != nullptr) call.slots->shared(call.slot).bell.Ring();
  ended_(call);
}

void CallTable::GiveUp(Call& call, absl::Status why) {
  End(call, std::move(why));
  if (call.slots == nullptr) {
    call.request.loan = call.request.annex = {};
    queued_.erase(call.request.header.sequence);
    if (channel_ != nullptr) channel_->board().counters.queued = queued_.size();
  } else if (call.slots->Withdraw(call)) {
    call.slots->Free(call.slot);
  } else {
    call.slots->shared(call.slot).state |= CallSlot::kUnwanted;
  }
}

absl::Status CallTable::TooLate(const Call& call) const {
  const bool taken =
      call.slots != nullptr && (call.slots->shared(call.slot).state & CallSlot::kWaiting) == 0;
  if (!taken && roster_.serving == 0)
    return absl::UnavailableError(
        Sprintf("service %s has no worker that this user may call", quoted_name_));
  return absl::DeadlineExceededError(Sprintf("service %s has not replied in time%s", quoted_name_,
                                             taken ? "" : "; no worker had begun the request"));
}

void CallTable::Cancel(Call& call) {
  if (!call.outcome) GiveUp(call, Singleton<const CallCancelled>().error);
}

void CallTable::Close() {
  while (!unfinished_.empty()) Cancel(*unfinished_.begin()->shared_from_this());
  if (channel_ != nullptr) channel_->Detach();
  slots_.clear();
  channel_.reset();
}

void CallTable::Enqueue(const std::shared_ptr<Call>& call) {
  queued_.emplace(call->request.header.sequence, call);
  if (channel_ != nullptr) channel_->board().counters.queued = queued_.size();
}

void CallTable::PostQueued() {
  while (!queued_.empty()) {
    const std::shared_ptr<Call> call = queued_.begin()->second;
    const absl::StatusOr<bool> posted = TryPost(call);
    if (!posted.ok()) {
      GiveUp(*call, posted.status());
    } else if (*posted) {
      queued_.erase(queued_.begin());
      channel_->board().counters.queued = queued_.size();
    } else {
      return;
    }
  }
}

absl::StatusOr<bool> CallTable::TryPost(const std::shared_ptr<Call>& call) {
  const size_t posted = unfinished_.size() - queued_.size();
  if (channel_ == nullptr || roster_.shut_out || !slots_.front().HasRoom() ||
      (roster_.max_outstanding != 0 && posted >= roster_.max_outstanding))
    return false;
  TB_ASSIGN_OR_RETURN(const bool placed, Place(call->request));
  if (placed) slots_.front().Post(call);
  return placed;
}

absl::StatusOr<bool> CallTable::Place(Message& request) {
  const auto lend = [this](const ChunkNeeds& needs) {
    absl::StatusOr<StorageRef> loan = channel_->TryLend(needs, /*can_wait=*/false);
    if (loan.ok() && *loan) Channel::MarkSent(*loan->get<MessageLoan>());
    return loan;
  };
  if (!channel_->Lent(request.loan)) {
    // A forwarded frame has no bytes of its own, and takes the smallest chunk.
    const bool forwarded = !request.notes.carried.empty();
    TB_ASSIGN_OR_RETURN(const ChunkNeeds needs, forwarded
                                                    ? ChunkNeeds::OfAnnex(1)
                                                    : ChunkNeeds{request.loan->layout(), &memory_});
    TB_ASSIGN_OR_RETURN(StorageRef loan, lend(needs));
    if (!loan) return false;
    if (!forwarded) TB_RETURN_IF_ERROR(TensorSet(loan).CopyFrom(TensorSet(request.loan)));
    TB_RETURN_IF_ERROR(loan.get<MessageLoan>()->Seal());
    request.loan = std::move(loan);
  }
  if (request.NeedsAnnex() && !channel_->Lent(request.annex)) {
    TB_ASSIGN_OR_RETURN(const ChunkNeeds needs, ChunkNeeds::OfAnnex(request.notes.size()));
    TB_ASSIGN_OR_RETURN(request.annex, lend(needs));
    if (!request.annex) return false;
  }
  return true;
}

}  // namespace tensorbroker::internal
