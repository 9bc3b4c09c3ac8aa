#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/stop_signal.h"
#include "shm/os/clock.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::cli {
namespace {

class FilePublisher {
 public:
  FilePublisher(const Context& context, const PubFlags& flags, TensorSet file, Publisher publisher)
      : context_(context),
        flags_(flags),
        file_(std::move(file)),
        publisher_(std::move(publisher)) {}

  absl::Status Run() {
    if (absl::Status status = PublishAll(); !absl::IsCancelled(status)) TB_RETURN_IF_ERROR(status);
    TB_RETURN_IF_ERROR(publisher_.End());
    PrintLine(context_.json ? absl::StrFormat(R"({"published":"%d"})", published_)
                            : absl::StrFormat("published %d frames", published_));
    return absl::OkStatus();
  }

 private:
  absl::Status PublishAll() {
    const InterruptScope scope(StopInterrupter());
    TB_RETURN_IF_ERROR(publisher_.WaitForSubscribers(flags_.subscribers, absl::InfiniteDuration()));
    const auto period = static_cast<int64_t>(flags_.fps > 0 ? 1e9 / flags_.fps : 0);
    int64_t due = NowNanos();
    bool orphaned = false;
    while (published_ < flags_.count && SleepUnlessStopped(Deadline::At(due).remaining())) {
      if (orphaned != publisher_.orphaned()) {
        orphaned = !orphaned;
        Notice(Quote(flags_.stream) + (orphaned
                                           ? ": the daemon has gone, so nobody can join for now"
                                           : ": the daemon has it again"));
      }
      TB_RETURN_IF_ERROR(PublishOne());
      ++published_;
      // A short delay is made up for. After a long one, a burst would only overrun the window.
      due = std::max(due + period, NowNanos() - 2 * period);
    }
    return absl::OkStatus();
  }

  absl::Status PublishOne() {
    TB_ASSIGN_OR_RETURN(Loan loan, publisher_.Acquire());
    TB_RETURN_IF_ERROR(loan.CopyFrom(file_));
    const int64_t now = MonotonicNanos();
    return publisher_
        .Publish(std::move(loan), {.timestamp_ns = now, .timeout = flags_.stall_timeout})
        .status();
  }

  const Context& context_;
  const PubFlags& flags_;
  const TensorSet file_;
  Publisher publisher_;
  uint64_t published_ = 0;
};

}  // namespace

absl::Status Pub(const Context& context, const PubFlags& flags) {
  StreamOptions options = flags.options;
  TB_ASSIGN_OR_RETURN(options.permissions, flags.permissions.Resolve());
  TB_ASSIGN_OR_RETURN(TensorSet file, LoadTensorFile(flags.file));
  options.layout = file.layout().spec();
  TB_ASSIGN_OR_RETURN(const Client client, context.Connect());
  CatchStopSignals();
  TB_ASSIGN_OR_RETURN(Publisher publisher, client.CreateStream(flags.stream, options));
  return FilePublisher(context, flags, std::move(file), std::move(publisher)).Run();
}

}  // namespace tensorbroker::cli
