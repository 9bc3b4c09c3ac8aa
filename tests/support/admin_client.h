// gRPC stubs for tests that call the daemon without the library.

#ifndef TENSORBROKER_TESTS_SUPPORT_ADMIN_CLIENT_H_
#define TENSORBROKER_TESTS_SUPPORT_ADMIN_CLIENT_H_

#include <chrono>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "grpcpp/create_channel.h"
#include "tensorbroker/v1/admin.grpc.pb.h"

namespace tensorbroker::test {

inline std::shared_ptr<grpc::Channel> ChannelTo(const std::string& socket) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);  // Or it shares another's back-off.
  return grpc::CreateCustomChannel("unix:" + socket, grpc::InsecureChannelCredentials(), arguments);
}

inline std::unique_ptr<v1::Admin::Stub> AdminStub(const std::string& dir) {
  return v1::Admin::NewStub(ChannelTo(dir + "/admin.sock"));
}

// `Stub` is any generated one.
template <typename Stub, typename Request, typename Response>
absl::StatusOr<Response> CallStub(Stub& stub,
                                  grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                               Response*),
                                  const Request& request, const std::string& token = "") {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(60));
  if (!token.empty()) context.AddMetadata("tensorbroker-token", token);
  Response response;
  const grpc::Status status = (stub.*method)(&context, request, &response);
  if (status.ok()) return response;
  return absl::Status(static_cast<absl::StatusCode>(status.error_code()), status.error_message());
}

template <typename Request, typename Response>
absl::StatusOr<Response> CallAdmin(const std::string& dir,
                                   grpc::Status (v1::Admin::Stub::*method)(grpc::ClientContext*,
                                                                           const Request&,
                                                                           Response*),
                                   const std::type_identity_t<Request>& request = {}) {
  return CallStub(*AdminStub(dir), method, request);
}

}  // namespace tensorbroker::test

#endif  // TENSORBROKER_TESTS_SUPPORT_ADMIN_CLIENT_H_
