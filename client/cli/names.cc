// put, get, hold and rm.

#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/files/file_io.h"
#include "client/cli/output.h"
#include "client/cli/stop_signal.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::cli {

absl::Status Put(const Context& context, const PutFlags& flags) {
  TB_ASSIGN_OR_RETURN(const Permissions permissions, flags.permissions.Resolve());
  TB_ASSIGN_OR_RETURN(const TensorSet file, LoadTensorFile(flags.file));
  TB_ASSIGN_OR_RETURN(const Client client, context.Connect());
  TB_ASSIGN_OR_RETURN(const TensorSet shared, client.Clone(file, flags.allocate));
  TB_ASSIGN_OR_RETURN(const uint64_t generation, shared.Bind(flags.name, permissions));
  PrintLine(context.json ? BindingJson(flags.name, generation, shared)
                         : absl::StrFormat("%s: %s, %s, generation %d", Escape(flags.name),
                                           shared.layout().ToString(),
                                           FormatBytes(shared.layout().total_bytes()), generation));
  return absl::OkStatus();
}

absl::Status Get(const Context& context, const GetFlags& flags) {
  TB_ASSIGN_OR_RETURN(const Client client, context.Connect());
  TB_ASSIGN_OR_RETURN(const TensorSet set, client.OpenSet(flags.name, flags.open));
  TB_RETURN_IF_ERROR(SaveTensorFile(set, flags.tensor, flags.file));
  if (context.json && !IsStandardOutput(flags.file.path)) {
    PrintLine(BindingJson(flags.name, set.generation(), set));
  }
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
  TB_ASSIGN_OR_RETURN(const Client client, context.Connect());
  TB_RETURN_IF_ERROR(client.Unbind(flags.name));
  if (context.json) PrintLine("{}");
  return absl::OkStatus();
}

}  // namespace tensorbroker::cli
