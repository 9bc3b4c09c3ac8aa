#include "client/cli/admin_client.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "grpcpp/create_channel.h"
#include "shm/os/unix_socket.h"
#include "shm/runtime_dir.h"
#include "shm/status_macros.h"
#include "shm/text.h"
#include "tensorbroker/v1/admin.grpc.pb.h"

namespace tensorbroker::cli {

class AdminClient::Channel {
 public:
  template <typename Request, typename Response>
  using Method = grpc::Status (v1::Admin::Stub::*)(grpc::ClientContext*, const Request&, Response*);

  Channel(const std::string& runtime_dir, absl::Duration timeout)
      : path_(RuntimeDir(runtime_dir) + kAdminSocket),
        address_(ShortenSocketPath(std::filesystem::absolute(path_))),
        timeout_(timeout) {
    if (!address_.ok()) return;
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
    arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 100);
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, "localhost");
    arguments.SetMaxReceiveMessageSize(-1);
    // gRPC reads its target as a URI.
    const std::string escaped =
        absl::StrReplaceAll(address_->text, {{"%", "%25"}, {"?", "%3F"}, {"#", "%23"}});
    stub_ = v1::Admin::NewStub(grpc::CreateCustomChannel(
        "unix://" + escaped, grpc::InsecureChannelCredentials(), arguments));
  }

  bool IsOpenToUser() const { return faccessat(AT_FDCWD, path_.c_str(), W_OK, AT_EACCESS) == 0; }

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(Method<Request, Response> method, const Request& request) {
    TB_RETURN_IF_ERROR(address_.status());
    if (!IsOpenToUser() && errno == EACCES) {
      return absl::PermissionDeniedError(absl::StrCat(
          "listings need ", Quote(path_), "; run as root, the daemon's user or its admin group"));
    }
    grpc::ClientContext call;
    call.set_wait_for_ready(true);
    call.set_deadline(
        gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                     gpr_time_from_millis(absl::ToInt64Milliseconds(timeout_), GPR_TIMESPAN)));
    Response response;
    const grpc::Status status = (*stub_.*method)(&call, request, &response);
    if (status.ok()) return response;
    if (status.error_code() == grpc::DEADLINE_EXCEEDED) {
      return absl::UnavailableError(absl::StrCat(
          "no daemon answered at ", Quote(path_), " within ", absl::FormatDuration(timeout_),
          "; start tensorbrokerd, or give its --runtime-dir or TENSORBROKER_DIR"));
    }
    return absl::Status(static_cast<absl::StatusCode>(status.error_code()), status.error_message());
  }

  template <typename Response>
  absl::StatusOr<Response> AllPages(Method<v1::PageRequest, Response> method) {
    Response all;
    v1::PageRequest request;
    do {
      TB_ASSIGN_OR_RETURN(const Response page, Call(method, request));
      request.set_page_token(page.next_page_token());
      all.MergeFrom(page);
    } while (!request.page_token().empty());
    all.clear_next_page_token();
    return all;
  }

 private:
  const std::string path_;
  const absl::StatusOr<SocketPath> address_;
  const absl::Duration timeout_;
  std::unique_ptr<v1::Admin::Stub> stub_;
};

AdminClient::AdminClient(const std::string& runtime_dir, absl::Duration timeout)
    : channel_(std::make_unique<Channel>(runtime_dir, timeout)) {}

AdminClient::~AdminClient() = default;

bool AdminClient::IsOpenToUser() const { return channel_->IsOpenToUser(); }

absl::StatusOr<v1::ListBuffersResponse> AdminClient::ListBuffers() const {
  return channel_->AllPages(&v1::Admin::Stub::ListBuffers);
}

absl::StatusOr<v1::BufferInfo> AdminClient::GetBuffer(uint64_t id) const {
  v1::GetBufferRequest request;
  request.set_id(id);
  return channel_->Call(&v1::Admin::Stub::GetBuffer, request);
}

absl::StatusOr<v1::ListNamesResponse> AdminClient::ListNames() const {
  return channel_->AllPages(&v1::Admin::Stub::ListNames);
}

absl::StatusOr<v1::ListClientsResponse> AdminClient::ListClients() const {
  return channel_->AllPages(&v1::Admin::Stub::ListClients);
}

absl::StatusOr<v1::ListStreamsResponse> AdminClient::ListStreams() const {
  return channel_->AllPages(&v1::Admin::Stub::ListStreams);
}

absl::StatusOr<v1::ListServicesResponse> AdminClient::ListServices() const {
  return channel_->AllPages(&v1::Admin::Stub::ListServices);
}

absl::StatusOr<v1::Stats> AdminClient::GetStats() const {
  return channel_->Call(&v1::Admin::Stub::GetStats, v1::GetStatsRequest());
}

absl::Status AdminClient::Unbind(const std::string& name) const {
  v1::AdminUnbindRequest request;
  request.set_name(name);
  return channel_->Call(&v1::Admin::Stub::Unbind, request).status();
}

}  // namespace tensorbroker::cli
