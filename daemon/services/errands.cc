#include "daemon/services/errands.h"

#include <set>
#include <string_view>

#include "absl/strings/str_format.h"
#include "proto/wire.h"

namespace tensorbroker::daemon {
namespace {

constexpr size_t kMaxPendingBytes = 16 << 20;

}  // namespace

absl::Status Errands::Start(EventLoop& loop) {
  core_.Observe([this](const v1::Transaction& transaction) { OnCommit(transaction); });
  return timer_.Start(loop, [this] {
    const Core::Turn turn(core_);
    RetryIf([](const Errand& errand) { return errand.deadline.passed(); });
    if (!waiting_.empty()) timer_.Set(waiting_.begin()->first);
  });
}

void Errands::Run(Errand errand) {
  const uid_t uid = core_.ledger().ProcessOf(errand.client).uid();
  const auto running = std::make_shared<Running>(Running{std::move(errand), uid});
  const size_t bytes = bytes_[uid] += running->errand.bytes;
  if (++counts_[running->errand.client] > wire::kMaxPendingCalls) {
    return Finish(running, absl::ResourceExhaustedError(absl::StrFormat(
                               "this client has %d calls waiting or allocating, which is the limit",
                               wire::kMaxPendingCalls)));
  }
  if (bytes > kMaxPendingBytes) {
    return Finish(running, AtUserLimit(uid, kMaxPendingBytes, "bytes of requests under way",
                                       "let some finish"));
  }
  Attempt(running);
}

void Errands::Stop() {
  stopped_ = true;
  RetryIf([](const Errand&) { return true; });
}

void Errands::Attempt(const Shared& running) {
  const Errand& errand = running->errand;
  if (stopped_) return Finish(running, absl::UnavailableError("the daemon is stopping"));
  if (!core_.ledger().tables().clients.contains(errand.client)) {
    return Finish(running, absl::CancelledError("the client has gone"));
  }
  Step step = errand.attempt(running->objects);
  if (!step.orders.empty()) {
    workers_.Post(errand.client, [this, running, orders = std::move(step.orders)] {
      absl::StatusOr<std::vector<v1::ObjectRecord>> made = core_.depot().Make(orders);
      const Core::Turn turn(core_);
      if (!made.ok()) return Finish(running, made.status());
      running->objects = *std::move(made);
      Attempt(running);
    });
  } else if (step.wait && !errand.deadline.passed()) {
    const auto place = waiting_.emplace(errand.deadline, running);
    if (place == waiting_.begin()) timer_.Set(errand.deadline);
  } else {
    Finish(running, std::move(step.status));
  }
}

void Errands::Finish(const Shared& running, absl::Status status) {
  for (const v1::ObjectRecord& object : running->objects) {
    if (!core_.ledger().tables().objects.contains(object.id())) core_.depot().Free(object.id());
  }
  if (--counts_[running->errand.client] == 0) counts_.erase(running->errand.client);
  bytes_[running->uid] -= running->errand.bytes;
  running->errand.finish(std::move(status));
}

void Errands::RetryIf(absl::FunctionRef<bool(const Errand&)> which) {
  std::vector<Shared> due;
  std::erase_if(waiting_, [&](const auto& entry) {
    if (!which(entry.second->errand)) return false;
    due.push_back(entry.second);
    return true;
  });
  for (const Shared& running : due) Attempt(running);
}

void Errands::OnCommit(const v1::Transaction& transaction) {
  if (waiting_.empty()) return;
  std::set<std::string_view> topics;
  std::set<ClientId> clients;  // Those that have gone, or may have cancelled.
  for (const v1::Change& change : transaction.changes()) {
    if (change.has_name()) topics.insert(change.name().name());
    if (change.has_stream()) topics.insert(change.stream().name());
    if (change.has_client()) clients.insert(change.client().id());
    if (change.has_fence()) clients.insert(change.fence().client());
  }
  if (topics.empty() && clients.empty()) return;
  RetryIf([&](const Errand& errand) {
    return topics.contains(errand.topic) || clients.contains(errand.client);
  });
}

}  // namespace tensorbroker::daemon
