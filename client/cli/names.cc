// put, get, hold and rm.

#include <algorithm>

#include "absl/strings/str_format.h"
#include "client/cli/admin_client.h"
#include "client/cli/commands.h"
#include "client/cli/files/output_file.h"
#include "client/cli/output.h"
#include "client/cli/stop_signal.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::cli {
namespace {

// As put stores them.
bool IsAFilesBytes(const TensorSet& set) {
  const absl::Span<const TensorSpec> tensors = set.layout().tensors();
  return tensors.size() == 1 && tensors[0].name.empty() && tensors[0].dtype == DType::kUint8 &&
         tensors[0].shape.size() == 1;
}

bool IsStream(const Client& client, const std::string& name) {
  const absl::StatusOr<std::vector<ListEntry>> streams = client.ListStreams(name);
  return streams.ok() && !streams->empty() && streams->front().name == name;
}

absl::StatusOr<Found> FindWhole(const Context& context, const LookFlags& flags) {
  TB_ASSIGN_OR_RETURN(const Client client, context.Connect());
  if (!flags.stream) {
    absl::StatusOr<TensorSet> set = client.OpenSet(flags.name, flags.open);
    if (set.ok()) return Found{*std::move(set)};
    if (!absl::IsNotFound(set.status()) || !IsStream(client, flags.name)) return set.status();
    return absl::NotFoundError(Quote(flags.name) + " is a stream; --stream takes its newest frame");
  }
  TB_ASSIGN_OR_RETURN(
      Subscriber frames,
      client.Subscribe(
          flags.name,
          {.delivery = Delivery::kLatest, .max_held = 1, .wait = flags.open.wait, .history = 1}));
  TB_ASSIGN_OR_RETURN(const Frame frame,
                      frames.Receive(std::max(flags.open.wait, context.timeout)));
  return Found{frame, frame.sequence()};
}

}  // namespace

absl::Status Put(const Context& context, const PutFlags& flags) {
  TB_ASSIGN_OR_RETURN(const Permissions permissions, flags.permissions.Resolve());
  TB_ASSIGN_OR_RETURN(const TensorSet file, LoadTensorFile(flags.file));
  TB_ASSIGN_OR_RETURN(const Client client, context.Connect());
  TB_ASSIGN_OR_RETURN(const TensorSet shared, client.Clone(file, flags.allocate));
  TB_ASSIGN_OR_RETURN(const uint64_t generation, shared.Bind(flags.name, permissions));
  PrintBinding(flags.name, generation, shared, context.json);
  if (NamedAsModel(flags.file)) {
    Notice(Quote(flags.file.path) + " is stored as bytes; tbctl load makes a set of its tensors");
  }
  return absl::OkStatus();
}

absl::StatusOr<Found> Found::Open(const Context& context, const LookFlags& flags) {
  TB_ASSIGN_OR_RETURN(Found found, FindWhole(context, flags));
  if (flags.part >= 0) {
    TB_ASSIGN_OR_RETURN(found.set, found.set.part(flags.part));
  }
  return found;
}

std::string Found::Json(const std::string& name) const {
  return sequence ? FrameJson(name, *sequence, set) : BindingJson(name, set.generation(), set);
}

absl::Status Get(const Context& context, const GetFlags& flags) {
  TB_ASSIGN_OR_RETURN(const Found found, Found::Open(context, flags));
  if (NamedAsModel(flags.file) && !IsAFilesBytes(found.set)) {
    return absl::InvalidArgumentError(
        (flags.stream ? "get saves one tensor of a frame, as .npy, and not "
                      : "tbctl save writes ") +
        Quote(flags.file.path) + "; get would write raw bytes, and --format raw asks for those");
  }
  if (const size_t parts = found.set.layout().parts().size(); parts != 0 && flags.tensor.empty()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("it has %d parts; choose one with --part, from 0", parts));
  }
  TB_RETURN_IF_ERROR(SaveTensorFile(found.set, flags.tensor, flags.file));
  if (context.json && !IsStandardOutput(flags.file.path)) PrintLine(found.Json(flags.name));
  return absl::OkStatus();
}

absl::Status Hold(const Context& context, const NameFlags& flags) {
  TB_ASSIGN_OR_RETURN(const Client client, context.Connect());
  TB_ASSIGN_OR_RETURN(const TensorSet set, client.OpenSet(flags.name, flags.open));
  CatchStopSignals();
  PrintLine(context.json ? absl::StrFormat(R"({"holding":%s})", JsonString(flags.name))
                         : "holding");
  SleepUnlessStopped(absl::InfiniteDuration());
  return absl::OkStatus();
}

absl::Status Remove(const Context& context, const NameFlags& flags) {
  // An operator may remove any name, even when the daemon has no room for one more client.
  if (const AdminClient admin(context.runtime_dir, context.timeout); admin.IsOpenToUser()) {
    TB_RETURN_IF_ERROR(admin.Unbind(flags.name));
  } else {
    TB_ASSIGN_OR_RETURN(const Client client, context.Connect());
    TB_RETURN_IF_ERROR(client.Unbind(flags.name));
  }
  if (context.json) PrintLine("{}");
  return absl::OkStatus();
}

}  // namespace tensorbroker::cli
