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

constexpr int kPollsBetweenClocks = 64;

// A look at the epoll costs as much as polling this many members, so no fewer are ever active.
constexpr size_t kAlwaysActive = 16;
constexpr uint32_t kMostMisses = 64;
constexpr uint32_t kPollsBetweenEpolls = 64;  // So that busy members do not starve quiet ones.

void Add(const SubscriberStats& stats, SubscriberStats& sum) {
  sum.delivered += stats.delivered;
  sum.dropped += stats.dropped;
  sum.pending += stats.pending;
}

}  // namespace

bool StreamSet::Member::Changed(const Outlook& outlook) const {
  if (outlook.publisher != 0) return publisher != outlook.publisher;
  return outlook.has_frame ==
         (publisher == 0);  // A publisher's last frames come before its departure.
}

int StreamSet::Member::Spent(const Outlook& outlook) const {
  if (publisher != 0 || outlook.publisher != 0 || outlook.has_frame) return 0;
  return outlook.finished ? 2 : outlook.started;
}

bool StreamSet::Member::HasNews(const Outlook& outlook) const {
  return outlook.can_receive || Changed(outlook) || Spent(outlook) > spent_told;
}

absl::StatusOr<std::shared_ptr<StreamSet>> StreamSet::Create(Session& session,
                                                             std::string_view prefix,
                                                             const SubscribeOptions& options) {
  TB_RETURN_IF_ERROR(stream::CheckSeat(std::max(options.max_held, 1U), options.backlog));
  TB_ASSIGN_OR_RETURN(Hold hold, session.NewHold());
  TB_ASSIGN_OR_RETURN(Epoll epoll, Epoll::Create());
  TB_ASSIGN_OR_RETURN(UniqueFd alarm, OwnFd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd"));
  TB_RETURN_IF_ERROR(epoll.Add(alarm.get()));
  std::shared_ptr<StreamSet> set = DetachOnLastUser(MakeUninheritable<StreamSet>(
      std::move(hold), prefix, options, std::move(epoll), std::move(alarm)));
  TB_RETURN_IF_ERROR(set->Start());
  return set;
}

StreamSet::StreamSet(Hold hold, std::string_view prefix, const SubscribeOptions& options,
                     Epoll epoll, UniqueFd alarm)
    : StreamWatch(std::move(hold), std::string(prefix)),
      options_(options),
      timed_out_(absl::DeadlineExceededError(
          Sprintf("no stream under %s has a new frame", Quote(prefix)))),
      epoll_(std::make_shared<Epoll>(std::move(epoll))),
      alarm_(std::move(alarm)) {
  members_.reserve(kMaxStreams);
  active_.reserve(kMaxStreams);
}

void StreamSet::Detach() {
  StreamWatch::Detach();
  std::vector<std::unique_ptr<Member>> members;  // They go after the lock.
  const std::lock_guard lock(mutex_);
  detached_ = true;
  for (const auto& member : members_) Forget(*member);
  members.swap(members_);
}

void StreamSet::Forget(Member& member) {
  member.data_path().Retire();
  std::erase(active_, &member);
  if (full_ == &member) full_ = nullptr;
  if (awaiting_ == &member) awaiting_ = nullptr;
}

absl::Status StreamSet::AwaitAdmissions() {
  std::vector<std::shared_ptr<SubscriberControl>> controls;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& member : members_) controls.push_back(member->control);
  }
  // A stopped publisher holds up no other stream: its seat starts when it is admitted.
  const Deadline deadline = std::min(UsualTimes().answer, Deadline::After(absl::Seconds(1)));
  for (const auto& control : controls) {
    if (absl::Status admitted = control->AwaitAdmission(deadline); absl::IsCancelled(admitted))
      return admitted;
  }
  return absl::OkStatus();
}

absl::Status StreamSet::Next(absl::Duration timeout, StreamNews& news, bool will_wait) {
  std::optional<Deadline> deadline;
  std::optional<Deadline> answer_by;
  Deadline polling_until = Deadline::At(0);
  bool polling = false;
  Lock lock(mutex_);
  for (int polls = 1;; ++polls) {
    if (absl::Status polled = Poll(news); !polled.ok() || news.kind != Kind::kNone) return polled;
    if (!deadline && timeout > absl::ZeroDuration()) {
      deadline = Deadline::After(timeout);
      polling = options_.spin > absl::ZeroDuration();
      if (polling) polling_until = Deadline::After(std::min(timeout, options_.spin));
    }
    const bool tells_limit = !Limit().ok() && !std::exchange(limit_told_, true);
    if (polling && polls % kPollsBetweenClocks == 0) {
      polling = !polling_until.passed();
      TB_RETURN_IF_ERROR(CheckInterruption(lock));
      continue;
    }
    // See ReceiveWait::HasTime.
    const Deadline awaited =
        awaiting_ != nullptr ? awaiting_->data_path().Look().answer_by : Deadline::At(0);
    if (awaited == Deadline::At(0)) awaiting_ = nullptr;
    if (awaiting_ != nullptr && !answer_by) answer_by = awaited;
    const Deadline until = std::max(deadline.value_or(Deadline::At(0)),
                                    awaiting_ != nullptr ? *answer_by : Deadline::At(0));
    if (polling && !tells_limit) {
      lock.unlock();
      CpuRelax();
      lock.lock();
    } else if (!tells_limit && until != Deadline::At(0) && !until.passed()) {
      TB_RETURN_IF_ERROR(Sleep(lock, until));
    } else {
      if (fd_in_use_) Settle();
      return tells_limit || !will_wait ? Limit() : absl::OkStatus();
    }
  }
}

void StreamSet::CatchUp(std::optional<Frame>& frame) {
  Lock lock(mutex_);
  const auto found = std::ranges::find(members_, frame->stream_name(), [](const auto& member) {
    return std::string_view(member->control->name());
  });
  if (found == members_.end()) return;
  StreamNews news;
  for (uint64_t left = (*found)->data_path().stats().pending; left > 0; --left) {
    if (!Poll(**found, news).ok()) break;
    if (!news.frame && frame && (*found)->found_full) {
      frame.reset();  // It has the only room.
      if (!Poll(**found, news).ok()) break;
    }
    if (!news.frame) break;
    frame = std::exchange(news.frame, std::nullopt);
  }
  lock.unlock();
  if (news.kind == Kind::kError) Report(std::move(news.error));
}

absl::Status StreamSet::Limit() {
  if (full_ == nullptr) return absl::OkStatus();
  const Outlook outlook = full_->data_path().Look();
  if (outlook.has_frame && !outlook.can_receive) return limit_;
  full_ = nullptr;
  return absl::OkStatus();
}

absl::Status StreamSet::Poll(StreamNews& news) {
  if (!errors_.empty()) [[unlikely]] {
    news = {.kind = Kind::kError, .error = std::move(errors_.front())};
    errors_.pop_front();
    return absl::OkStatus();
  }
  if (active_.size() == members_.size() || ++polls_ % kPollsBetweenEpolls != 0) {
    if (absl::Status polled = PollActive(news); !polled.ok() || news.kind != Kind::kNone)
      return polled;
  }
  if (active_.size() == members_.size()) return absl::OkStatus();
  ForEachRung([this](Member& member) { Activate(member); });
  return PollActive(news);
}

absl::Status StreamSet::PollActive(StreamNews& news) {
  for (size_t left = active_.size(); left > 0; --left) {
    if (++turn_ >= active_.size()) turn_ = 0;
    Member& member = *active_[turn_];
    if (absl::Status polled = Poll(member, news); !polled.ok() || news.kind != Kind::kNone) {
      member.misses = 0;
      return polled;
    }
    if (members_.size() <= kAlwaysActive ||
        ++member.misses < (active_.size() > kAlwaysActive ? 2 : kMostMisses))
      continue;
    Arm(member);
    member.active = false;
    active_.erase(active_.begin() + static_cast<ptrdiff_t>(turn_--));
  }
  return absl::OkStatus();
}

absl::Status StreamSet::Poll(Member& member, StreamNews& news) {
  SubscriberDataPath& data_path = member.data_path();
  absl::StatusOr<Frame> frame = data_path.TryReceive(&member.presence);
  if (!*frame) [[unlikely]] {
    const Outlook outlook = data_path.Look();
    if (member.Changed(outlook)) {
      news.name = member.control->name();
      news.kind = member.publisher != 0 ? Kind::kDeparted : Kind::kArrived;
      // Frames whose publisher has gone already come between an arrival and a departure too.
      member.publisher = member.publisher != 0    ? 0
                         : outlook.publisher != 0 ? outlook.publisher
                                                  : UINT64_MAX;
    } else if (outlook.can_receive) {
      frame = data_path.ReceiveSlow(ReceiveWait(absl::ZeroDuration(), /*patient=*/false));
    }
    member.presence = member.publisher != 0 ? outlook.presence : stream::Presence(UINT32_MAX);
    // A listing drops it, if its publisher has gone.
    if (const int spent = member.Spent(outlook); spent > std::exchange(member.spent_told, spent))
      ListAgain();
  }
  if (frame.ok() && *frame) [[likely]] {
    member.found_full = false;
    news.kind = Kind::kFrame;
    news.frame = *std::move(frame);
  } else if (!frame.ok()) {
    TB_RETURN_IF_ERROR(NoteFailure(member, frame.status(), news));
  }
  return absl::OkStatus();
}

absl::Status StreamSet::NoteFailure(Member& member, const absl::Status& why, StreamNews& news) {
  const Outlook outlook = member.data_path().Look();
  if (absl::IsDataLoss(why)) {
    news.kind = Kind::kError;
    news.error = why;
    return absl::OkStatus();
  }
  if (outlook.refused) return why;
  if (outlook.answer_by != Deadline::At(0)) {
    awaiting_ = &member;
  } else if (absl::IsResourceExhausted(why) &&
             !outlook.can_receive) {  // It must not block the others.
    full_ = &member;
    limit_ = why;
    if (!std::exchange(member.found_full, true)) limit_told_ = false;
  } else if (outlook.unmappable) {
    return why;
  }
  return absl::OkStatus();
}

void StreamSet::Activate(Member& member) {
  member.misses = 0;
  if (!std::exchange(member.active, true)) active_.push_back(&member);
}

void StreamSet::Arm(Member& member) {
  member.data_path().Arm([&member](const Outlook& outlook) { return member.HasNews(outlook); });
}

void StreamSet::ForEachRung(absl::FunctionRef<void(Member&)> visit) {
  std::array<epoll_event, 64> events;
  for (size_t left = members_.size() + 1;; left -= events.size()) {
    const int count = epoll_wait(epoll_->fd(), events.data(), events.size(), 0);
    for (int index = 0; index < count; ++index) {
      if (auto* const member = static_cast<Member*>(events[index].data.ptr)) {
        visit(*member);
      } else if (eventfd_t raised = 0; errors_.empty()) {
        eventfd_read(alarm_.get(), &raised);
      }
    }
    if (std::cmp_less(count, events.size()) || left <= events.size()) return;
  }
}

void StreamSet::Settle() {
  ForEachRung([this](Member& member) { Arm(member); });
  if (members_.size() <= kAlwaysActive) return;
  for (Member* member : active_) member->active = false;
  active_.clear();
}

absl::Status StreamSet::Sleep(Lock& lock, Deadline deadline) {
  if (InterruptionDue()) return CheckInterruption(lock);
  if (members_.size() == 1) {  // A futex wakes sooner than a socket does.
    const Member only = *members_.front();
    const uint32_t version = version_;
    lock.unlock();
    const bool slept =
        only.data_path().Sleep([&only](const Outlook& outlook) { return only.HasNews(outlook); },
                               [&] { return version_ != version; }, deadline);
    lock.lock();
    if (slept) return absl::OkStatus();
  }
  Settle();
  lock.unlock();
  pollfd readable{epoll_->fd(), POLLIN, 0};
  InterruptiblePoll({&readable, 1}, deadline);
  lock.lock();
  return absl::OkStatus();
}

void StreamSet::Interrupt() {
  ++version_;
  if (members_.size() == 1) members_.front()->data_path().Wake();
}

int StreamSet::fd() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(fd_in_use_, true)) Settle();
  return epoll_->fd();
}

std::vector<std::string> StreamSet::names() const {
  std::vector<std::string> names;
  const std::lock_guard lock(mutex_);
  for (const auto& member : members_) {
    if (member->data_path().Inspect().publisher != 0) names.push_back(member->control->name());
  }
  std::ranges::sort(names);
  return names;
}

SubscriberStats StreamSet::stats() const {
  const std::lock_guard lock(mutex_);
  SubscriberStats sum = earlier_;
  for (const auto& member : members_) Add(member->data_path().stats(), sum);
  return sum;
}

absl::Status StreamSet::Listed(Session& session, const Entries& entries) {
  const std::set<std::string> seated = Prune(entries);
  absl::Status outcome;
  std::set<uint64_t> refused;
  for (const v1::ListResponse::Entry& entry : entries) {
    const uint64_t id = entry.generation();
    const auto left = bookmarks_.find(id);
    const bool spent = left != bookmarks_.end() && !entry.published() &&
                       left->second.publishers == entry.publishers();
    if (seated.contains(entry.name()) || spent) continue;
    const absl::Status joined = Join(session, entry);
    if (joined.ok() || absl::IsNotFound(joined)) continue;
    if (session.lost()) return joined;
    if (!absl::IsFailedPrecondition(joined) && !absl::IsPermissionDenied(joined))
      outcome.Update(joined);
    if (!refused_.contains(id)) {
      Report(absl::UnavailableError(
          Annotate(joined, "stream " + Quote(entry.name()) + " is left out").message()));
    }
    refused.insert(id);
  }
  refused_ = std::move(refused);
  first_listing_ = false;
  return outcome;
}

std::set<std::string> StreamSet::Prune(const Entries& entries) {
  std::map<uint64_t, const v1::ListResponse::Entry*> by_id;
  for (const v1::ListResponse::Entry& entry : entries) by_id[entry.generation()] = &entry;

  // Nothing is allocated or unmapped under the lock.
  std::vector<std::shared_ptr<SubscriberControl>> seated;
  std::vector<std::pair<std::unique_ptr<Member>, Outlook>> dropped;
  seated.reserve(kMaxStreams);
  dropped.reserve(kMaxStreams);
  Lock lock(mutex_);
  for (std::unique_ptr<Member>& member : members_) {
    // An orphan's publisher may only be stopped, so the listing says nothing of it.
    const Outlook outlook = member->publisher == 0 ? member->data_path().Inspect() : Outlook();
    const int spent = member->Spent(outlook);
    const auto listed = by_id.find(outlook.stream_id);
    if (spent == 0 || (spent == 1 && (member->control->orphaned() ||
                                      (listed != by_id.end() && listed->second->published())))) {
      seated.push_back(member->control);
      continue;
    }
    if (members_.size() == 1) Interrupt();
    Add(member->data_path().stats(), earlier_);
    Forget(*member);
    dropped.emplace_back(std::move(member), outlook);
  }
  std::erase(members_, nullptr);
  lock.unlock();

  for (const auto& [member, outlook] : dropped) {
    if (const auto listed = by_id.find(outlook.stream_id); outlook.started && listed != by_id.end())
      bookmarks_[outlook.stream_id] = {outlook.next, listed->second->publishers()};
  }
  std::erase_if(bookmarks_, [&](const auto& each) { return !by_id.contains(each.first); });
  std::set<std::string> names;
  for (const auto& control : seated) names.insert(control->name());
  return names;
}

absl::Status StreamSet::Join(Session& session, const v1::ListResponse::Entry& entry) {
  if (const std::lock_guard lock(mutex_); members_.size() == kMaxStreams) {
    return absl::ResourceExhaustedError(
        Sprintf("one subscriber can follow %d streams", kMaxStreams));
  }
  SeatRequest request{.name = entry.name(), .options = options_, .watches_publisher = true};
  if (!first_listing_) request.options.history = UINT32_MAX;
  if (entry.since() > began()) request.first = 1;
  if (const auto found = bookmarks_.find(entry.generation()); found != bookmarks_.end())
    request.first = found->second.next;

  auto member = std::make_unique<Member>();
  TB_ASSIGN_OR_RETURN(member->control,
                      SubscriberControl::Attach(session, session.UsualTimes(), request));
  if (member->data_path().source()->stream_id != entry.generation())
    return absl::NotFoundError("it has been created again since the listing");

  const std::lock_guard lock(mutex_);
  if (detached_) return absl::OkStatus();
  TB_RETURN_IF_ERROR(member->data_path().ReportTo(epoll_, member.get()));
  Arm(*member);
  Interrupt();
  if (members_.size() < kAlwaysActive) Activate(*member);
  members_.push_back(std::move(member));
  return absl::OkStatus();
}

void StreamSet::Report(absl::Status error) {
  const std::lock_guard lock(mutex_);
  if (errors_.size() < kMaxStreams) errors_.push_back(std::move(error));
  eventfd_write(alarm_.get(), 1);
  Interrupt();
}

}  // namespace tensorbroker::internal
