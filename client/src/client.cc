#include "tensorbroker/client.h"

#include <filesystem>
#include <functional>
#include <utility>

#include "absl/strings/ascii.h"
#include "client/src/convert.h"
#include "client/src/guard.h"
#include "client/src/memory/broker_storage.h"
#include "client/src/patterns/stream_set.h"
#include "client/src/service/caller_core.h"
#include "client/src/service/server_core.h"
#include "client/src/session/connector.h"
#include "client/src/stream/publisher_control.h"
#include "client/src/stream/subscriber_control.h"
#include "client/src/tensor/clone.h"
#include "client/src/tensor/lazy_storage.h"
#include "proto/layout_codec.h"
#include "proto/wire.h"
#include "shm/runtime_dir.h"
#include "shm/text.h"

namespace tensorbroker {
namespace {

using internal::CallTimes;
using internal::Connector;
using internal::Session;
using internal::StorageRef;

constexpr absl::Duration kNoWait = absl::ZeroDuration();

absl::StatusOr<TensorSet> AsSet(absl::StatusOr<StorageRef> storage) {
  if (!storage.ok()) return storage.status();
  return TensorSet(*std::move(storage));
}

absl::StatusOr<Tensor> OnlyTensor(const absl::StatusOr<TensorSet>& set) {
  if (!set.ok()) return set.status();
  return set->tensor();
}

// Gives a function that allocates a layout.
auto AllocatorFor(std::shared_ptr<Connector> connector, const AllocateOptions& options) {
  return [connector = std::move(connector), memory = options.memory](const Layout& layout) {
    return connector->Run(kNoWait, [&](Session& session, CallTimes times) {
      return internal::AllocateInBroker(session, times, layout, memory);
    });
  };
}

template <typename Request>
absl::StatusOr<TensorSet> TakeSet(Connector& connector, Request& request, absl::Duration wait) {
  return AsSet(connector.Run(wait, [&](Session& session, CallTimes times) {
    return internal::MapGrant(session.Acquire(request, times));
  }));
}

template <typename Request>
auto CallDaemon(Connector& connector, Request& request) {
  return connector.Run(
      kNoWait, [&](Session& session, CallTimes times) { return session.Call(request, times); });
}

absl::StatusOr<TensorSet> RedeemTicket(Connector& connector, std::string_view ticket,
                                       bool single_tensor) {
  // A ticket that came through a file or a pipe has often kept its line's end.
  const absl::string_view bare = absl::StripAsciiWhitespace({ticket.data(), ticket.size()});
  v1::RedeemRequest request;
  request.set_ticket(internal::ToWire(std::string(bare.substr(0, wire::kMaxNameBytes))));
  request.set_single_tensor(single_tensor);
  return TakeSet(connector, request, kNoWait);
}

absl::StatusOr<TensorSet> OpenName(Connector& connector, std::string_view name,
                                   const OpenOptions& options, bool single_tensor) {
  TB_RETURN_IF_ERROR(wire::CheckName(name));
  v1::OpenRequest request;
  request.set_name(std::string(name));
  request.set_access(internal::ToWire(options.access));
  request.set_newer_than(options.newer_than);
  request.set_single_tensor(single_tensor);
  return TakeSet(connector, request, options.wait);
}

absl::StatusOr<std::vector<ListEntry>> ListAll(Connector& connector, std::string_view prefix,
                                               bool streams) {
  if (!prefix.empty()) TB_RETURN_IF_ERROR(wire::CheckName(prefix));
  v1::ListRequest request;
  request.set_streams(streams);
  request.set_prefix(std::string(prefix));
  std::vector<ListEntry> entries;
  while (true) {
    TB_ASSIGN_OR_RETURN(const v1::ListResponse page, CallDaemon(connector, request));
    for (const v1::ListResponse::Entry& entry : page.entries()) {
      const bool writable = entry.access() == v1::ACCESS_READ_WRITE;
      entries.push_back({entry.name(), entry.generation(),
                         writable ? Access::kReadWrite : Access::kRead, entry.writer()});
    }
    if (!page.more() || page.entries().empty()) return entries;
    request.set_after(entries.back().name);
  }
}

}  // namespace

Client::Client(std::shared_ptr<Connector> connector) : connector_(std::move(connector)) {}

absl::StatusOr<Client> Client::Connect(const ConnectOptions& options) {
  return internal::Guard([&]() -> absl::StatusOr<Client> {
    TB_RETURN_IF_ERROR(wire::CheckClientName(options.name));
    // Absolute, so that reconnecting does not depend on the working directory.
    std::error_code error;
    const std::string directory = std::filesystem::absolute(RuntimeDir(options.runtime_dir), error);
    if (error) return SystemError("finding the runtime directory", error.value());
    auto connector =
        std::make_shared<Connector>(internal::Endpoint{directory, options.timeout, options.name});
    const Deadline deadline = Deadline::After(options.timeout);
    TB_RETURN_IF_ERROR(connector->LiveSession({deadline, deadline}).status());
    return Client(std::move(connector));
  });
}

absl::StatusOr<Tensor> Client::CreateTensor(TensorSpec spec, const AllocateOptions& options) const {
  return internal::Guard([&] { return OnlyTensor(CreateSet(LayoutOf(std::move(spec)), options)); });
}

absl::StatusOr<TensorSet> Client::CreateSet(LayoutSpec spec, const AllocateOptions& options) const {
  return internal::Guard([&]() -> absl::StatusOr<TensorSet> {
    TB_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(std::move(spec)));
    const auto allocate = std::bind_front(AllocatorFor(connector_, options), layout);
    if (!options.lazy) return AsSet(allocate());
    return TensorSet(internal::MakeLazyStorage(layout, StorageKind::kBroker, allocate));
  });
}

absl::StatusOr<Tensor> Client::Import(TensorSpec spec, int fd) const {
  return internal::Guard([&] { return OnlyTensor(ImportSet(LayoutOf(std::move(spec)), {fd})); });
}

absl::StatusOr<TensorSet> Client::ImportSet(LayoutSpec spec, absl::Span<const int> fds) const {
  return internal::Guard([&]() -> absl::StatusOr<TensorSet> {
    TB_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(std::move(spec)));
    return AsSet(connector_->Run(kNoWait, [&](Session& session, CallTimes times) {
      return internal::ImportIntoBroker(session, times, layout, fds);
    }));
  });
}

absl::StatusOr<Tensor> Client::Clone(const Tensor& tensor, const AllocateOptions& options) const {
  return internal::Guard(
      tensor, [&] { return internal::CloneInto(tensor, AllocatorFor(connector_, options)); });
}

absl::StatusOr<TensorSet> Client::Clone(const TensorSet& set,
                                        const AllocateOptions& options) const {
  return internal::Guard(
      set, [&] { return internal::CloneInto(set, AllocatorFor(connector_, options)); });
}

absl::StatusOr<Tensor> Client::Redeem(std::string_view ticket) const {
  return internal::Guard(
      [&] { return OnlyTensor(RedeemTicket(*connector_, ticket, /*single_tensor=*/true)); });
}

absl::StatusOr<TensorSet> Client::RedeemSet(std::string_view ticket) const {
  return internal::Guard(
      [&] { return RedeemTicket(*connector_, ticket, /*single_tensor=*/false); });
}

absl::StatusOr<Tensor> Client::Open(std::string_view name, const OpenOptions& options) const {
  return internal::Guard(
      [&] { return OnlyTensor(OpenName(*connector_, name, options, /*single_tensor=*/true)); });
}

absl::StatusOr<TensorSet> Client::OpenSet(std::string_view name, const OpenOptions& options) const {
  return internal::Guard(
      [&] { return OpenName(*connector_, name, options, /*single_tensor=*/false); });
}

absl::Status Client::Unbind(std::string_view name) const {
  return internal::Guard([&]() -> absl::Status {
    TB_RETURN_IF_ERROR(wire::CheckName(name));
    v1::UnbindRequest request;
    request.set_name(std::string(name));
    return CallDaemon(*connector_, request).status();
  });
}

absl::StatusOr<std::vector<ListEntry>> Client::ListNames(std::string_view prefix) const {
  return internal::Guard([&] { return ListAll(*connector_, prefix, /*streams=*/false); });
}

absl::StatusOr<std::vector<ListEntry>> Client::ListStreams(std::string_view prefix) const {
  return internal::Guard([&] { return ListAll(*connector_, prefix, /*streams=*/true); });
}

absl::StatusOr<StreamDescription> Client::DescribeStream(std::string_view name) const {
  return internal::Guard([&]() -> absl::StatusOr<StreamDescription> {
    TB_RETURN_IF_ERROR(wire::CheckName(name));
    v1::ListRequest request;
    request.set_streams(true);
    request.set_prefix(std::string(name));
    request.set_describe(true);
    TB_ASSIGN_OR_RETURN(const v1::ListResponse page, CallDaemon(*connector_, request));
    if (page.entries().empty() || page.entries(0).name() != name)
      return absl::NotFoundError("there is no stream " + Quote(name) + " that this user may read");
    const v1::ListResponse::Entry& entry = page.entries(0);
    TB_ASSIGN_OR_RETURN(Layout layout, ParseLayout(entry.layout()));
    return StreamDescription{.id = entry.generation(),
                             .layout = std::move(layout),
                             .depth = entry.geometry().depth(),
                             .metadata_bytes = entry.geometry().metadata_bytes(),
                             .allow_lossless = entry.geometry().allow_lossless()};
  });
}

absl::StatusOr<Publisher> Client::CreateStream(std::string_view name,
                                               const StreamOptions& options) const {
  return internal::Guard([&]() -> absl::StatusOr<Publisher> {
    TB_RETURN_IF_ERROR(wire::CheckName(name));
    TB_ASSIGN_OR_RETURN(auto core,
                        connector_->Run(options.wait, [&](Session& session, CallTimes times) {
                          return internal::PublisherControl::Attach(session, times, name, options);
                        }));
    return Publisher(std::move(core));
  });
}

absl::StatusOr<Subscriber> Client::Subscribe(std::string_view name,
                                             const SubscribeOptions& options) const {
  return internal::Guard([&]() -> absl::StatusOr<Subscriber> {
    TB_RETURN_IF_ERROR(wire::CheckName(name));
    const auto join = [&](Session& session, CallTimes times) -> absl::StatusOr<Subscriber> {
      TB_ASSIGN_OR_RETURN(auto core,
                          internal::SubscriberControl::Attach(
                              session, times, {.name = std::string(name), .options = options}));
      TB_RETURN_IF_ERROR(core->AwaitAdmission(std::min(times.answer, session.UsualTimes().answer)));
      return Subscriber(std::move(core));
    };
    return connector_->Run(options.wait, join);
  });
}

absl::StatusOr<PrefixSubscriber> Client::SubscribeAll(std::string_view prefix,
                                                      const SubscribeOptions& options) const {
  return internal::Guard([&]() -> absl::StatusOr<PrefixSubscriber> {
    if (!prefix.empty()) TB_RETURN_IF_ERROR(wire::CheckName(prefix));
    TB_ASSIGN_OR_RETURN(auto set, connector_->Run(kNoWait, [&](Session& session, CallTimes) {
      return internal::StreamSet::Create(session, prefix, options);
    }));
    TB_RETURN_IF_ERROR(set->AwaitAdmissions());
    return PrefixSubscriber(std::move(set));
  });
}

absl::StatusOr<Server> Client::Serve(std::string_view name, const ServeOptions& options) const {
  return internal::Guard([&]() -> absl::StatusOr<Server> {
    TB_RETURN_IF_ERROR(wire::CheckName(name));
    TB_ASSIGN_OR_RETURN(auto core, connector_->Run(kNoWait, [&](Session& session, CallTimes) {
      return internal::ServerCore::Create(session, name, options);
    }));
    return Server(std::move(core));
  });
}

absl::StatusOr<Caller> Client::CreateCaller(std::string_view name,
                                            const CallerOptions& options) const {
  return internal::Guard([&]() -> absl::StatusOr<Caller> {
    TB_RETURN_IF_ERROR(wire::CheckName(name));
    TB_ASSIGN_OR_RETURN(auto core, connector_->Run(kNoWait, [&](Session& session, CallTimes) {
      return internal::CallerCore::Create(session, name, options);
    }));
    return Caller(std::move(core));
  });
}

}  // namespace tensorbroker
