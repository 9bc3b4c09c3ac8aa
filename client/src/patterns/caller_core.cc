#include "client/src/patterns/caller_core.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shm/format.h"
#include "shm/scope_exit.h"
#include "shm/singleton.h"
#include "shm/text.h"

namespace tensorbroker::internal {

namespace {

using wire::kMaxWorkers;

// Dropping a loan makes room with a worker but wakes nobody, so Acquire looks again this often.
constexpr absl::Duration kRecheckForRoom = absl::Milliseconds(10);

// What a call keeps in place of its reply. A copy of the error allocates nothing.
struct ReplyGiven {
  absl::Status error = absl::FailedPreconditionError("this reply has been given already");
};

}  // namespace

size_t CallerCore::Worker::load() const {
  const auto not_on_loan = [](const Outstanding& each) {
    const std::shared_ptr<Call> call = each.call.lock();
    return call == nullptr || !call->request_;
  };
  return requests->core().data_path().loans_out() + std::ranges::count_if(outstanding, not_on_loan);
}

absl::StatusOr<std::shared_ptr<CallerCore>> CallerCore::Create(Session& session,
                                                               std::string_view name,
                                                               const CallerOptions& options) {
  TB_ASSIGN_OR_RETURN(Hold hold, session.NewHold());
  const std::string service(name);
  const std::string id = NewServiceId();
  TB_ASSIGN_OR_RETURN(
      auto replies,
      StreamSet::Create(session, {.prefix = absl::StrCat(service, "/replies/", id, "-"),
                                  .service = service,
                                  .seat = {.spin = options.spin},
                                  .max_held = [](const auto& entry) -> uint32_t {
                                    return entry.peer() == 0
                                               ? 0
                                               : kHeldFactor * OutstandingIn(entry.name());
                                  }}));
  std::shared_ptr<CallerCore> core = DetachOnLastUser(MakeUninheritable<CallerCore>(
      std::move(hold), service, id, options.memory, std::move(replies)));
  TB_RETURN_IF_ERROR(core->Start());
  return core;
}

CallerCore::CallerCore(Hold hold, std::string service, std::string id,
                       std::vector<std::string> memory, std::shared_ptr<StreamSet> replies)
    : StreamWatch(std::move(hold), service + "/workers/", service),
      service_(std::move(service)),
      id_(std::move(id)),
      memory_(std::move(memory)),
      replies_(std::move(replies)) {
  workers_.reserve(kMaxWorkers);
}

void CallerCore::Detach() {
  StreamWatch::Detach();
  replies_->Detach();
  std::vector<std::unique_ptr<Worker>> workers;
  const std::lock_guard lock(mutex_);
  detached_ = true;
  workers.swap(workers_);
}

absl::Status CallerCore::Listed(Session& session, const Entries& entries) {
  const auto is_listed = [&entries](uint64_t id) {
    return std::ranges::any_of(
        entries, [id](const auto& entry) { return entry.generation() == id && entry.published(); });
  };
  std::vector<std::unique_ptr<Worker>> gone;
  std::vector<uint64_t> known;
  gone.reserve(kMaxWorkers);
  known.reserve(kMaxWorkers);
  {
    // A ready worker stays even if it is no longer listed. Dispatch removes it when its stream of
    // replies ends, so that its last replies are not lost.
    const std::lock_guard lock(mutex_);
    for (std::unique_ptr<Worker>& worker : workers_) {
      worker->listed = is_listed(worker->id);
      if (worker->ready || worker->listed) {
        known.push_back(worker->id);
      } else {
        gone.push_back(std::move(worker));
      }
    }
    std::erase(workers_, nullptr);
  }

  absl::Status outcome;
  for (const v1::ListResponse::Entry& entry : entries) {
    const uint32_t most = OutstandingIn(entry.name());
    if (most == 0 || !entry.published() || entry.peer() != 0 || known.size() == kMaxWorkers ||
        std::ranges::count(known, entry.generation()) != 0)
      continue;
    const absl::StatusOr<std::shared_ptr<Channel>> requests = Channel::Create(
        session, {.name = absl::StrCat(service_, "/requests/", WorkerIn(entry.name()), "/", id_,
                                       "-", ++channels_),
                  .role = {service_, entry.name()},
                  .max_outstanding = most,
                  .memory = memory_});
    if (!requests.ok()) {
      if (!absl::IsNotFound(requests.status())) outcome.Update(requests.status());
      continue;
    }
    auto worker = std::make_unique<Worker>(Worker{entry.generation(), most, *requests});
    worker->outstanding.reserve(most);
    known.push_back(worker->id);
    const std::lock_guard lock(mutex_);
    if (!detached_) workers_.push_back(std::move(worker));
  }
  const std::lock_guard lock(mutex_);
  reach_error_ = outcome;
  return outcome;
}

absl::StatusOr<bool> CallerCore::Pump(Lock& lock, absl::Duration timeout) {
  if (pumping_) {
    if (timeout <= absl::ZeroDuration()) return false;
    pumped_.Wait(lock, Deadline::After(timeout));
    TB_RETURN_IF_ERROR(CheckInterruption(lock));
    return true;
  }
  pumping_ = true;
  lock.unlock();
  StreamNews news;
  absl::Status polled;
  {
    const ScopeExit finish([&] {
      lock.lock();
      pumping_ = false;
      pumped_.Notify();
    });
    polled = replies_->Next(timeout, news);
  }
  std::unique_ptr<Worker> departed = polled.ok() ? Dispatch(news) : nullptr;
  if (departed != nullptr) {
    lock.unlock();
    departed.reset();
    ListAgain();  // It may be alive, and only its streams lost.
    lock.lock();
  }
  max_held_error_ = absl::IsResourceExhausted(polled) ? polled : absl::OkStatus();
  if (!max_held_error_.ok()) return false;
  if (!polled.ok()) return polled;
  return news.kind != StreamNews::Kind::kNone;
}

absl::Status CallerCore::TimeoutError(absl::Status otherwise) const {
  if (max_held_error_.ok()) return otherwise;
  return Annotate(max_held_error_, Sprintf("a reply from service %s is waiting, and a caller can "
                                           "hold only twice a worker's max_outstanding",
                                           Quote(service_)));
}

absl::Status CallerCore::Drain(Lock& lock) {
  // Workers that follow the protocol cannot have more events pending, and others must not keep this
  // thread here.
  for (size_t left = (workers_.size() + 1) * (kMaxOutstanding + 2); left > 0; --left) {
    TB_ASSIGN_OR_RETURN(const bool more, Pump(lock, absl::ZeroDuration()));
    if (!more) break;
  }
  return absl::OkStatus();
}

std::unique_ptr<CallerCore::Worker> CallerCore::Dispatch(StreamNews& news) {
  const auto found = std::ranges::find(
      workers_, news.peer, [](const auto& worker) { return worker->requests->core().stream_id(); });
  if (found == workers_.end()) return nullptr;
  if (news.frame) Answer(**found, *std::move(news.frame));
  if (news.kind == StreamNews::Kind::kArrived) (*found)->ready = true;
  if (news.kind == StreamNews::Kind::kRefused) reach_error_ = news.error;
  // A lost reply cannot be matched to its call. So the worker is treated as gone, and the next
  // listing connects to it again.
  if (news.kind != StreamNews::Kind::kDeparted && news.kind != StreamNews::Kind::kLostFrame)
    return nullptr;

  std::unique_ptr<Worker> departed = std::move(*found);
  workers_.erase(found);
  for (const Outstanding& each : departed->outstanding) {
    if (const std::shared_ptr<Call> call = each.call.lock()) OnWorkerGone(*call);
  }
  return departed;
}

void CallerCore::Answer(Worker& worker, Frame reply) const {
  const FrameId source = reply.source();
  const auto found = std::ranges::find(worker.outstanding, source.sequence, &Outstanding::sequence);
  if (found == worker.outstanding.end()) return;
  const std::shared_ptr<Call> call = found->call.lock();
  worker.outstanding.erase(found);
  if (call == nullptr || call->outcome_) return;
  call->request_ = {};
  if (source.stream == 0 || source.stream > kLastStatusCode) {
    call->outcome_ = std::move(reply);
  } else {
    const std::string_view text = reply.user_data();
    call->outcome_ = absl::Status(static_cast<absl::StatusCode>(source.stream), Printable(text));
  }
}

void CallerCore::OnWorkerGone(Call& call) const {
  if (call.outcome_) return;
  call.needs_resend_ = call.retries_ > 0;
  if (call.needs_resend_) return;
  call.outcome_ = absl::UnavailableError(
      Sprintf("the worker of service %s that had this request has gone", Quote(service_)));
}

CallerCore::Worker* CallerCore::LeastLoaded() {
  Worker* best = nullptr;
  size_t least = SIZE_MAX;
  const bool any_listed = std::ranges::any_of(
      workers_, [](const auto& worker) { return worker->ready && worker->listed; });
  ++turn_;  // Workers with equal loads take turns.
  for (size_t index = 0; index < workers_.size(); ++index) {
    Worker& worker = *workers_[(turn_ + index) % workers_.size()];
    if (!worker.ready || worker.listed != any_listed) continue;
    const size_t load = worker.load();
    if (load >= std::min(least, worker.max_outstanding)) continue;
    best = &worker;
    least = load;
  }
  return best;
}

absl::StatusOr<Loan> CallerCore::Acquire(const Layout& layout, absl::Duration timeout) {
  Lock lock(mutex_);
  Drain(lock).IgnoreError();  // A lasting error recurs in the wait below.
  TB_ASSIGN_OR_RETURN(std::optional<Loan> loan, AcquireNow(lock, layout));
  if (loan) return *std::move(loan);
  return Acquire(lock, layout, Deadline::After(timeout));
}

absl::StatusOr<std::optional<Loan>> CallerCore::AcquireNow(Lock& lock, const Layout& layout) {
  while (Worker* const worker = LeastLoaded()) {
    absl::StatusOr<std::optional<Loan>> loan = worker->requests->TryAcquire(layout);
    if (!loan.ok() || loan->has_value()) return loan;
    std::shared_ptr<Channel> outgrown = worker->requests;
    lock.unlock();
    const absl::Status grown = outgrown->core().SetLayout(layout);
    outgrown.reset();
    lock.lock();
    TB_RETURN_IF_ERROR(grown);
    --turn_;
  }
  return std::nullopt;
}

absl::StatusOr<Loan> CallerCore::Acquire(Lock& lock, const Layout& layout, Deadline deadline) {
  while (true) {
    TB_ASSIGN_OR_RETURN(std::optional<Loan> loan, AcquireNow(lock, layout));
    if (loan) return *std::move(loan);
    const bool late = deadline.passed();
    TB_ASSIGN_OR_RETURN(const bool news,
                        Pump(lock, std::min(deadline.remaining(), kRecheckForRoom)));
    if (late && (!news || LeastLoaded() == nullptr)) break;
  }
  if (std::ranges::any_of(workers_, &Worker::ready)) {
    return TimeoutError(absl::ResourceExhaustedError(Sprintf(
        "each worker of service %s has its max_outstanding of this caller's requests and loans",
        Quote(service_))));
  }
  if (!reach_error_.ok())
    return Annotate(reach_error_,
                    Sprintf("no worker of service %s could be reached", Quote(service_)));
  return absl::UnavailableError(
      Sprintf("service %s has no worker that %s", Quote(service_),
              workers_.empty()
                  ? "this user may call"
                  : "has answered this caller; it may be stopped, or this user over its budget"));
}

absl::Status CallerCore::Publish(Loan& loan, const std::shared_ptr<Call>& call,
                                 std::string_view user_data) {
  const auto* const storage = StorageAs<LoanStorage>(loan.storage());
  if (storage == nullptr || storage->owner()->name().find(id_) == std::string::npos) {
    return absl::InvalidArgumentError("this loan is empty, or not from this caller");
  }
  if (user_data.size() > kMaxUserData) return TooMuchUserData(user_data.size());
  call->request_ = call->retries_ > 0 ? TensorSet(loan.storage()) : TensorSet();
  const auto found = std::ranges::find(
      workers_, storage->owner(), [](const auto& worker) { return &worker->requests->core(); });
  if (found == workers_.end()) {  // It has gone since Acquire.
    const Loan spent = std::move(loan);
    OnWorkerGone(*call);
    return absl::OkStatus();
  }
  TB_ASSIGN_OR_RETURN(const uint64_t sequence,
                      (*found)->requests->core().data_path().Publish(
                          loan, {.timestamp_ns = call->deadline_.nanos(), .user_data = user_data}));
  (*found)->outstanding.push_back({sequence, call});
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Call>> CallerCore::Send(Loan& loan, const CallOptions& options) {
  auto call = std::make_shared<Call>();
  call->deadline_ = Deadline::After(options.timeout);
  call->retries_ = options.retries;
  if (options.retries > 0) call->user_data_ = options.user_data;
  const std::lock_guard lock(mutex_);
  TB_RETURN_IF_ERROR(Publish(loan, call, options.user_data));
  return call;
}

void CallerCore::Resend(Lock& lock, const std::shared_ptr<Call>& call, Deadline deadline) {
  const auto resend = [&]() -> absl::Status {
    TB_ASSIGN_OR_RETURN(Loan loan, Acquire(lock, call->request_.layout(), deadline));
    TB_RETURN_IF_ERROR(loan.CopyFrom(call->request_));
    call->needs_resend_ = false;
    --call->retries_;
    return Publish(loan, call, call->user_data_);
  };
  // If no worker had room in time, a later Wait tries again, until the call's own deadline.
  const absl::Status sent = resend();
  if (!sent.ok() && !absl::IsCancelled(sent) && (!deadline.passed() || call->deadline_.passed()))
    call->outcome_ = sent;
}

bool CallerCore::Wait(const std::shared_ptr<Call>& call, Deadline deadline) {
  deadline = std::min(deadline, call->deadline_);
  Lock lock(mutex_);
  for (bool late = false; !call->outcome_ && !late;) {
    const absl::Duration left = deadline.remaining();
    late = left <= absl::ZeroDuration();
    const absl::Status pumped = late                  ? Drain(lock)
                                : call->needs_resend_ ? absl::OkStatus()
                                                      : Pump(lock, left).status();
    if (absl::IsCancelled(pumped)) break;
    if (!call->outcome_ && !pumped.ok()) call->outcome_ = pumped;
    if (!call->outcome_ && call->needs_resend_) Resend(lock, call, deadline);
    if (!call->outcome_ && !CheckInterruption(lock).ok()) break;
  }
  if (!call->outcome_ && call->deadline_.passed()) {
    call->outcome_ = TimeoutError(absl::DeadlineExceededError(
        Sprintf("service %s has not replied in time", Quote(service_))));
  }
  if (call->outcome_) call->request_ = {};
  return call->outcome_.has_value();
}

bool CallerCore::IsReady(const Call& call) {
  const std::lock_guard lock(mutex_);
  return call.outcome_.has_value();
}

absl::StatusOr<Frame> CallerCore::Get(const std::shared_ptr<Call>& call) {
  if (!Wait(call, Deadline::Never())) return absl::CancelledError("the call was interrupted");
  // This needs no lock: once a call has an outcome, no other thread writes it.
  return std::exchange(*call->outcome_, Singleton<const ReplyGiven>().error);
}

size_t CallerCore::worker_count() {
  Lock lock(mutex_);
  Drain(lock).IgnoreError();
  return std::ranges::count_if(workers_, &Worker::ready);
}

}  // namespace tensorbroker::internal
