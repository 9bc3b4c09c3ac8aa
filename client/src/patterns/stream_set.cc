#include "client/src/patterns/stream_set.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "shm/format.h"
#include "shm/os/cpu.h"
#include "shm/text.h"

namespace tensorbroker::internal {

namespace {

using Kind = StreamNews::Kind;

constexpr size_t kMaxCursors = 4096;
constexpr int kPollsBetweenClocks = 64;

bool IsLive(SubscriberState& state) {
  return state.reader().board().presence().live() && !state.monitor().abandoned();
}

void Add(const SubscriberStats& stats, SubscriberStats& sum) {
  sum.delivered += stats.delivered;
  sum.dropped += stats.dropped;
  sum.pending += stats.pending;
}

}  // namespace

bool StreamSet::Member::Changed() const {
  SubscriberState& state = core->state();
  // Read both before the head, so that a publisher's last frames are delivered before its
  // departure.
  const stream::Presence presence = state.reader().board().presence();
  const bool abandoned = state.monitor().abandoned();
  if (presence.live() && !abandoned) return !present || presence != arrival;
  return state.reader().HasFrame() ? !present : present || (abandoned && !departed);
}

bool StreamSet::Member::HasNews() const {
  return core->state().Started() && (core->state().reader().HasFrame() || Changed());
}

absl::StatusOr<std::shared_ptr<StreamSet>> StreamSet::Create(Session& session, Options options) {
  TB_RETURN_IF_ERROR(stream::CheckMaxHeld(options.seat.max_held));
  TB_ASSIGN_OR_RETURN(Hold hold, session.NewHold());
  TB_ASSIGN_OR_RETURN(Epoll epoll, Epoll::Create());
  TB_ASSIGN_OR_RETURN(UniqueFd alarm, OwnFd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd"));
  TB_RETURN_IF_ERROR(epoll.Add(alarm.get()));
  std::shared_ptr<StreamSet> set = ForProgram(MakeUninheritable<StreamSet>(
      std::move(hold), std::move(options), std::move(epoll), std::move(alarm)));
  TB_RETURN_IF_ERROR(set->Start());
  return set;
}

StreamSet::StreamSet(Hold hold, Options options, Epoll epoll, UniqueFd alarm)
    : StreamWatch(std::move(hold), options.prefix, options.service),
      options_(std::move(options)),
      timed_out_(absl::DeadlineExceededError(
          Sprintf("no stream under %s has a new frame", Quote(options_.prefix)))),
      epoll_(std::move(epoll)),
      alarm_(std::move(alarm)) {
  members_.reserve(kMaxStreams);
}

void StreamSet::Detach() {
  StreamWatch::Detach();
  std::vector<std::unique_ptr<Member>> members;
  {
    const std::lock_guard lock(mutex_);
    detached_ = true;
    members.swap(members_);
  }
  for (const auto& member : members) member->core->Retire();
}

void StreamSet::AwaitAdmissions() {
  std::vector<std::shared_ptr<SubscriberCore>> cores;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& member : members_) cores.push_back(member->core);
  }
  // A stopped publisher holds up no other stream: its seat starts when it is admitted.
  const Deadline deadline = std::min(UsualTimes().answer, Deadline::After(absl::Seconds(1)));
  for (const auto& core : cores) core->AwaitAdmission(deadline).IgnoreError();
}

absl::Status StreamSet::Next(absl::Duration timeout, StreamNews& news) {
  std::optional<Deadline> deadline;
  Deadline polling_until = Deadline::At(0);
  bool polling = false;
  Lock lock(mutex_);
  for (int polls = 1;; ++polls) {
    if (absl::Status polled = Poll(news); !polled.ok() || news.kind != Kind::kNone) return polled;
    if (!deadline && timeout > absl::ZeroDuration()) {
      deadline = Deadline::After(timeout);
      polling = options_.seat.spin > absl::ZeroDuration();
      if (polling) polling_until = Deadline::After(std::min(timeout, options_.seat.spin));
    }
    polling = polling && (polls % kPollsBetweenClocks != 0 || !polling_until.passed());
    if (polling) {
      lock.unlock();
      CpuRelax();
      lock.lock();
    } else if (deadline && !deadline->passed()) {
      Sleep(lock, *deadline);
    } else {
      if (fd_in_use_) Settle();
      return absl::OkStatus();
    }
  }
}

absl::Status StreamSet::Poll(StreamNews& news) {
  if (!refusals_.empty()) [[unlikely]] {
    news = std::move(refusals_.front());
    refusals_.pop_front();
    return absl::OkStatus();
  }
  absl::Status all_held;
  for (size_t left = members_.size(); left > 0; --left) {
    if (++turn_ >= members_.size()) turn_ = 0;
    absl::Status polled = Poll(*members_[turn_], news);
    if (polled.ok() ? news.kind != Kind::kNone : !absl::IsResourceExhausted(polled)) return polled;
    all_held.Update(polled);  // A stream at its max_held must not block the others.
  }
  return all_held;
}

absl::Status StreamSet::Poll(Member& member, StreamNews& news) {
  SubscriberState& state = member.core->state();
  if (!state.Started()) return absl::OkStatus();
  if (member.Changed()) [[unlikely]] {
    news.name = member.core->name();
    news.kind = member.present ? Kind::kDeparted : Kind::kArrived;
    if (member.present) ListAgain();  // That drops it, if its publisher has gone.
    member.arrival = state.reader().board().presence();
    member.departed = member.present;
    member.present = !member.present;
  } else if (member.present && state.reader().HasFrame()) {
    ReceiveWait none(absl::ZeroDuration());
    absl::StatusOr<Frame> frame = state.Receive(none);
    if (frame.ok()) [[likely]] {
      news.kind = Kind::kFrame;
      news.frame = *std::move(frame);
    } else if (const absl::Status& why = frame.status();
               absl::IsDataLoss(why) || absl::IsAborted(why)) {
      news.kind = Kind::kLostFrame;
      news.error = why;
      news.lost = state.reader().seat().Cursor() - 1;
    } else if (!absl::IsDeadlineExceeded(why) && !absl::IsUnavailable(why) &&
               !absl::IsOutOfRange(why)) {
      return why;
    }
  }
  if (news.kind == Kind::kNone) return absl::OkStatus();
  news.peer = member.peer;
  news.context = member.context;
  return absl::OkStatus();
}

void StreamSet::Settle() {
  // A doorbell is either armed or readable, so only the readable ones need a system call.
  std::array<epoll_event, 64> events;
  for (size_t left = members_.size() + 1;; left -= events.size()) {
    const int count = epoll_wait(epoll_.fd(), events.data(), events.size(), 0);
    for (int index = 0; index < count; ++index) {
      if (const auto* const member = static_cast<Member*>(events[index].data.ptr)) {
        member->core->state().reader().Arm([member] { return member->HasNews(); });
      } else if (eventfd_t raised = 0; refusals_.empty()) {
        eventfd_read(alarm_.get(), &raised);
      }
    }
    if (std::cmp_less(count, events.size()) || left <= events.size()) return;
  }
}

void StreamSet::Sleep(Lock& lock, Deadline deadline) {
  if (members_.size() == 1) {  // A futex wakes sooner than a socket does.
    const Member only = *members_.front();
    const uint32_t version = version_;
    lock.unlock();
    only.core->state().reader().Sleep([&] { return only.HasNews() || version_ != version; },
                                      deadline);
  } else {
    Settle();
    lock.unlock();
    pollfd readable{epoll_.fd(), POLLIN, 0};
    const timespec wait = absl::ToTimespec(deadline.remaining());
    ppoll(&readable, 1, &wait, nullptr);
  }
  lock.lock();
}

void StreamSet::Interrupt() {
  ++version_;
  if (members_.size() == 1) members_.front()->core->state().reader().Wake();
}

int StreamSet::fd() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(fd_in_use_, true)) Settle();
  return epoll_.fd();
}

std::vector<std::string> StreamSet::names() const {
  std::vector<std::string> names;
  const std::lock_guard lock(mutex_);
  for (const auto& member : members_) {
    SubscriberState& state = member->core->state();
    if (state.Started() && IsLive(state)) names.push_back(member->core->name());
  }
  std::ranges::sort(names);
  return names;
}

SubscriberStats StreamSet::stats() const {
  const std::lock_guard lock(mutex_);
  SubscriberStats sum = earlier_;
  for (const auto& member : members_) Add(member->core->state().stats(), sum);
  return sum;
}

absl::Status StreamSet::Listed(Session& session, const Entries& entries) {
  bool orphans = false;
  const std::set<std::string> seated = Prune(entries, orphans);
  // An orphaned seat either heals, or is abandoned and must be replaced. The daemon reports
  // neither, so this fails in order to be called again.
  absl::Status outcome = orphans ? DaemonLostError() : absl::OkStatus();
  std::set<uint64_t> refused;
  for (const v1::ListResponse::Entry& entry : entries) {
    const uint64_t id = entry.generation();
    if (seated.contains(entry.name()) || (cursors_.contains(id) && !entry.published()) ||
        (options_.max_held && options_.max_held(entry) == 0))
      continue;
    const absl::Status joined = Join(session, entry);
    if (joined.ok() || absl::IsNotFound(joined)) continue;
    if (session.lost()) return joined;
    if (!absl::IsFailedPrecondition(joined) && !absl::IsPermissionDenied(joined))
      outcome.Update(joined);
    if (!refused_.contains(id)) Refuse(entry, joined);
    refused.insert(id);
  }
  refused_ = std::move(refused);
  first_listing_ = false;
  return outcome;
}

std::set<std::string> StreamSet::Prune(const Entries& entries, bool& orphans) {
  std::set<uint64_t> published;
  for (const v1::ListResponse::Entry& entry : entries) {
    if (entry.published()) published.insert(entry.generation());
  }
  // Nothing is allocated or unmapped under the lock.
  std::vector<std::shared_ptr<SubscriberCore>> seated;
  std::vector<std::unique_ptr<Member>> dropped;
  seated.reserve(kMaxStreams);
  dropped.reserve(kMaxStreams);
  Lock lock(mutex_);
  for (std::unique_ptr<Member>& member : members_) {
    SubscriberState& state = member->core->state();
    const bool abandoned = state.monitor().abandoned();
    // The publisher of an abandoned seat may go on publishing for good.
    const bool idle = abandoned ? member->departed || !state.Started()
                                : state.Started() && !IsLive(state) && !state.reader().HasFrame();
    if (member->present || !idle || (published.contains(state.stream_id()) && !abandoned)) {
      seated.push_back(member->core);
      orphans |= member->core->hold().lost() ||
                 (!member->present && !published.contains(state.stream_id()) && !state.Started());
      continue;
    }
    if (members_.size() == 1) Interrupt();
    epoll_.Remove(state.reader().doorbell_ear());
    Add(state.stats(), earlier_);
    dropped.push_back(std::move(member));
  }
  std::erase(members_, nullptr);
  lock.unlock();

  for (const auto& member : dropped) {
    cursors_[member->core->state().stream_id()] = member->core->state().reader().seat().Cursor();
    if (cursors_.size() > kMaxCursors) cursors_.erase(cursors_.begin());  // Ids rise with time.
    member->core->Retire();
  }
  std::set<std::string> names;
  for (const auto& core : seated) names.insert(core->name());
  return names;
}

absl::Status StreamSet::Join(Session& session, const v1::ListResponse::Entry& entry) {
  if (const std::lock_guard lock(mutex_); members_.size() == kMaxStreams) {
    return absl::ResourceExhaustedError(
        Sprintf("one subscriber can follow %d streams", kMaxStreams));
  }
  SeatRequest request{.name = entry.name(), .options = options_.seat};
  if (options_.max_held) request.options.max_held = options_.max_held(entry);
  if (!first_listing_) request.options.history = UINT32_MAX;
  if (const auto found = cursors_.find(entry.generation()); found != cursors_.end())
    request.resumed = {found->first, found->second};

  auto member = std::make_unique<Member>();
  member->peer = entry.peer();
  TB_ASSIGN_OR_RETURN(member->core, SubscriberCore::Attach(session, session.UsualTimes(), request));
  SubscriberState& state = member->core->state();
  if (state.stream_id() != entry.generation())
    return absl::NotFoundError("it has been created again since the listing");
  if (options_.prepare) {
    TB_ASSIGN_OR_RETURN(member->context, options_.prepare(session, entry));
  }
  if (!entry.published()) ListAgain();  // It may have nothing to give.

  const std::lock_guard lock(mutex_);
  if (detached_) return absl::OkStatus();
  TB_RETURN_IF_ERROR(epoll_.Add(state.reader().doorbell_ear(), member.get()));
  state.reader().Arm([&member] { return member->HasNews(); });
  Interrupt();
  members_.push_back(std::move(member));
  return absl::OkStatus();
}

void StreamSet::Refuse(const v1::ListResponse::Entry& entry, const absl::Status& cause) {
  StreamNews news{.kind = Kind::kRefused,
                  .peer = entry.peer(),
                  .name = entry.name(),
                  .error = Annotate(cause, "stream " + Quote(entry.name()) + " is left out")};
  const std::lock_guard lock(mutex_);
  if (refusals_.size() < kMaxStreams) refusals_.push_back(std::move(news));
  eventfd_write(alarm_.get(), 1);
  Interrupt();
}

}  // namespace tensorbroker::internal
