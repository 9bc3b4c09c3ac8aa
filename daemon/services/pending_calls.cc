#include "daemon/services/pending_calls.h"

#include <set>
#include <string_view>

#include "absl/strings/str_format.h"
#include "proto/wire.h"

namespace tensorbroker::daemon {
namespace {

constexpr size_t kMaxPendingBytes = 32 << 20;

}  // namespace

absl::Status PendingCalls::Start(EventLoop& loop) {
  observer_ = core_.Observe([this](Transaction& transaction, const v1::ChangeSet& change_set) {
    OnCommit(transaction, change_set);
  });
  return timer_.Start(loop, [this] {
    Transaction transaction(core_);
    RetryIf(transaction, [](const PendingCall& call) { return call.deadline.passed(); });
    if (!waiting_.empty()) timer_.Set(waiting_.begin()->first);
  });
}

void PendingCalls::Run(Transaction& transaction, PendingCall call) {
  const uid_t uid = transaction.ledger().ProcessOf(call.client).uid();
  const auto running = std::make_shared<Running>(Running{std::move(call), uid});
  const size_t bytes = bytes_[uid] += running->call.bytes;
  if (++counts_[running->call.client] > wire::kMaxPendingCalls) {
    return Finish(transaction, running,
                  absl::ResourceExhaustedError(absl::StrFormat(
                      "this client has %d calls waiting or allocating, which is the limit",
                      wire::kMaxPendingCalls)));
  }
  if (bytes > kMaxPendingBytes) {
    return Finish(
        transaction, running,
        AtUserLimit(uid, kMaxPendingBytes, "bytes of requests under way", "let some finish"));
  }
  Attempt(transaction, running);
}

void PendingCalls::Stop(Transaction& transaction) {
  stopped_ = true;
  RetryIf(transaction, [](const PendingCall&) { return true; });
}

void PendingCalls::Attempt(Transaction& transaction, const Shared& running) {
  const PendingCall& call = running->call;
  if (stopped_)
    return Finish(transaction, running, absl::UnavailableError("the daemon is stopping"));
  if (!transaction.ledger().tables().clients.contains(call.client)) {
    return Finish(transaction, running, absl::CancelledError("the client has gone"));
  }
  Step step = call.attempt(transaction.ledger(), running->objects);
  if (!step.orders.empty()) {
    workers_.Post(call.client, [this, running, orders = std::move(step.orders)] {
      MakeObjects(running, orders);
    });
  } else if (step.wait && !call.deadline.passed()) {
    const auto place = waiting_.emplace(call.deadline, running);
    if (place == waiting_.begin()) timer_.Set(call.deadline);
  } else {
    Finish(transaction, running, std::move(step.status));
  }
}

void PendingCalls::MakeObjects(const Shared& running, const std::vector<Order>& orders) {
  // A stop does not wait for a queue of allocations. Attempt then fails the call.
  absl::StatusOr<std::vector<v1::ObjectRecord>> made = std::vector<v1::ObjectRecord>();
  if (!stopped_) made = core_.object_manager().Make(orders);
  Transaction transaction(core_);
  if (!made.ok()) return Finish(transaction, running, made.status());
  running->objects.insert(running->objects.end(), made->begin(), made->end());
  Attempt(transaction, running);
}

void PendingCalls::Finish(Transaction& transaction, const Shared& running, absl::Status status) {
  for (const v1::ObjectRecord& object : running->objects) {
    if (!transaction.ledger().tables().objects.contains(object.id()))
      core_.object_manager().Free(object.id());
  }
  if (--counts_[running->call.client] == 0) counts_.erase(running->call.client);
  bytes_[running->uid] -= running->call.bytes;
  running->call.finish(transaction, std::move(status));
}

void PendingCalls::RetryIf(Transaction& transaction,
                           absl::FunctionRef<bool(const PendingCall&)> which) {
  std::vector<Shared> due;
  std::erase_if(waiting_, [&](const auto& entry) {
    if (!which(entry.second->call)) return false;
    due.push_back(entry.second);
    return true;
  });
  for (const Shared& running : due) Attempt(transaction, running);
}

void PendingCalls::OnCommit(Transaction& transaction, const v1::ChangeSet& change_set) {
  if (waiting_.empty()) return;
  std::set<std::string_view> topics;
  std::set<ClientId> clients;  // Those that have gone, or may have cancelled.
  for (const v1::Change& change : change_set.changes()) {
    if (change.has_name()) topics.insert(change.name().name());
    if (change.has_stream()) topics.insert(change.stream().name());
    if (change.has_client()) clients.insert(change.client().id());
    if (change.has_watermark()) clients.insert(change.watermark().client());
  }
  if (topics.empty() && clients.empty()) return;
  RetryIf(transaction, [&](const PendingCall& call) {
    return topics.contains(call.topic) || clients.contains(call.client);
  });
}

}  // namespace tensorbroker::daemon
