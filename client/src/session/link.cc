#include "client/src/session/link.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>
#include <utility>

#include "proto/wire.h"
#include "shm/format.h"
#include "shm/os/interruption.h"
#include "shm/os/unix_socket.h"
#include "shm/out_of_memory.h"
#include "shm/runtime_dir.h"
#include "shm/scope_exit.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::internal {
namespace {

absl::StatusOr<Packet> AwaitPacket(int socket, Deadline deadline) {
  for (pollfd readable{socket, POLLIN, 0};;) {
    TB_RETURN_IF_ERROR(CheckInterruption());
    if (!InterruptiblePoll({&readable, 1}, deadline) && deadline.passed())
      return absl::UnavailableError("it does not answer");
    TB_ASSIGN_OR_RETURN(std::optional<Packet> packet, ReceivePacket(socket));
    if (packet) return *std::move(packet);
  }
}

absl::StatusOr<Link::Greeted> SayHello(const std::string& runtime_dir, const std::string& name,
                                       Deadline deadline) {
  TB_ASSIGN_OR_RETURN(auto socket, Socket::Connect(runtime_dir + kFdSocket, SOCK_SEQPACKET));
  // Where a sandbox has no pidfds, the daemon sees this process die by the hang-up alone. That is
  // late only if a child that was made without fork's handlers has kept the socket.
  const UniqueFd pidfd(static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0)));
  if (!pidfd.valid() && errno == EMFILE) return OutOfDescriptors("pidfd_open");
  std::vector<int> attached;
  if (pidfd.valid()) attached.push_back(pidfd.get());
  v1::ClientPacket hello;
  *hello.mutable_hello()->mutable_versions() = wire::OwnVersions();
  hello.mutable_hello()->set_name(name);
  // A daemon that refuses us may have hung up already, and its reason is still there to read.
  absl::Status sent = SendPacket(socket->fd(), hello.SerializeAsString(), attached);
  if (!sent.ok() && !absl::IsUnavailable(sent)) return sent;
  TB_ASSIGN_OR_RETURN(const Packet packet, AwaitPacket(socket->fd(), deadline));
  v1::DaemonPacket answer;
  const bool parsed = answer.ParseFromString(packet.bytes);
  if (answer.resumed()) return absl::UnavailableError("it was restarted during the hello");
  if (!parsed || !answer.has_welcome()) {
    return absl::FailedPreconditionError("what answers on fd.sock is not tensorbrokerd");
  }
  TB_RETURN_IF_ERROR(wire::FromOutcome(answer.welcome().outcome()));
  TB_RETURN_IF_ERROR(wire::CheckVersions(wire::OwnVersions(), answer.welcome().versions()));
  return Link::Greeted{std::move(socket), answer.welcome().token()};
}

absl::StatusOr<std::vector<UniqueFd>> FetchedFds(const v1::Fetched& fetched, Packet packet) {
  TB_RETURN_IF_ERROR(wire::FromOutcome(fetched.outcome()));
  if (packet.lost_fds) return OutOfDescriptors("receiving buffers");
  return std::move(packet.fds);
}

}  // namespace

absl::Status DaemonLostError() {
  return absl::UnavailableError(
      "tensorbrokerd was stopped or restarted, and has forgotten this handle; mapped memory stays "
      "valid, and the Client can create or open it again");
}

absl::StatusOr<Link::Greeted> Link::Connect(const std::string& runtime_dir, const std::string& name,
                                            Deadline appear, Deadline answer) {
  for (absl::Duration pause = absl::Milliseconds(1);;
       pause = std::min(pause * 2, absl::Milliseconds(50))) {
    // Even a caller that will not wait for a daemon gives one that is there the time to answer.
    absl::StatusOr<Greeted> greeted =
        SayHello(runtime_dir, name, std::max(answer, Deadline::After(absl::Milliseconds(100))));
    if (!absl::IsUnavailable(greeted.status())) return greeted;
    if (appear.passed()) {
      return absl::UnavailableError(
          Sprintf("no tensorbrokerd is serving %s (%s); start it, or name its directory in "
                  "TENSORBROKER_DIR",
                  Quote(runtime_dir), greeted.status().message()));
    }
    TB_RETURN_IF_ERROR(InterruptibleSleep(std::min(Deadline::After(pause), appear)));
  }
}

void Link::Listen() {
  for (pollfd readable{socket_->fd(), POLLIN, 0}; !lost_;) {
    poll(&readable, 1, -1);
    const std::lock_guard lock(mutex_);
    try {
      lost_ = !ReadPacket();
    } catch (const std::bad_alloc&) {  // The packet is gone, and it may have been the answer.
      lost_ = (readable.revents & POLLHUP) != 0;
      if (!request_.empty()) answer_ = kOutOfMemory;
      changed_.Notify();
    }
  }
  changed_.Notify();
}

bool Link::ReadPacket() {
  absl::StatusOr<std::optional<Packet>> received = ReceivePacket(socket_->fd());
  v1::DaemonPacket message;
  if (!received.ok() || !received->has_value() || !message.ParseFromString((*received)->bytes)) {
    return !absl::IsUnavailable(received.status());
  }
  Packet& packet = **received;
  if (message.kind_case() == v1::DaemonPacket::kSeatsChanged)
    hold_changed_(message.seats_changed());
  if (message.resumed()) hold_changed_(0);
  if (const v1::Delivered& delivered = message.delivered(); expected_.contains(delivered.hold())) {
    expected_[delivered.hold()] = {{delivered.objects().begin(), delivered.objects().end()},
                                   std::move(packet.fds)};
  }
  if (request_.empty()) return true;
  if (message.resumed()) SendPacket(socket_->fd(), request_, request_fds_).IgnoreError();
  if (message.has_fetched() && message.fetched().serial() == serial_) {
    answer_ = FetchedFds(message.fetched(), std::move(packet));
    changed_.Notify();
  }
  return true;
}

void Link::Expect(uint64_t hold) {
  const std::lock_guard lock(mutex_);
  expected_[hold] = {};
}

void Link::Forget(uint64_t hold) {
  const std::lock_guard lock(mutex_);
  expected_.erase(hold);
}

Link::Delivery Link::TakeDelivery(uint64_t hold) {
  const std::lock_guard lock(mutex_);
  if (!expected_.contains(hold)) return {};
  // If it was sent, that was before the call's answer, and the listener has yet to run.
  if (expected_.at(hold).objects.empty()) ReadPacket();
  return std::move(expected_.extract(hold).mapped());
}

absl::StatusOr<std::vector<UniqueFd>> Link::Fetch(uint64_t hold, absl::Span<const uint64_t> objects,
                                                  Deadline deadline) {
  if (Delivery delivery = TakeDelivery(hold);
      delivery.objects == objects && delivery.fds.size() == objects.size()) {
    return std::move(delivery.fds);
  }
  const auto compose = [&](uint64_t serial) {
    v1::ClientPacket packet;
    packet.mutable_fetch()->set_serial(serial);
    packet.mutable_fetch()->set_hold(hold);
    packet.mutable_fetch()->mutable_objects()->Add(objects.begin(), objects.end());
    return packet.SerializeAsString();
  };
  TB_ASSIGN_OR_RETURN(std::vector<UniqueFd> fds, Exchange(compose, {}, deadline));
  if (fds.size() == objects.size()) return fds;
  return absl::InternalError("tensorbrokerd sent the wrong number of descriptors");
}

absl::Status Link::Offer(uint64_t id, absl::Span<const int> fds, Deadline deadline) {
  for (const int fd : fds) {
    if (fcntl(fd, F_GETFD) < 0) {
      return absl::InvalidArgumentError(Sprintf("descriptor %d is not open", fd));
    }
  }
  for (size_t first = 0; first < fds.size(); first += kMaxPacketFds) {
    const auto compose = [&](uint64_t serial) {
      v1::ClientPacket packet;
      packet.mutable_offer()->set_serial(serial);
      packet.mutable_offer()->set_id(id);
      packet.mutable_offer()->set_first(first);
      return packet.SerializeAsString();
    };
    TB_RETURN_IF_ERROR(Exchange(compose, fds.subspan(first, kMaxPacketFds), deadline).status());
  }
  return absl::OkStatus();
}

void Link::Withdraw() {
  CatchOutOfMemory([this] {
    v1::ClientPacket packet;
    packet.mutable_offer();
    return SendPacket(socket_->fd(), packet.SerializeAsString());
  }).IgnoreError();  // The next offer withdraws it too.
}

absl::StatusOr<std::vector<UniqueFd>> Link::Exchange(
    absl::FunctionRef<std::string(uint64_t)> compose, absl::Span<const int> fds,
    Deadline deadline) {
  std::unique_lock lock(mutex_);
  const auto await = [&](auto done) -> absl::Status {
    TB_RETURN_IF_ERROR(changed_.WaitUntil(lock, deadline, done));
    return done() ? absl::OkStatus()
                  : absl::DeadlineExceededError("tensorbrokerd did not answer in time");
  };
  TB_RETURN_IF_ERROR(await([this] { return request_.empty(); }));
  request_ = compose(++serial_);
  request_fds_ = fds;
  const ScopeExit make_way([this] {
    request_.clear();
    answer_.reset();  // It may have come as the wait was interrupted.
    changed_.Notify();
  });
  // After a hang-up, wait for the listener to see it too.
  const absl::Status sent = SendPacket(socket_->fd(), request_, fds);
  if (!sent.ok() && !absl::IsUnavailable(sent)) answer_ = sent;
  TB_RETURN_IF_ERROR(await([this] { return answer_ || lost_; }));
  if (!answer_) return DaemonLostError();
  return *std::move(answer_);
}

}  // namespace tensorbroker::internal
