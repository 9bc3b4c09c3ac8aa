#include "client/src/service/server_core.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "client/src/convert.h"
#include "client/src/memory/broker_storage.h"
#include "client/src/stream/batch.h"
#include "shm/format.h"
#include "shm/os/cpu.h"
#include "shm/text.h"

namespace tensorbroker::internal {

namespace {

// A caller that sends bad or late requests without end must not keep a Receive past its timeout.
constexpr int kMostSkippedRequests = 4 * service::kCallSlots;

using Events = std::array<epoll_event, 64>;

}  // namespace

absl::StatusOr<std::shared_ptr<ServerCore>> ServerCore::Create(Session& session,
                                                               std::string_view name,
                                                               const ServeOptions& options) {
  if (!options.memory.empty()) {  // So that a kind which the daemon lacks is refused now.
    TB_ASSIGN_OR_RETURN(const Layout byte, Layout::Create(LayoutOf({DType::kUint8, {1}})));
    TB_RETURN_IF_ERROR(
        AllocateInBroker(session, session.UsualTimes(), byte, options.memory).status());
  }
  TB_ASSIGN_OR_RETURN(Epoll epoll, Epoll::Create());
  TB_ASSIGN_OR_RETURN(UniqueFd alarm, OwnFd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd"));
  TB_RETURN_IF_ERROR(epoll.Add(alarm.get(), nullptr, EPOLLET));
  auto core = MakeUninheritable<ServerCore>(name, options, std::move(epoll), std::move(alarm));
  v1::ServeRequest request;
  request.set_name(std::string(name));
  *request.mutable_permissions() = ToWire(options.permissions);
  request.set_max_outstanding(options.max_outstanding);
  TB_RETURN_IF_ERROR(core->Join(session, request));
  return core;
}

ServerCore::ServerCore(std::string_view name, ServeOptions options, Epoll epoll, UniqueFd alarm)
    : options_(std::move(options)),
      timed_out_(
          absl::DeadlineExceededError(Sprintf("service %s has no new request", Quote(name)))),
      epoll_(std::move(epoll)),
      alarm_(std::move(alarm)) {}

ServerCore::~ServerCore() {
  if (membership_ != nullptr) membership_->Detach();
}

absl::Status ServerCore::Join(Session& session, const v1::ServeRequest& request) {
  TB_ASSIGN_OR_RETURN(const std::shared_ptr<Membership> joined,
                      Membership::Join(session, request, options_.memory));
  TB_RETURN_IF_ERROR(epoll_.Add(joined->bell(), nullptr, EPOLLET));
  Lock lock(mutex_);
  // The callers of an old one move their requests to new channels.
  const std::vector<std::shared_ptr<Peer>> old_peers = std::exchange(peers_, {});
  boards_.clear();
  const std::shared_ptr<Membership> old = std::exchange(membership_, joined);
  if (old != nullptr) old->Detach();
  joined->SetAsleep(asleep_);
  lock.unlock();
  joined->Start(shared_from_this());
  return absl::OkStatus();
}

absl::Status ServerCore::AddPeer(std::shared_ptr<Peer> peer, int bell) {
  const std::lock_guard lock(mutex_);
  peers_.reserve(peers_.size() + 1);
  boards_.reserve(peers_.size() + 1);
  TB_RETURN_IF_ERROR(epoll_.Add(bell, &peer->board(), EPOLLET | EPOLLEXCLUSIVE));
  if (peer->board().HasRequests()) Wake();
  boards_.push_back(&peer->board());
  peers_.push_back(std::move(peer));
  return absl::OkStatus();
}

void ServerCore::DropGonePeers() {
  const std::lock_guard lock(mutex_);
  if (std::erase_if(peers_, [](const auto& peer) { return peer->gone.load(); }) == 0) return;
  boards_.clear();
  for (const std::shared_ptr<Peer>& peer : peers_) boards_.push_back(&peer->board());
}

void ServerCore::Wake() const { eventfd_write(alarm_.get(), 1); }

absl::StatusOr<Request> ServerCore::Receive(absl::Duration timeout) {
  const Deadline deadline = Deadline::After(timeout);
  for (int skipped = 0; skipped < kMostSkippedRequests; skipped += deadline.passed() ? 1 : 0) {
    TB_ASSIGN_OR_RETURN(Offer offer, Next(deadline));
    if (offer.assignment->Begin())
      return Request(std::move(offer.assignment), std::move(offer.frame));
  }
  return timed_out_;
}

absl::StatusOr<std::vector<Request>> ServerCore::ReceiveBatch(size_t most, absl::Duration wait,
                                                              absl::Duration timeout) {
  const Deadline deadline = Deadline::After(timeout);
  const auto next = [this](absl::Duration within) { return Next(Deadline::After(within)); };
  for (int skipped = 0; skipped < kMostSkippedRequests; skipped += deadline.passed() ? 1 : 0) {
    std::vector<Offer> offers;
    absl::Status ended = GatherBatch(most, wait, deadline.remaining(), next, AppendTo(offers));
    // Until now, they could go to another worker if this one died.
    if (offers.empty() || absl::IsCancelled(ended)) return ended;
    std::vector<Request> requests;
    requests.reserve(offers.size());
    for (Offer& offer : offers) {
      if (offer.assignment->Begin())
        requests.push_back({std::move(offer.assignment), std::move(offer.frame)});
    }
    if (!requests.empty()) return requests;
  }
  return timed_out_;
}

absl::StatusOr<ServerCore::Offer> ServerCore::Next(Deadline deadline) {
  for (int skipped = 0; skipped < kMostSkippedRequests; skipped += deadline.passed() ? 1 : 0) {
    TB_ASSIGN_OR_RETURN(std::shared_ptr<Assignment> assignment, Take(deadline));
    if (std::optional<Frame> frame = assignment->Read())
      return Offer{std::move(assignment), *std::move(frame)};
    TB_RETURN_IF_ERROR(CheckInterruption());
  }
  return timed_out_;
}

absl::StatusOr<std::shared_ptr<Assignment>> ServerCore::Take(Deadline deadline) {
  Lock lock(mutex_);
  std::shared_ptr<Assignment> taken;
  const ScopeExit leave([&] {
    if (taken == nullptr && fd_in_use_) return;
    if (!has_sleeper_) SetAsleep(false);
    if (fd_in_use_ && !std::exchange(fd_raised_, true)) Wake();  // More may be waiting.
  });
  if (spin_.Begin(deadline)) {
    TB_ASSIGN_OR_RETURN(taken, Poll(lock, std::min(deadline, spin_.End())));
    if (taken != nullptr) spin_.Found();
  }
  while (taken == nullptr) {
    // Before the look, so that any request which that misses rings.
    const bool late = deadline.passed();
    if (!late) SetAsleep(true);
    taken = TryTake();
    if (taken == nullptr && late && fd_in_use_) taken = Settle();
    if (taken != nullptr) break;
    if (late) return timed_out_;
    if (InterruptionDue()) {
      TB_RETURN_IF_ERROR(CheckInterruption(lock));
    } else {
      Sleep(lock, deadline);
    }
  }
  return std::shared_ptr(taken);
}

std::shared_ptr<Assignment> ServerCore::TryTake() {
  const size_t count = boards_.size();
  for (size_t left = count, index = turn_; left > 0; --left, ++index) {
    if (index >= count) index = 0;
    if (!boards_[index]->HasRequests()) [[likely]]
      continue;
    Peer& peer = *peers_[index];
    if (Peer::Rest rest = peer.rest; rest != Peer::Rest::kNone) {
      // This worker may have been the one that was woken.
      if (rest == Peer::Rest::kBegun &&
          peer.rest.compare_exchange_strong(rest, Peer::Rest::kOthersTold))
        membership_->WakeOthers();
      continue;
    }
    peer.last_call.PrefetchAsWorker(peer.board());
    std::optional<uint32_t> slot = peer.board().Take(membership_->worker());
    if (!slot) continue;
    peer.last_call.NoteSlot(*slot);
    turn_ = index + 1;
    const ScopeExit give_back([&] {  // If there is no memory for it.
      if (slot) peer.board().Announce(*slot, service::CallSlot::kReleased);
    });
    auto* const assignment = new Assignment(peers_[index], *slot);
    slot.reset();
    return OwnUninheritable(assignment);
  }
  return nullptr;
}

absl::StatusOr<std::shared_ptr<Assignment>> ServerCore::Poll(Lock& lock, Deadline until) {
  constexpr int kLooksBetweenClocks = 64;
  for (int polls = 1;; ++polls) {
    if (std::shared_ptr<Assignment> taken = TryTake()) return taken;
    if (polls % kLooksBetweenClocks == 0) {
      if (until.passed()) return nullptr;
      TB_RETURN_IF_ERROR(CheckInterruption(lock));
    }
    lock.unlock();
    CpuRelax();
    lock.lock();
  }
}

void ServerCore::Sleep(Lock& lock, Deadline deadline) {
  if (has_sleeper_) return sleeper_woke_.Wait(lock, deadline);
  has_sleeper_ = true;
  lock.unlock();
  Events events;
  const size_t count =
      InterruptibleEpollWait(epoll_.fd(), alarm_.get(), absl::MakeSpan(events), deadline);
  lock.lock();
  has_sleeper_ = fd_raised_ = false;
  sleeper_woke_.Notify();
  // The first event woke this worker and no other, so that caller must come first.
  if (const void* const rang = count != 0 ? events[0].data.ptr : nullptr)
    turn_ = std::ranges::find(boards_, rang) - boards_.begin();
}

void ServerCore::SetAsleep(bool asleep) {
  if (std::exchange(asleep_, asleep) != asleep) membership_->SetAsleep(asleep);
}

std::shared_ptr<Assignment> ServerCore::Settle() {
  SetAsleep(true);
  Events events;
  for (size_t left = service::kMaxCallers / events.size() + 1; left > 0; --left) {
    if (std::cmp_less(epoll_wait(epoll_.fd(), events.data(), events.size(), 0), events.size()))
      break;
  }
  fd_raised_ = false;
  return TryTake();
}

int ServerCore::fd() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(fd_in_use_, true)) {
    SetAsleep(true);
    if (std::ranges::any_of(boards_, &service::CallBoard::HasRequests)) Wake();
  }
  return epoll_.fd();
}

}  // namespace tensorbroker::internal
