// load and save.

#include <functional>

#include "client/cli/commands.h"
#include "client/cli/files/output_file.h"
#include "client/cli/output.h"
#include "client/cli/progress_line.h"
#include "client/cli/stop_signal.h"
#include "proto/wire.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::cli {
namespace {

// Far less than any board zeroes in a second.
constexpr uint64_t kCommittedBytesPerSecond = 128 << 20;

// The daemon answers only when it has committed the memory, so a large model needs longer.
absl::StatusOr<Client> ConnectToAllocate(Context context, uint64_t bytes) {
  if (bytes >= kCommittedBytesPerSecond) {
    TB_RETURN_IF_ERROR(context.Connect().status());  // With no daemon, fail at the usual timeout.
    context.timeout += absl::Seconds(bytes / kCommittedBytesPerSecond);
  }
  return context.Connect();
}

absl::StatusOr<TensorSet> ReadIntoBroker(const Context& context, const LoadFlags& flags) {
  TB_ASSIGN_OR_RETURN(const ModelFile file, OpenModelFile(flags.path));
  for (const std::string& name : file.texts)
    Notice("the member " + Quote(name) + " is left out, since it is text");
  const uint64_t bytes = file.spec.buffers[0].size;
  TB_ASSIGN_OR_RETURN(const Client client, ConnectToAllocate(context, bytes));
  ProgressLine line("loading", bytes);
  absl::StatusOr<TensorSet> set = client.CreateSet(file.spec, flags.allocate);
  const auto progress = [&line](uint64_t more) { return line.Add(more); };
  const absl::Status read = set.ok() ? ReadModelFile(file, *set, progress) : set.status();
  if (!read.ok()) return Annotate(read, Quote(flags.path));
  return set;
}

absl::StatusOr<ModelFormat> WriteFromBroker(const TensorSet& set, const ModelTarget& target) {
  uint64_t bytes = 0;
  for (size_t index = 0; index < set.size(); ++index) bytes += set.tensor(index)->byte_size();
  CatchStopSignals();  // So that the drafts are removed.
  ProgressLine line("saving", bytes);
  return SaveModelFile(set, target, [&line](uint64_t more) { return line.Add(more); });
}

}  // namespace

absl::Status Load(const Context& context, const LoadFlags& flags) {
  TB_RETURN_IF_ERROR(wire::CheckName(flags.name));  // Before the long part.
  TB_ASSIGN_OR_RETURN(const Permissions permissions, flags.permissions.Resolve());
  TB_ASSIGN_OR_RETURN(const TensorSet set, ReadIntoBroker(context, flags));
  TB_ASSIGN_OR_RETURN(const uint64_t generation, set.Bind(flags.name, permissions));
  PrintBinding(flags.name, generation, set, context.json);
  return absl::OkStatus();
}

absl::Status Save(const Context& context, const SaveFlags& flags) {
  TB_ASSIGN_OR_RETURN(const Client client, context.Connect());
  TB_ASSIGN_OR_RETURN(const TensorSet set, client.OpenSet(flags.name, flags.open));
  TB_ASSIGN_OR_RETURN(const ModelFormat format, WriteFromBroker(set, flags.target));
  const LayoutSpec& spec = set.layout().spec();
  if (format == ModelFormat::kNpz && !spec.metadata.empty()) {
    Notice("the set's metadata is left out, since .npz has none; .safetensors keeps it");
  }
  if (context.json && !IsStandardOutput(flags.target.path)) {
    PrintLine(BindingJson(flags.name, set.generation(), set));
  }
  return absl::OkStatus();
}

}  // namespace tensorbroker::cli
