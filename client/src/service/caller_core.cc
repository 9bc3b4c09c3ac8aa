#include "client/src/service/caller_core.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "client/src/stream/shipment.h"
#include "shm/format.h"
#include "shm/os/cpu.h"
#include "shm/out_of_memory.h"
#include "shm/singleton.h"
#include "shm/text.h"

namespace tensorbroker::internal {

namespace {

// How long an Acquire with no timeout waits for the daemon's memory all the same.
constexpr absl::Duration kPatienceForMemory = absl::Seconds(2);
// A thread sleeps on one channel's bell, so it looks at those of old channels this often.
constexpr absl::Duration kOldChannelPeriod = absl::Milliseconds(10);

// A worker can give a request back while no thread waits for that call, so the session's thread
// looks this often while any is under way.
constexpr absl::Duration kLookPeriod = absl::Milliseconds(100);

// What a call keeps in place of its reply. A copy of the error allocates nothing.
struct ReplyGiven {
  absl::Status error = absl::FailedPreconditionError("this reply has been given already");
};

absl::StatusOr<Held<v1::ServiceTable>> WatchName(Session& session, std::string_view name) {
  v1::OpenChannelRequest request;
  request.set_name(std::string(name));
  return session.Acquire(request, session.UsualTimes());
}

}  // namespace

absl::StatusOr<std::shared_ptr<CallerCore>> CallerCore::Create(Session& session,
                                                               std::string_view name,
                                                               const CallerOptions& options) {
  TB_ASSIGN_OR_RETURN(Held<v1::ServiceTable> watch, WatchName(session, name));
  auto core = DetachOnLastUser(MakeUninheritable<CallerCore>(std::move(watch.hold), name, options));
  TB_RETURN_IF_ERROR(core->Join(session, watch.response.service()));
  core->hold_.Watch(*core);
  return core;
}

CallerCore::CallerCore(Hold hold, std::string_view name, CallerOptions options)
    : hold_(std::move(hold)),
      name_(name),
      quoted_name_(Quote(name)),
      options_(std::move(options)),
      calls_(quoted_name_, options_.memory, std::bind_front(&CallerCore::Ended, this)) {}

absl::Status CallerCore::Sync() {
  const HoldRef hold = hold_.ref();
  v1::UpdateServiceRequest request;
  request.set_hold(hold.id);
  TB_ASSIGN_OR_RETURN(const v1::ServiceTable table,
                      hold.session->Call(request, hold.session->UsualTimes()));
  const absl::Status joined = Join(*hold.session, table.service());
  const std::lock_guard lock(mutex_);
  return refusal_ = joined;
}

void CallerCore::Tick() {
  const std::lock_guard lock(mutex_);
  ticking_ = calls_.size() != 0;
  if (!ticking_) return;
  hold_.TickBy(Deadline::After(kLookPeriod));
  calls_.Advance();
  WakeRelay();
}

absl::Status CallerCore::Join(Session& session, uint64_t service) {
  Lock lock(mutex_);
  const Channel* const present = calls_.channel().get();
  if (service == 0 || (present != nullptr && present->service_id() == service &&
                       !present->orphaned() && !calls_.roster().shut_out))
    return absl::OkStatus();
  lock.unlock();
  const absl::StatusOr<std::shared_ptr<Channel>> channel =
      Channel::Open(session, name_, service, this);
  if (absl::IsNotFound(channel.status())) return absl::OkStatus();  // We hear of the next one.
  TB_RETURN_IF_ERROR(channel.status());
  lock.lock();
  if (detached_) return absl::OkStatus();
  news_bell().Ring();
  calls_.UseChannel(*channel);
  (*channel)->Start([weak = weak_from_this()](Channel& changed, Roster now) {
    if (const std::shared_ptr<Watcher> core = weak.lock())
      static_cast<CallerCore&>(*core).Observe(changed, now);
  });
  calls_.Advance();
  RaiseFd();
  return absl::OkStatus();
}

void CallerCore::Observe(Channel& channel, Roster roster) {
  const std::lock_guard lock(mutex_);
  const Roster before = calls_.roster();
  calls_.Observe(channel, roster);
  WakeRelay();
  if (calls_.roster() == before) return;
  news_bell().Ring();
  RaiseFd();
  if (roster.shut_out) hold_.Poke();
}

void CallerCore::Orphaned(Session* successor) {
  if (successor == nullptr || !hold_.lost()) return;
  absl::StatusOr<Held<v1::ServiceTable>> watch = WatchName(*successor, name_);
  if (std::optional<Hold> next; watch.ok())
    return hold_.Replace(next = std::move(watch->hold), *this);
  const std::lock_guard lock(mutex_);
  refusal_ = watch.status();
}

void CallerCore::Detach() {
  hold_.Drop();
  Thread relay;  // It is joined after the lock.
  const std::lock_guard lock(mutex_);
  detached_ = true;
  news_bell().Ring();
  relay_needed_.Notify();
  relay = std::move(relay_);
  calls_.Close();
}

absl::StatusOr<StorageRef> CallerCore::TryLend(const Layout& layout) {
  if (layout.buffers().empty()) return absl::InvalidArgumentError("the layout is empty");
  calls_.Advance();
  const Roster roster = calls_.roster();
  if (roster.serving == 0) return StorageRef();
  const size_t window = roster.max_outstanding != 0 ? roster.max_outstanding : SIZE_MAX;
  return calls_.channel()->TryLend({layout, &options_.memory}, /*can_wait=*/calls_.size() != 0,
                                   window - std::min(window, calls_.size()));
}

absl::StatusOr<std::optional<Loan>> CallerCore::TryAcquire(const Layout& layout) {
  const std::lock_guard lock(mutex_);
  takes_tags_ = true;
  TB_ASSIGN_OR_RETURN(StorageRef loan, TryLend(layout));
  if (loan) return MessageLoan::AsLoan(std::move(loan));
  wants_room_ = true;
  return std::nullopt;
}

absl::StatusOr<Loan> CallerCore::Acquire(const Layout& layout, absl::Duration timeout) {
  Lock lock(mutex_);
  absl::StatusOr<StorageRef> loan;
  const auto attempt = [&] {
    loan = TryLend(layout);
    return !loan.ok() || *loan;
  };
  for (std::optional<Deadline> deadline; !(loan.ok() && *loan) && !attempt();) {
    if (!deadline) {
      const bool patient = timeout <= absl::ZeroDuration() && calls_.roster().serving != 0 &&
                           calls_.channel()->awaits_daemon();
      deadline = Deadline::After(patient ? kPatienceForMemory : timeout);
    }
    if (deadline->passed()) return WhyNoLoan();
    TB_RETURN_IF_ERROR(CheckInterruption(lock));
    ++news_sleepers_;
    const ScopeExit awake([this] { --news_sleepers_; });
    SleepForNews(lock, *deadline, attempt);
    TB_RETURN_IF_ERROR(loan.status());
  }
  TB_RETURN_IF_ERROR(loan.status());
  return MessageLoan::AsLoan(*std::move(loan));
}

absl::Status CallerCore::WhyNoLoan() const {
  const Roster roster = calls_.roster();
  if (roster.serving == 0 && !refusal_.ok())
    return Annotate(refusal_, Sprintf("no worker of service %s could be reached", quoted_name_));
  if (roster.serving == 0)
    return absl::UnavailableError(
        Sprintf("service %s has no worker that this user may call", quoted_name_));
  if (calls_.channel()->awaits_daemon()) {
    if (calls_.channel()->orphaned()) return DaemonLostError();
    return absl::DeadlineExceededError(
        "tensorbrokerd has not given memory for this request in time");
  }
  return absl::ResourceExhaustedError(Sprintf(
      "this caller of service %s has %d calls under way, and none has ended in time to make room; "
      "%s",
      quoted_name_, calls_.size(),
      roster.max_outstanding != 0
          ? Sprintf("its workers' max_outstanding allow %d calls and loans", roster.max_outstanding)
          : "its requests can have a third as much as is left of its user's budget, and 256 can be "
            "large"));
}

absl::StatusOr<std::shared_ptr<Call>> CallerCore::Send(Loan& loan, const CallOptions& options) {
  MessageLoan* const storage = MessageLoan::In(loan, this);
  if (storage == nullptr)
    return absl::InvalidArgumentError("this loan is empty, or not from this caller");
  TB_RETURN_IF_ERROR(CheckUserData(options.user_data));
  auto call = std::make_shared<Call>();
  Message& request = call->request;
  TB_RETURN_IF_ERROR(request.Describe(*storage, layouts_));
  request.user_data = options.user_data;
  request.header.timestamp_ns = request.header.sent_ns = NowNanos();
  TB_RETURN_IF_ERROR(storage->Seal());
  Channel::MarkSent(*storage);
  request.loan = Loan(std::move(loan)).storage();
  const std::lock_guard lock(mutex_);
  Start(call, options);
  return call;
}

absl::StatusOr<std::shared_ptr<Call>> CallerCore::Forward(absl::Span<const Frame> frames,
                                                          bool parts, const CallOptions& options) {
  TB_RETURN_IF_ERROR(CheckUserData(options.user_data));
  TB_ASSIGN_OR_RETURN(Shipment shipment, Shipment::Pack(frames, parts, {}));
  const PublishOptions& story = shipment.story;
  auto call = std::make_shared<Call>();
  Message& request = call->request;
  request.notes = std::move(shipment.notes);
  TB_ASSIGN_OR_RETURN(request.notes.layout, layouts_.Encode(shipment.layout));
  request.notes.more_sources = BytesOfEntries<FrameId>(story.source.others);
  request.user_data = options.user_data.empty() ? story.user_data : options.user_data;
  request.header.sent_ns = NowNanos();
  request.header.timestamp_ns = story.timestamp_ns.value_or(request.header.sent_ns);
  request.header.source_stream = story.source.stream;
  request.header.source_sequence = story.source.sequence;
  call->pinned = std::move(shipment.pinned);
  const std::lock_guard lock(mutex_);
  calls_.Advance();
  Start(call, options);
  return call;
}

void CallerCore::Start(const std::shared_ptr<Call>& call, const CallOptions& options) {
  call->deadline = Deadline::At(call->request.header.sent_ns).Plus(options.timeout);
  call->retries = options.retries;
  calls_.Add(call);
  if (!std::exchange(ticking_, true)) hold_.TickBy(Deadline::After(kLookPeriod));
  WakeRelay();
}

void CallerCore::Ended(Call& call) {
  if (call.tag) {
    --watched_;
    ready_.push_back(*call.tag);
  }
  if (call.tag || wants_room_ || !takes_tags_) RaiseFd();
  if (news_sleepers_ != 0) news_bell().Ring();
}

bool CallerCore::Wait(Call& call, Deadline deadline) {
  Lock lock(mutex_);
  if (call.outcome) return true;
  deadline = std::min(deadline, call.deadline);
  bool polls = spin_.Begin(deadline);
  const Deadline polls_until = polls ? spin_.End() : Deadline::At(0);
  for (bool late = false; !call.outcome;) {
    calls_.Look(call);
    calls_.Advance();
    WakeRelay();
    if (call.outcome || std::exchange(late, deadline.passed())) break;
    if (late) continue;  // Once more, which ends the call if that is late too.
    polls = polls && call.slots != nullptr && !polls_until.passed();
    if (InterruptionDue()) {
      if (!CheckInterruption(lock).ok()) break;
    } else if (polls) {
      PollForNews(lock, call);
    } else if (call.slots != nullptr) {
      SleepOnSlot(lock, call, deadline);
    } else {
      ++news_sleepers_;
      SleepForNews(lock, deadline, [] { return false; });
      --news_sleepers_;
    }
  }
  if (polls && call.outcome) spin_.Found();
  return call.outcome.has_value();
}

void CallerCore::PollForNews(Lock& lock, const Call& call) {
  constexpr int kPollsInARow = 256;
  const std::shared_ptr<Channel> channel = call.slots->channel();
  const uint64_t position = call.position;
  lock.unlock();
  // Not the slot, which the worker would then have to fetch again for each of its steps.
  const service::SharedBits& news = channel->board().news;
  for (int poll = 0; poll < kPollsInARow && !news.any(); ++poll) CpuRelax();
  if (news.any()) channel->last_call().PrefetchAsCaller(channel->board(), position + 1);
  lock.lock();
}

void CallerCore::SleepOnSlot(Lock& lock, const Call& call, Deadline deadline) {
  constexpr uint64_t kOver = service::CallSlot::kAnswered | service::CallSlot::kReleased;
  const std::shared_ptr<Channel> channel = call.slots->channel();  // It has the slot.
  const uint64_t position = call.position;
  service::CallSlot& slot = call.slots->shared(call.slot);
  const uint32_t heard = slot.bell.Listen();
  // An answer that is still there after this look waits for its memory, and its arrival rings too.
  if ((slot.state & kOver) != 0) calls_.Look(call);
  lock.unlock();
  slot.bell.Sleep(heard, deadline);
  channel->last_call().PrefetchAsCaller(channel->board(), position + 1);
  lock.lock();
}

void CallerCore::SleepForNews(Lock& lock, Deadline deadline, absl::FunctionRef<bool()> ready) {
  const std::shared_ptr<Channel> channel = calls_.channel();  // It has the bell.
  service::Bell& bell = news_bell();
  const uint32_t heard = bell.Listen();
  if (ready() || (channel != nullptr && channel->board().news.any()))
    return bell.Sleep(heard, Deadline::At(0));
  deadline = std::min(deadline, calls_.next_deadline());
  if (calls_.has_old_channels()) deadline = std::min(deadline, Deadline::After(kOldChannelPeriod));
  lock.unlock();
  bell.Sleep(heard, deadline);
  lock.lock();
}

bool CallerCore::IsReady(const Call& call) {
  const std::lock_guard lock(mutex_);
  return call.outcome.has_value();
}

absl::StatusOr<Frame> CallerCore::Get(Call& call) {
  if (!Wait(call, Deadline::Never())) return absl::CancelledError("the call was interrupted");
  const absl::Status& given = Singleton<const ReplyGiven>().error;
  const std::lock_guard lock(mutex_);
  return std::exchange(*call.outcome, given);
}

void CallerCore::Cancel(Call& call) {
  const std::lock_guard lock(mutex_);
  calls_.Cancel(call);
  calls_.Advance();
}

void CallerCore::Watch(Call& call, uint64_t tag) {
  const std::lock_guard lock(mutex_);
  takes_tags_ = true;
  if (const size_t most = ready_.size() + watched_ + 1; most > ready_.capacity())
    ready_.reserve(2 * most);
  if (!call.tag || call.outcome) ++watched_;
  call.tag = tag;
  if (call.outcome) Ended(call);
}

std::vector<uint64_t> CallerCore::TakeReady(size_t most) {
  const std::lock_guard lock(mutex_);
  takes_tags_ = true;
  calls_.Advance();
  const auto end = ready_.begin() + static_cast<ptrdiff_t>(std::min(most, ready_.size()));
  std::vector<uint64_t> tags(ready_.begin(), end);
  ready_.erase(ready_.begin(), end);
  if (ready_.empty()) ClearFd();
  return tags;
}

size_t CallerCore::worker_count() {
  const std::lock_guard lock(mutex_);
  calls_.Advance();
  if (!takes_tags_) ClearFd();
  return calls_.roster().serving;
}

int CallerCore::fd() {
  const std::lock_guard lock(mutex_);
  if (event_.valid()) return event_.get();
  event_ = UniqueFd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  WakeRelay();
  if (!relay_.started()) event_ = {};
  RaiseFd();  // For what has happened so far.
  return event_.get();
}

void CallerCore::RaiseFd() {
  wants_room_ = false;
  if (event_.valid() && !std::exchange(raised_, true)) eventfd_write(event_.get(), 1);
}

void CallerCore::ClearFd() {
  if (eventfd_t count = 0; std::exchange(raised_, false)) eventfd_read(event_.get(), &count);
}

void CallerCore::WakeRelay() {
  if (!NeedsRelay() || detached_) return;
  // If it cannot start, the calls go on whenever a thread waits for one.
  if (!relay_.started()) {
    absl::StatusOr<Thread> relay = Thread::Start("tb-caller", [this] { Relay(); });
    if (relay.ok()) relay_ = *std::move(relay);
  }
  relay_needed_.Notify();
  if (calls_.next_deadline() >= relay_wakes_by_) return;
  relay_wakes_by_ = calls_.next_deadline();
  news_bell().Ring();
}

void CallerCore::Relay() {
  Lock lock(mutex_);
  while (!detached_) {
    if (!NeedsRelay()) {
      relay_wakes_by_ = Deadline::At(0);
      relay_needed_.Wait(lock, Deadline::Never());
      continue;
    }
    CatchOutOfMemory([this] {
      calls_.Advance();
      return absl::OkStatus();
    }).IgnoreError();
    if (wants_room_) RaiseFd();
    // It keeps the time of a call that has ended, so that the next call need not wake it.
    if (relay_wakes_by_.passed()) relay_wakes_by_ = Deadline::Never();
    relay_wakes_by_ = std::min(relay_wakes_by_, calls_.next_deadline());
    SleepForNews(lock, relay_wakes_by_, [] { return false; });
  }
}

}  // namespace tensorbroker::internal
