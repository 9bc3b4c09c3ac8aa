#include <algorithm>
#include <iostream>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/files/output_file.h"
#include "client/cli/output.h"
#include "client/cli/stop_signal.h"
#include "shm/os/clock.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::cli {
namespace {

constexpr absl::Duration kPauseBeforeRejoining = absl::Milliseconds(250);

std::string FrameLine(const Frame& frame, uint64_t dropped, bool json) {
  const int64_t stamp = frame.timestamp_ns();
  // The publisher chose the timestamp, so an integer subtraction could overflow.
  const double age_us =
      stamp == 0 ? 0 : (static_cast<double>(MonotonicNanos()) - static_cast<double>(stamp)) / 1e3;
  const std::string layout = frame.layout().ToString();
  if (json) {
    return absl::StrFormat(
        R"({"sequence":"%d","description":%s,"timestamp_ns":"%d","age_us":%.1f,"dropped":"%d"})",
        frame.sequence(), JsonString(layout), stamp, age_us, dropped);
  }
  return absl::StrCat(frame.sequence(), " ", layout,
                      stamp == 0 ? "" : absl::StrFormat(" age %.1f us", age_us),
                      dropped == 0 ? "" : absl::StrCat(" dropped ", dropped));
}

class FramePrinter {
 public:
  FramePrinter(const Context& context, const SubFlags& flags, Client client)
      : context_(context), flags_(flags), client_(std::move(client)) {}

  absl::Status Run() {
    absl::Status status = ReceiveAll();
    if (flags_.out.path.empty()) return status;
    status.Update(last_ ? SaveTensorFile(*last_, flags_.tensor, flags_.out)
                        : absl::NotFoundError("no frame came, so nothing was saved"));
    return status;
  }

 private:
  absl::Status ReceiveAll() {
    const InterruptScope scope(StopInterrupter());
    while (received_ < flags_.count && !ended_ && !StopRequested() && std::cout) {
      const absl::Status status = subscriber_ ? Receive() : Join();
      if (!absl::IsCancelled(status)) TB_RETURN_IF_ERROR(status);
      if (Quiet() >= flags_.idle_timeout && !ended_ && received_ < flags_.count) {
        return absl::DeadlineExceededError(
            absl::StrFormat("no frame from %s for %s, after %d frames%s", Quote(flags_.stream),
                            absl::FormatDuration(flags_.idle_timeout), received_,
                            news_.empty() ? "" : ": " + news_));
      }
    }
    return absl::OkStatus();
  }

  absl::Duration TimeLeft() const { return flags_.idle_timeout - Quiet(); }

  // Tries to subscribe. It also gives OK after a failure that is worth trying again.
  absl::Status Join() {
    SubscribeOptions options = flags_.options;
    options.wait = news_.empty() ? std::min(kPauseBeforeRejoining, TimeLeft()) : TimeLeft();
    absl::StatusOr<Subscriber> joined = client_.Subscribe(flags_.stream, options);
    const absl::Status& status = joined.status();
    if (joined.ok()) {
      subscriber_ = *std::move(joined);
    } else if (absl::IsNotFound(status)) {
      Tell("waiting for the stream");
    } else if (absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status)) {
      Tell(std::string(status.message()));
      SleepUnlessStopped(kPauseBeforeRejoining);
    } else {
      return status;
    }
    return absl::OkStatus();
  }

  absl::Status Receive() {
    absl::StatusOr<Frame> frame = subscriber_->Receive(TimeLeft());
    switch (frame.status().code()) {
      case absl::StatusCode::kOk:
        Accept(*std::move(frame));
        break;
      case absl::StatusCode::kDeadlineExceeded:
        break;
      case absl::StatusCode::kAborted:
        Tell("the daemon has gone, and no frame comes; waiting for the stream to heal");
        break;
      case absl::StatusCode::kUnavailable:
        Tell("the publisher has gone; waiting for another");
        break;
      case absl::StatusCode::kOutOfRange:
        ended_ = flags_.count == SubFlags::kUntilTheEnd;
        if (!ended_) Tell("the stream has ended; waiting for another publisher");
        break;
      default:
        return frame.status();
    }
    return absl::OkStatus();
  }

  void Accept(Frame frame) {
    if (!IsStandardOutput(flags_.out.path)) {
      PrintLine(FrameLine(frame, subscriber_->stats().dropped, context_.json));
    }
    if (!flags_.out.path.empty()) last_ = std::move(frame);
    ++received_;
    news_.clear();
    told_.clear();
    last_arrival_ = NowNanos();
  }

  absl::Duration Quiet() const { return absl::Nanoseconds(NowNanos() - last_arrival_); }

  // Prints a notice, but does not repeat it until another frame has come.
  void Tell(const std::string& news) {
    if (!told_.insert(news).second) return;
    news_ = news;
    Notice(Quote(flags_.stream) + ": " + news);
  }

  const Context& context_;
  const SubFlags& flags_;
  const Client client_;
  std::optional<Subscriber> subscriber_;
  std::optional<Frame> last_;
  uint64_t received_ = 0;
  int64_t last_arrival_ = NowNanos();
  bool ended_ = false;
  std::string news_;
  std::set<std::string> told_;
};

}  // namespace

absl::Status Sub(const Context& context, const SubFlags& flags) {
  if (!flags.out.path.empty() && flags.options.max_held == 1) {
    return absl::InvalidArgumentError(
        "--out keeps the last frame, so --max-held must be 2 or more");
  }
  TB_ASSIGN_OR_RETURN(Client client, context.Connect());
  CatchStopSignals();
  return FramePrinter(context, flags, std::move(client)).Run();
}

}  // namespace tensorbroker::cli
