// call: one request to a service, and its reply.

#include <utility>

#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/files/output_file.h"
#include "client/cli/output.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::cli {
namespace {

// Before the call, since the worker may do something that cannot be undone.
absl::Status CheckCallFlags(const CallFlags& flags) {
  if (flags.user_data.size() > kMaxUserData) {
    return absl::InvalidArgumentError(absl::StrFormat("--user-data has %d bytes; the limit is %d",
                                                      flags.user_data.size(), kMaxUserData));
  }
  if (NamedAsModel(flags.out)) {
    return absl::InvalidArgumentError("--out saves one tensor of the reply, as .npy, and not " +
                                      Quote(flags.out.path) +
                                      "; --out-format raw asks for raw bytes");
  }
  return absl::OkStatus();
}

absl::Status Deliver(const Context& context, const CallFlags& flags, const Frame& reply,
                     double round_trip_us) {
  const bool saves = !flags.out.path.empty();
  if (saves) {
    TB_RETURN_IF_ERROR(SaveTensorFile(reply, flags.tensor, flags.out));
    if (IsStandardOutput(flags.out.path)) return absl::OkStatus();
  } else if (!flags.tensor.empty()) {
    TB_RETURN_IF_ERROR(ChooseTensor(reply, flags.tensor).status());
  }
  if (context.json) {
    PrintLine(ReplyJson(flags.service, reply, round_trip_us));
    return absl::OkStatus();
  }
  PrintLine(absl::StrFormat(
      "%s: %s, after %.1f us%s", Escape(flags.service), reply.layout().ToString(), round_trip_us,
      reply.user_data().empty() ? "" : ", user data \"" + Escape(reply.user_data()) + "\""));
  return saves ? absl::OkStatus() : PrintSet(reply, flags.tensor, flags.values);
}

}  // namespace

absl::Status Call(const Context& context, const CallFlags& flags) {
  TB_RETURN_IF_ERROR(CheckCallFlags(flags));
  TB_ASSIGN_OR_RETURN(const TensorSet file, LoadTensorFile(flags.file));
  TB_ASSIGN_OR_RETURN(const Client client, context.Connect());
  TB_ASSIGN_OR_RETURN(Caller caller, client.CreateCaller(flags.service, flags.caller));
  // Once there is a worker, all that Acquire waits for is the daemon.
  TB_ASSIGN_OR_RETURN(
      Loan request,
      caller.Acquire(file.layout(), caller.worker_count() != 0 ? context.timeout : flags.wait));
  TB_RETURN_IF_ERROR(request.CopyFrom(file));
  const int64_t sent_ns = MonotonicNanos();
  const absl::StatusOr<Frame> reply = caller.Call(
      std::move(request),
      {.timeout = context.timeout, .retries = flags.retries, .user_data = flags.user_data});
  if (!reply.ok()) return Annotate(reply.status(), "calling " + Quote(flags.service));
  return Deliver(context, flags, *reply, static_cast<double>(MonotonicNanos() - sent_ns) / 1e3);
}

}  // namespace tensorbroker::cli
