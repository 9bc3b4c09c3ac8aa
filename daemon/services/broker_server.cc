#include "daemon/services/broker_server.h"

#include <atomic>
#include <thread>
#include <type_traits>
#include <utility>

#include "daemon/services/grpc_server.h"
#include "daemon/services/refusals.h"
#include "daemon/services/request_parser.h"
#include "google/protobuf/descriptor.h"
#include "grpcpp/alarm.h"
#include "proto/wire.h"
#include "shm/status_macros.h"
#include "tensorbroker/v1/broker.grpc.pb.h"

namespace tensorbroker::daemon {

// The Broker service, with each request still in bytes.
class UnparsedBroker final : public v1::Broker::AsyncService {
 public:
  using grpc::Service::RequestAsyncUnary;
};

// What every call needs.
struct Serving {
  Core& core;
  Broker& broker;
  Refusals refusals{core.object_manager()};
  UnparsedBroker service = {};
  grpc::ServerCompletionQueue* queue = nullptr;
  std::atomic<int> users = 1;  // Each call, and the server until it has stopped.

  void Leave() {
    if (--users == 0) queue->Shutdown();
  }
};

namespace {

// A tag on the completion queue. It owns itself.
class Completion {
 public:
  virtual ~Completion() = default;
  virtual void Proceed(bool ok) = 0;
};

class PostedTask final : public Completion {
 public:
  PostedTask(grpc::CompletionQueue& queue, std::function<void()> task) : task_(std::move(task)) {
    alarm_.Set(&queue, gpr_now(GPR_CLOCK_MONOTONIC), static_cast<Completion*>(this));
  }

  void Proceed(bool ok) override {
    const std::unique_ptr<PostedTask> self(this);
    if (ok) task_();
  }

 private:
  std::function<void()> task_;
  grpc::Alarm alarm_;
};

absl::StatusOr<ClientId> IdentifyCaller(const grpc::ServerContext& context, const Ledger& ledger) {
  const auto token = context.client_metadata().find(wire::kTokenKey);
  if (token == context.client_metadata().end()) {
    return absl::UnauthenticatedError(
        "Broker calls need the token that a client gets on fd.sock; to inspect the daemon, call "
        "tensorbroker.v1.Admin on admin.sock");
  }
  const v1::ClientRecord* client =
      ledger.records().ClientWithToken(std::string(token->second.data(), token->second.size()));
  if (client == nullptr) return absl::UnauthenticatedError("the daemon does not know this token");
  return client->id();
}

// One call, from before it arrives until its answer has been sent.
template <typename Request, typename Response, auto kMethod>
class Call final : public Completion {
 public:
  Call(Serving& serving, const google::protobuf::MethodDescriptor& method)
      : serving_(serving), method_(method) {
    ++serving_.users;
    serving_.service.RequestAsyncUnary(method.index(), &context_, &bytes_, &writer_, serving_.queue,
                                       serving_.queue, static_cast<Completion*>(this));
  }

  ~Call() override { serving_.Leave(); }

  void Proceed(bool ok) override {
    if (!ok || std::exchange(arrived_, true)) {
      delete this;
      return;
    }
    Serve();
    new Call(serving_, method_);  // Afterwards, so that the caller does not wait for it.
  }

 private:
  void Serve() {
    const absl::Status parsed =
        ParseRequest(bytes_, serving_.core.object_manager().headroom(), request_);
    bytes_.Clear();
    Request(request_).Swap(&request_);  // Parts of it are kept, and the copy has no spare capacity.
    Transaction transaction(serving_.core);
    const absl::StatusOr<ClientId> client = IdentifyCaller(context_, transaction.ledger());
    if (!client.ok()) return Answer(transaction, client.status());
    client_ = *client;
    if (!parsed.ok()) return Answer(transaction, parsed);
    if constexpr (std::is_invocable_v<decltype(kMethod), Broker&, Ledger&, ClientId, Request>) {
      Answer(transaction, (serving_.broker.*kMethod)(transaction.ledger(), *client, request_));
    } else {
      (serving_.broker.*kMethod)(transaction, *client, request_,
                                 std::bind_front(&Call::Answer, this));
    }
  }

  void Answer(Transaction& transaction, absl::StatusOr<Response> result) {
    const std::string_view method(method_.name().data(), method_.name().size());
    ++transaction.counters().calls[{method, result.status().code()}];
    if (!result.ok()) {
      result = serving_.refusals.Report(transaction, client_, method, result.status());
    }
    transaction.AfterCommit([this, result = std::move(result)] {
      Completion* const tag = this;
      if (result.ok()) return writer_.Finish(*result, grpc::Status::OK, tag);
      writer_.FinishWithError(ToGrpc(result.status()), tag);
    });
  }

  Serving& serving_;
  const google::protobuf::MethodDescriptor& method_;
  grpc::ServerContext context_;
  grpc::ByteBuffer bytes_;
  ClientId client_ = 0;
  Request request_;
  grpc::ServerAsyncResponseWriter<Response> writer_{&context_};
  bool arrived_ = false;
};

void AwaitEachMethod(Serving& serving) {
  const google::protobuf::ServiceDescriptor& service = *v1::Grant::descriptor()->file()->service(0);
#define TB_AWAIT(method, response)                              \
  new Call<v1::method##Request, v1::response, &Broker::method>( \
      serving, *service.FindMethodByName(#method));
  TB_BROKER_METHODS(TB_AWAIT)
#undef TB_AWAIT
}

}  // namespace

class BrokerServer::Impl {
 public:
  Impl(Core& core, Broker& broker, const Limits& limits) : serving{core, broker}, server(limits) {}

  Serving serving;
  GrpcServer server;
  std::jthread thread;
};

BrokerServer::BrokerServer(Core& core, Broker& broker, const Limits& limits)
    : impl_(std::make_unique<Impl>(core, broker, limits)) {}

BrokerServer::~BrokerServer() {
  impl_->server.Stop();  // That fails the calls that are awaited.
  if (impl_->thread.joinable()) impl_->serving.Leave();
}

absl::Status BrokerServer::Start(EventLoop& loop, UniqueFd listener) {
  Serving& serving = impl_->serving;
  grpc::ServerBuilder builder;
  builder.RegisterService(&serving.service);
  TB_RETURN_IF_ERROR(impl_->server.Start(builder, loop, std::move(listener)));
  serving.queue = &impl_->server.queue();
  AwaitEachMethod(serving);
  impl_->thread = std::jthread([&queue = *serving.queue] {
    void* tag = nullptr;
    for (bool ok = false; queue.Next(&tag, &ok);) static_cast<Completion*>(tag)->Proceed(ok);
  });
  return absl::OkStatus();
}

void BrokerServer::Post(std::function<void()> task) {
  new PostedTask(*impl_->serving.queue, std::move(task));
}

}  // namespace tensorbroker::daemon
