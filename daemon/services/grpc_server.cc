#include "daemon/services/grpc_server.h"

#include <sys/stat.h>

#include <climits>
#include <utility>

#include "absl/strings/str_format.h"
#include "daemon/io/log.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/server_posix.h"
#include "proto/layout_codec.h"
#include "proto/wire.h"

namespace tensorbroker::daemon {
namespace {

constexpr size_t kMaxBufferedBytes = 256 << 20;
constexpr int kMaxThreads = 32;
// For tools such as grpcurl, and for clients that are reconnecting.
constexpr uint64_t kSpareConnections = 16;

ino_t SocketInode(int fd) {
  struct stat file{};
  return fstat(fd, &file) == 0 && S_ISSOCK(file.st_mode) ? file.st_ino : 0;
}

}  // namespace

GrpcServer::GrpcServer(const Limits& limits) : limits_(limits) {
  // It applies to the builders that are made afterwards.
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
}

GrpcServer::~GrpcServer() {
  if (queue_ == nullptr) return;
  // Some versions of gRPC leave tags of their own in a queue, and abort if it is not empty.
  queue_->Shutdown();
  void* tag = nullptr;
  for (bool ok = false; queue_->Next(&tag, &ok);) {
  }
}

absl::Status GrpcServer::Start(grpc::ServerBuilder& builder, EventLoop& loop, UniqueFd listener) {
  builder.RegisterService(&health_);
  queue_ = builder.AddCompletionQueue();
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  builder.SetResourceQuota(
      grpc::ResourceQuota().Resize(kMaxBufferedBytes).SetMaxThreads(kMaxThreads));
  // Twice the calls that may wait, so that a client's Release always gets through.
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS,
                             static_cast<int>(2 * wire::kMaxPendingCalls));
  // A client that is stopped in a debugger answers no ping, and must keep its connection.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, INT_MAX);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  server_ = builder.BuildAndStart();
  if (server_ == nullptr) return absl::InternalError("gRPC did not start");
  return acceptor_.Start(loop, std::move(listener), [this](UniqueFd socket, const ucred& peer) {
    Adopt(std::move(socket), peer);
  });
}

void GrpcServer::Adopt(UniqueFd socket, const ucred& peer) {
  std::vector<Connection>& open = connections_[peer.uid];
  const uint64_t limit = limits_.Of(peer.uid).clients + kSpareConnections;
  if (open.size() >= limit) {
    std::erase_if(open, [](const Connection& old) { return SocketInode(old.fd) != old.inode; });
  }
  if (open.size() >= limit) {
    return Log(Priority::kWarning,
               absl::StrFormat("refused uid %d a gRPC connection: it has its limit of %d", peer.uid,
                               limit));
  }
  open.push_back({socket.get(), SocketInode(socket.get())});
  grpc::AddInsecureChannelFromFd(server_.get(), socket.release());
}

void GrpcServer::Stop() {
  health_.Stop();
  if (server_ != nullptr) server_->Shutdown(gpr_inf_past(GPR_CLOCK_MONOTONIC));
}

}  // namespace tensorbroker::daemon
