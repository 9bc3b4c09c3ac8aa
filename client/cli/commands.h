// tbctl's commands and their flags. main.cc says what each flag means.

#ifndef TENSORBROKER_CLIENT_CLI_COMMANDS_H_
#define TENSORBROKER_CLIENT_CLI_COMMANDS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "client/cli/context.h"
#include "client/cli/files/model_file.h"
#include "client/cli/files/tensor_file.h"

namespace tensorbroker::cli {

struct PutFlags {
  std::string name;
  TensorFile file;
  PermissionFlags permissions;
  AllocateOptions allocate;
};
absl::Status Put(const Context& context, const PutFlags& flags);

struct NameFlags {
  std::string name;
  OpenOptions open;
};
absl::Status Hold(const Context& context, const NameFlags& flags);
absl::Status Remove(const Context& context, const NameFlags& flags);

struct LoadFlags {
  std::string name;
  std::string path;
  PermissionFlags permissions;
  AllocateOptions allocate;
};
absl::Status Load(const Context& context, const LoadFlags& flags);

struct SaveFlags : NameFlags {
  ModelTarget target;
};
absl::Status Save(const Context& context, const SaveFlags& flags);

struct LookFlags : NameFlags {
  bool stream = false;
  std::string tensor;
  int part = -1;  // None.
};
// What the name is bound to, or the stream's newest frame.
struct Found {
  TensorSet set;
  std::optional<uint64_t> sequence = {};  // Of a frame.

  static absl::StatusOr<Found> Open(const Context& context, const LookFlags& flags);
  std::string Json(const std::string& name) const;
};

struct GetFlags : LookFlags {
  TensorFile file;
};
absl::Status Get(const Context& context, const GetFlags& flags);

struct ValueFlags {
  int precision = 6;
  bool all = false;
};
// Prints tables of the set's layout, and then the values of the tensor `chosen`, or else of each.
absl::Status PrintSet(const TensorSet& set, const std::string& chosen, const ValueFlags& flags);

struct ShowFlags : LookFlags {
  ValueFlags values;
};
absl::Status Show(const Context& context, const ShowFlags& flags);

struct PubFlags {
  std::string stream;
  TensorFile file;
  double fps = 30;
  uint64_t count = UINT64_MAX;
  uint32_t subscribers = 0;
  absl::Duration stall_timeout = absl::Seconds(10);
  PermissionFlags permissions;
  StreamOptions options;
};
absl::Status Pub(const Context& context, const PubFlags& flags);

struct SubFlags {
  static constexpr uint64_t kUntilTheEnd = UINT64_MAX;

  std::string stream;
  uint64_t count = kUntilTheEnd;
  TensorFile out;
  std::string tensor;
  absl::Duration idle_timeout = absl::InfiniteDuration();
  SubscribeOptions options;
};
absl::Status Sub(const Context& context, const SubFlags& flags);

struct CallFlags {
  std::string service;
  TensorFile file;
  std::string user_data;
  absl::Duration wait = absl::ZeroDuration();
  uint32_t retries = 0;
  CallerOptions caller;
  TensorFile out;
  std::string tensor;
  ValueFlags values;
};
absl::Status Call(const Context& context, const CallFlags& flags);

struct LsFlags {
  bool names = false;
};
absl::Status Ls(const Context& context, const LsFlags& flags);

struct TopFlags {
  absl::Duration interval = absl::Seconds(1);
  uint64_t count = UINT64_MAX;
};
absl::Status Top(const Context& context, const TopFlags& flags);

struct MetricsFlags {
  std::optional<std::string> listen;
};
absl::Status Metrics(const Context& context, const MetricsFlags& flags);

// Becomes `python3 -m tensorbroker ARGUMENTS`, for the command `name`. It returns only an error.
absl::Status HandToPython(const std::string& name, std::vector<std::string> arguments);

struct NoFlags {};
absl::Status Streams(const Context& context, const NoFlags& flags);
absl::Status Services(const Context& context, const NoFlags& flags);
absl::Status Clients(const Context& context, const NoFlags& flags);
absl::Status Stats(const Context& context, const NoFlags& flags);
absl::Status Doctor(const Context& context, const NoFlags& flags);

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_COMMANDS_H_
