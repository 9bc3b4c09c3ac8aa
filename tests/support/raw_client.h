// A client that speaks the protocol by hand, so that tests can speak it wrongly.

#ifndef TENSORBROKER_TESTS_SUPPORT_RAW_CLIENT_H_
#define TENSORBROKER_TESTS_SUPPORT_RAW_CLIENT_H_

#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <memory>
#include <string>
#include <vector>

#include "proto/layout_codec.h"
#include "proto/wire.h"
#include "shm/os/unix_socket.h"
#include "shm/runtime_dir.h"
#include "tensorbroker/v1/broker.grpc.pb.h"
#include "tests/support/admin_client.h"
#include "tests/support/stamp.h"

namespace tensorbroker::test {

using BrokerStub = v1::Broker::Stub;

inline v1::Layout BytesMessage(int64_t count) {
  return ToProto(Must(Layout::Create(LayoutOf(Bytes(count)))));
}

inline v1::CreateStreamRequest StreamRequest(uint64_t hold, const std::string& name,
                                             int64_t frame_bytes, stream::Geometry geometry) {
  v1::CreateStreamRequest request;
  request.set_hold(hold);
  request.set_name(name);
  *request.mutable_layout() = BytesMessage(frame_bytes);
  request.mutable_geometry()->set_depth(geometry.depth());
  request.mutable_geometry()->set_loans(geometry.loans());
  request.mutable_geometry()->set_slots(geometry.slots());
  return request;
}

inline v1::SubscribeRequest SeatRequest(uint64_t hold, const std::string& name, uint32_t max_held,
                                        v1::Delivery delivery = v1::DELIVERY_QUEUE) {
  v1::SubscribeRequest request;
  request.set_hold(hold);
  request.set_name(name);
  request.set_room(max_held);
  request.set_delivery(delivery);
  return request;
}

// Waits for the daemon's next packet on fd.sock.
inline std::pair<v1::DaemonPacket, std::vector<UniqueFd>> ReadPacket(int socket) {
  pollfd readable{socket, POLLIN, 0};
  TEMP_FAILURE_RETRY(poll(&readable, 1, 60000));
  Packet packet = Must(ReceivePacket(socket)).value();
  v1::DaemonPacket message;
  message.ParseFromString(packet.bytes);
  return {message, std::move(packet.fds)};
}

class RawClient {
 public:
  explicit RawClient(const v1::Versions& versions = wire::OwnVersions())
      : socket_(Must(ConnectUnix(RuntimeDir("") + kFdSocket, SOCK_SEQPACKET))) {
    Redial();
    v1::ClientPacket hello;
    *hello.mutable_hello()->mutable_versions() = versions;
    const UniqueFd pidfd(static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0)));
    Must(SendPacket(socket(), hello.SerializeAsString(), {pidfd.get()}));
    welcome_ = ReadPacket(socket()).first.welcome();
  }

  // Makes a new gRPC connection, as a client must after the daemon has restarted.
  void Redial() { stub_ = v1::Broker::NewStub(ChannelTo(RuntimeDir("") + kBrokerSocket)); }

  int socket() const { return socket_.get(); }
  const v1::Welcome& welcome() const { return welcome_; }

  template <typename Method, typename Request>
  auto Call(Method method, const Request& request) const {
    return CallStub(*stub_, method, request, welcome_.token());
  }

  absl::StatusOr<v1::Grant> Allocate(uint64_t hold, const v1::Layout& layout) const {
    v1::AllocateRequest request;
    request.set_hold(hold);
    *request.mutable_layout() = layout;
    return Call(&BrokerStub::Allocate, request);
  }

  v1::Attachment CreateStream(uint64_t hold, const std::string& name, int64_t frame_bytes,
                              stream::Geometry geometry) const {
    return Must(Call(&BrokerStub::CreateStream, StreamRequest(hold, name, frame_bytes, geometry)));
  }

  v1::Seat Subscribe(uint64_t hold, const std::string& name, uint32_t max_held,
                     v1::Delivery delivery = v1::DELIVERY_QUEUE) const {
    return Must(Call(&BrokerStub::Subscribe, SeatRequest(hold, name, max_held, delivery)))
        .table()
        .seats(0);
  }

  void Release(uint64_t hold) const {
    v1::ReleaseRequest request;
    request.add_holds(hold);
    Must(Call(&BrokerStub::Release, request));
  }

  absl::Status AskFor(uint64_t hold, uint64_t object) const {
    v1::ClientPacket packet;
    packet.mutable_fetch()->set_hold(hold);
    packet.mutable_fetch()->add_objects(object);
    return SendPacket(socket(), packet.SerializeAsString());
  }

  absl::StatusOr<UniqueFd> Fetch(uint64_t hold, uint64_t object) const {
    Must(AskFor(hold, object));
    while (true) {
      auto [packet, fds] = ReadPacket(socket());
      if (!packet.has_fetched()) continue;
      if (fds.empty()) return wire::FromOutcome(packet.fetched().outcome());
      return std::move(fds[0]);
    }
  }

 private:
  UniqueFd socket_;
  std::unique_ptr<BrokerStub> stub_;
  v1::Welcome welcome_;
};

}  // namespace tensorbroker::test

#endif  // TENSORBROKER_TESTS_SUPPORT_RAW_CLIENT_H_
