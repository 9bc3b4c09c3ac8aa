// The Admin service, for the commands that list, and for rm.

#ifndef TENSORBROKER_CLIENT_CLI_ADMIN_CLIENT_H_
#define TENSORBROKER_CLIENT_CLI_ADMIN_CLIENT_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tensorbroker/v1/admin.pb.h"

namespace tensorbroker::cli {

// Each call waits for the daemon up to `timeout`. A call that lists fetches every page.
class AdminClient {
 public:
  // An empty `runtime_dir` means the default.
  AdminClient(const std::string& runtime_dir, absl::Duration timeout);
  ~AdminClient();

  // Whether the socket is there, and this user may use it.
  bool IsOpenToUser() const;

  absl::StatusOr<v1::ListBuffersResponse> ListBuffers() const;
  absl::StatusOr<v1::BufferInfo> GetBuffer(uint64_t id) const;
  absl::StatusOr<v1::ListNamesResponse> ListNames() const;
  absl::StatusOr<v1::ListClientsResponse> ListClients() const;
  absl::StatusOr<v1::ListStreamsResponse> ListStreams() const;
  absl::StatusOr<v1::ListServicesResponse> ListServices() const;
  absl::StatusOr<v1::Stats> GetStats() const;
  absl::Status Unbind(const std::string& name) const;  // Whoever owns it.

 private:
  class Channel;  // Keeps gRPC's headers out of this one.
  std::unique_ptr<Channel> channel_;
};

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_ADMIN_CLIENT_H_
