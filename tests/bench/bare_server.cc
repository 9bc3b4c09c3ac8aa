#include "tests/bench/bare_server.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <cstring>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "grpcpp/create_channel_posix.h"
#include "grpcpp/generic/generic_stub.h"
#include "grpcpp/server_builder.h"
#include "shm/os/region.h"
#include "shm/os/unix_socket.h"
#include "tensorbroker/v1/admin.grpc.pb.h"

namespace tensorbroker::bench {
namespace {

constexpr char kBareCalls[] = "/bare-calls.sock";
constexpr char kBareFds[] = "/bare-fds.sock";

// Any unary method will do, since its messages are never parsed.
using BareService = v1::Admin::WithRawMethod_GetStats<v1::Admin::AsyncService>;
constexpr char kBareMethod[] = "/tensorbroker.v1.Admin/GetStats";

void AwaitReadable(int fd) {
  pollfd readable = {};
  readable.fd = fd;
  readable.events = POLLIN;
  poll(&readable, 1, -1);
}

void AwaitCompletion(grpc::CompletionQueue& queue) {
  void* tag = nullptr;
  if (bool ok = false; !queue.Next(&tag, &ok) || !ok) throw std::runtime_error("gRPC failed");
}

// One client at a time.
void PassFds(const UniqueFd& listener, const UniqueFd& memory) {
  while (true) {
    AwaitReadable(listener.get());
    const UniqueFd client(accept(listener.get(), nullptr, nullptr));
    for (char asked = 0; read(client.get(), &asked, 1) == 1;) {
      SendPacket(client.get(), "!", {memory.get()}).IgnoreError();
    }
  }
}

void ServeBare(const std::string& dir, size_t bytes, const Child::Report& report) {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);  // As tensorbrokerd does.
  const UniqueFd memory = Must(OwnFd(memfd_create("bare", MFD_CLOEXEC), "memfd_create"));
  if (fallocate(memory.get(), 0, 0, static_cast<off_t>(bytes)) != 0) Must(SystemError("fallocate"));
  std::memset(Must(Region::Map(memory.get(), bytes, {.writable = true})).data(), 1, bytes);
  const UniqueFd listener = Must(ListenUnix(dir + kBareFds, SOCK_SEQPACKET, 0600, std::nullopt));
  const std::jthread passer(PassFds, std::cref(listener), std::cref(memory));

  BareService service;
  grpc::ServerBuilder builder;
  builder.AddListeningPort("unix:" + dir + kBareCalls, grpc::InsecureServerCredentials());
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0).RegisterService(&service);
  const std::unique_ptr<grpc::ServerCompletionQueue> queue = builder.AddCompletionQueue();
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) throw std::runtime_error("gRPC did not start");
  report({});
  while (true) {
    grpc::ServerContext context;
    grpc::ByteBuffer request;
    grpc::ServerAsyncResponseWriter<grpc::ByteBuffer> writer(&context);
    service.RequestGetStats(&context, &request, &writer, queue.get(), queue.get(), &writer);
    AwaitCompletion(*queue);
    const grpc::Slice nothing;
    writer.Finish(grpc::ByteBuffer(&nothing, 1), grpc::Status::OK, &writer);
    AwaitCompletion(*queue);
  }
}

std::shared_ptr<grpc::Channel> BareChannel(const std::string& dir) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  return grpc::CreateCustomInsecureChannelFromFd(
      "bare", Must(ConnectUnix(dir + kBareCalls, SOCK_STREAM)).release(), arguments);
}

}  // namespace

BareServer::BareServer(const std::string& dir, size_t bytes)
    : process_(std::bind_front(ServeBare, dir, bytes)) {
  process_.Next();
}

struct BareClient::Channel {
  explicit Channel(const std::string& dir) : stub(BareChannel(dir)) {}

  grpc::CompletionQueue queue;
  grpc::GenericStub stub;
};

BareClient::BareClient(const std::string& dir)
    : channel_(std::make_unique<Channel>(dir)),
      fd_socket_(Must(ConnectUnix(dir + kBareFds, SOCK_SEQPACKET))) {}

BareClient::~BareClient() = default;

void BareClient::Call(std::string_view bytes) {
  const grpc::Slice slice(bytes.data(), bytes.size(), grpc::Slice::STATIC_SLICE);
  grpc::ClientContext context;
  grpc::ByteBuffer answer;
  grpc::Status status;
  const auto call = channel_->stub.PrepareUnaryCall(&context, kBareMethod,
                                                    grpc::ByteBuffer(&slice, 1), &channel_->queue);
  call->StartCall();
  call->Finish(&answer, &status, &status);
  AwaitCompletion(channel_->queue);
  if (!status.ok()) throw std::runtime_error(status.error_message());
}

UniqueFd BareClient::FetchFd() {
  Must(SendPacket(fd_socket_.get(), "?"));
  AwaitReadable(fd_socket_.get());
  return std::move(Must(ReceivePacket(fd_socket_.get())).value().fds.at(0));
}

}  // namespace tensorbroker::bench
