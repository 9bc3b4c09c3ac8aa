#include "daemon/services/link.h"

#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <cerrno>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "daemon/io/log.h"
#include "daemon/io/secret.h"
#include "proto/wire.h"
#include "shm/status_macros.h"

namespace tensorbroker::daemon {
namespace {

// So that a flood gets no more than its turn.
constexpr int kPacketsAtOnce = 8;
// Batches of one user's descriptors that may wait to be closed.
constexpr size_t kMostUnclosed = 256;
constexpr size_t kMostStaleNotices = 2048;
constexpr size_t kMaxWatches = 256;

bool IsPidfd(int fd) {
  return syscall(SYS_pidfd_send_signal, fd, 0, nullptr, 0) == 0 || errno != EBADF;
}

void SendWelcome(int socket, const absl::Status& outcome, const std::string& token) {
  v1::DaemonPacket packet;
  v1::Welcome& welcome = *packet.mutable_welcome();
  *welcome.mutable_outcome() = wire::ToOutcome(outcome);
  *welcome.mutable_versions() = wire::OwnVersions();
  welcome.set_token(token);
  SendPacket(socket, packet.SerializeAsString()).IgnoreError();  // A hang-up shows by itself.
}

absl::StatusOr<std::vector<UniqueFd>> ExportAll(const Ledger& ledger,
                                                const ObjectManager& object_manager, HoldKey hold,
                                                absl::Span<const ObjectId> objects) {
  if (objects.size() > kMaxPacketFds) {
    return absl::InvalidArgumentError(
        absl::StrFormat("a fetch may name %d objects", kMaxPacketFds));
  }
  std::vector<UniqueFd> fds;
  for (const ObjectId object : objects) {
    TB_ASSIGN_OR_RETURN(const v1::Access access, ledger.Authorize(hold, object));
    TB_ASSIGN_OR_RETURN(fds.emplace_back(),
                        object_manager.Export(object, access == v1::ACCESS_READ_WRITE));
  }
  return fds;
}

absl::Status SendWithFds(int socket, const v1::DaemonPacket& packet,
                         absl::Span<const UniqueFd> fds) {
  std::vector<int> raw;
  for (const UniqueFd& fd : fds) raw.push_back(fd.get());
  return SendPacket(socket, packet.SerializeAsString(), raw);
}

absl::Status SendFetched(int socket, uint64_t serial,
                         const absl::StatusOr<std::vector<UniqueFd>>& fds) {
  v1::DaemonPacket packet;
  packet.mutable_fetched()->set_serial(serial);
  *packet.mutable_fetched()->mutable_outcome() = wire::ToOutcome(fds.status());
  return SendWithFds(socket, packet, fds.ok() ? *fds : absl::Span<const UniqueFd>());
}

}  // namespace

void Refuse(int socket, const absl::Status& why) {
  Log(Priority::kWarning, absl::StrFormat("refused a client: %s", why.message()));
  SendWelcome(socket, why, "");
  shutdown(socket, SHUT_RDWR);
}

Link::Link(LinkContext context, Parts parts) : context_(context), parts_(std::move(parts)) {}

Link::Link(LinkContext context, Parts parts, v1::Process process)
    : context_(context), parts_(std::move(parts)), stranger_(std::move(process)) {}

absl::Status Link::Watch(std::function<void()> died) {
  died_ = std::move(died);
  events_ = WantedEvents();
  TB_ASSIGN_OR_RETURN(socket_events_,
                      context_.loop.Add(parts_.socket.get(), events_,
                                        [this](uint32_t events) { OnSocket(events); }));
  return parts_.pidfd.valid() ? WatchPidfd() : absl::OkStatus();
}

absl::Status Link::WatchPidfd() {
  // A forked child can keep the socket open after the client has died.
  TB_ASSIGN_OR_RETURN(pidfd_events_, context_.loop.Add(parts_.pidfd.get(), EPOLLIN,
                                                       [died = died_](uint32_t) { died(); }));
  return absl::OkStatus();
}

Link::Parts Link::Close(const Transaction& /*transaction*/) {
  alive_.reset();
  context_.core.object_manager().offers().Withdraw(parts_.client);
  socket_events_ = {};
  pidfd_events_ = {};
  shutdown(parts_.socket.get(), SHUT_RDWR);  // The store has a copy, so closing would not do.
  return std::move(parts_);
}

uint32_t Link::WantedEvents() const {
  // A hang-up is always reported. The socket is always writable, and has an edge for each read.
  if (broken_) return EPOLLET;
  return EPOLLET | EPOLLIN | (HasBacklog() ? uint32_t{EPOLLOUT} : 0);
}

void Link::OnSocket(uint32_t events) {
  if ((events & EPOLLHUP) != 0) return std::function(died_)();
  int count = 0;
  for (; count < kPacketsAtOnce && !broken_; ++count) {
    absl::StatusOr<std::optional<Packet>> packet = ReceivePacket(parts_.socket.get());
    if (!packet.ok()) Break(packet.status());
    if (!packet.ok() || !packet->has_value()) break;
    Handle(**std::move(packet));
  }
  Transaction transaction(context_.core);
  if (count == kPacketsAtOnce) events_ = 0;  // Asking again brings another edge for the rest.
  Flush(transaction.ledger());
}

void Link::Handle(Packet packet) {
  v1::ClientPacket message;
  const bool parsed = message.ParseFromString(packet.bytes);
  if (stranger_) {
    const absl::Status greeted = parsed && message.has_hello()
                                     ? Greet(message.hello(), packet)
                                     : absl::InvalidArgumentError("the first packet is no hello");
    if (!greeted.ok()) {
      Refuse(parts_.socket.get(), greeted);
      Break(absl::UnavailableError("refused"));
    }
  } else if (parsed && message.has_offer()) {
    TakeOffer(message.offer(), packet);
  } else if (!parsed || !packet.fds.empty()) {
    Break(absl::InvalidArgumentError("it sent garbage or stray descriptors"));
  } else if (message.has_fetch()) {
    Transaction transaction(context_.core);
    fetch_ = std::move(*message.mutable_fetch());
    refusal_ = absl::OkStatus();
    Flush(transaction.ledger());
  }
  if (packet.fds.empty()) return;
  if (context_.workers.Discard(parts_.uid, std::move(packet.fds)) > kMostUnclosed) {
    Break(absl::ResourceExhaustedError("the descriptors that its user sent do not close"));
  }
}

absl::Status Link::Greet(const v1::Hello& hello, Packet& packet) {
  TB_RETURN_IF_ERROR(wire::CheckVersions(hello.versions(), wire::OwnVersions()));
  TB_RETURN_IF_ERROR(wire::CheckClientName(hello.name()));
  if (!hello.name().empty()) stranger_->set_name(hello.name());
  if (packet.lost_fds && packet.fds.empty()) return OutOfDescriptors("receiving a client's pidfd");
  if (packet.fds.size() > 1 || (!packet.fds.empty() && !IsPidfd(packet.fds[0].get()))) {
    return absl::InvalidArgumentError("a hello may carry the client's pidfd, and nothing else");
  }
  TB_ASSIGN_OR_RETURN(const std::string token, NewSecret());
  if (!packet.fds.empty()) {
    TB_ASSIGN_OR_RETURN(parts_.pidfd, context_.store.Put({StoreKey::kPidfd, parts_.client},
                                                         std::move(packet.fds[0])));
    packet.fds.clear();
    TB_RETURN_IF_ERROR(WatchPidfd());
  }
  // systemd may be busy, and the loop must not wait for it.
  context_.workers.Post(parts_.client, [this, context = context_, token,
                                        versions = hello.versions(), alive = std::weak_ptr(alive_),
                                        process = *std::exchange(stranger_, std::nullopt)] {
    const absl::Status stored = context.store.Barrier();
    {
      Transaction transaction(context.core);
      if (alive.expired()) return;
      if (!stored.ok()) return Refuse(parts_.socket.get(), stored);
      transaction.ledger().Connect(parts_.client, token, process, versions);
    }
    Transaction transaction(context.core);  // The last one has saved the client.
    if (!alive.expired()) SendWelcome(parts_.socket.get(), absl::OkStatus(), token);
  });
  return absl::OkStatus();
}

void Link::TakeOffer(const v1::Offer& offer, Packet& packet) {
  Offers& offers = context_.core.object_manager().offers();
  absl::Status outcome = packet.lost_fds ? OutOfDescriptors("receiving buffers to import")
                                         : offers.Add(parts_.client, parts_.uid, offer, packet.fds);
  if (offer.serial() == 0) return;
  Transaction transaction(context_.core);
  fetch_.emplace().set_serial(offer.serial());
  refusal_ = std::move(outcome);
  Flush(transaction.ledger());
}

// A broken client may still have memory mapped, so it keeps its holds until it dies.
void Link::Break(const absl::Status& why) {
  if (!absl::IsUnavailable(why)) {
    Log(Priority::kWarning, absl::StrFormat("no longer answering client %d of uid %d: %s",
                                            parts_.client, parts_.uid, why.message()));
  }
  Transaction transaction(context_.core);
  broken_ = true;
}

void Link::HoldChanged(const Ledger& ledger, uint64_t hold) {
  // Those of streams that it has since let go would pile up for a client that never reads. A few
  // may be seats that a takeover has shut out, which it must hear of.
  if (changed_holds_.size() > kMostStaleNotices) {
    std::erase_if(changed_holds_, [&](uint64_t old) {
      return !ledger.tables().holds.contains({parts_.client, old}) && !watches_.contains(old);
    });
  }
  changed_holds_.insert(hold);
  Flush(ledger);
}

absl::Status Link::WatchStreams(uint64_t hold, const std::string& prefix) {
  if (!prefix.empty()) TB_RETURN_IF_ERROR(wire::CheckName(prefix));
  if (watches_.size() == kMaxWatches && !watches_.contains(hold)) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "this client follows %d prefixes and services, which is the limit", kMaxWatches));
  }
  watches_[hold] = prefix;
  return absl::OkStatus();
}

void Link::StopWatching(absl::Span<const uint64_t> holds) {
  for (const uint64_t hold : holds) watches_.erase(hold);
}

void Link::ListingChanged(const Ledger& ledger, const std::string& stream) {
  for (const auto& [hold, prefix] : watches_) {
    if (stream.starts_with(prefix)) HoldChanged(ledger, hold);
  }
}

void Link::Deliver(const Ledger& ledger, uint64_t hold, absl::Span<const ObjectId> objects) {
  // What is waiting goes first, or a client that keeps calling would never hear of it.
  if (broken_ || HasBacklog() || HasUnreadPackets(parts_.socket.get())) return;
  const auto fds =
      ExportAll(ledger, context_.core.object_manager(), {parts_.client, hold}, objects);
  if (!fds.ok()) return;  // Its Fetch will be told why.
  v1::DaemonPacket packet;
  packet.mutable_delivered()->set_hold(hold);
  packet.mutable_delivered()->mutable_objects()->Add(objects.begin(), objects.end());
  SendWithFds(parts_.socket.get(), packet, *fds).IgnoreError();
}

void Link::Resumed(const Ledger& ledger) {
  resumed_ = true;
  Flush(ledger);
}

void Link::Flush(const Ledger& ledger) {
  if ((WantedEvents() & EPOLLOUT) != 0 && !HasUnreadPackets(parts_.socket.get())) SendNext(ledger);
  const uint32_t wanted = WantedEvents();
  if (std::exchange(events_, wanted) != wanted) context_.loop.Modify(parts_.socket.get(), wanted);
}

void Link::SendNext(const Ledger& ledger) {
  const int socket = parts_.socket.get();
  v1::DaemonPacket event;
  if (std::exchange(resumed_, false)) {
    event.set_resumed(true);
  } else if (!changed_holds_.empty() && !(fetch_ && sent_event_last_)) {
    event.set_seats_changed(changed_holds_.extract(changed_holds_.begin()).value());
  }
  sent_event_last_ = event.kind_case() != v1::DaemonPacket::KIND_NOT_SET;
  if (sent_event_last_) return SendPacket(socket, event.SerializeAsString()).IgnoreError();

  const v1::Fetch fetch = *std::exchange(fetch_, std::nullopt);
  const absl::Status sent =
      !refusal_.ok() ? refusal_
                     : SendFetched(socket, fetch.serial(),
                                   ExportAll(ledger, context_.core.object_manager(),
                                             {parts_.client, fetch.hold()}, fetch.objects()));
  if (!sent.ok()) SendFetched(socket, fetch.serial(), sent).IgnoreError();
}

}  // namespace tensorbroker::daemon
