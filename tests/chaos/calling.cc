// A service under chaos. Each worker of the chaos program serves it at times, and calls it at
// times. A request's user data is its Label, and its reply has that label's id as its stamp.

#include <cstring>
#include <deque>
#include <utility>

#include "tests/chaos/frames.h"

namespace tensorbroker::chaos {

namespace {

constexpr absl::Duration kGlance = absl::Milliseconds(5);
constexpr size_t kMostKept = 6;

struct Label {
  static Label Of(const Frame& request) {
    Label label;
    Require(request.user_data().size() == sizeof label, "a request has lost its user data");
    std::memcpy(&label, request.user_data().data(), sizeof label);
    return label;
  }
  std::string_view bytes() const { return {reinterpret_cast<const char*>(this), sizeof *this}; }

  uint64_t id = 0;
  uint64_t stamp = 0;  // Of the request.
  uint64_t retries = 0;
};

Layout SomeMessage(Dice& dice) {
  return Must(Layout::Create(LayoutOf(test::Bytes(64 << dice.Below(dice.OneIn(20) ? 15 : 8)))));
}

// Messages that are checked as they come, and again after others have come and gone.
class Kept {
 public:
  void Add(Dice& dice, Frame message, uint64_t stamp) {
    Check(messages_.emplace_back(std::move(message), stamp));
    if (!dice.OneIn(10)) return messages_.pop_back();
    if (messages_.size() <= kMostKept) return;
    Check(messages_.front());
    messages_.pop_front();
  }

 private:
  static void Check(const std::pair<Frame, uint64_t>& message) {
    Require(test::StampOf(message.first) == message.second, "a message has another's bytes");
  }

  std::deque<std::pair<Frame, uint64_t>> messages_;
};

// The worker began to look for `request` at `asked_ns`.
void Answer(Shift& shift, Request& request, int64_t asked_ns, Kept& kept) {
  const Label label = Label::Of(request.frame());
  CallRecord& record = shift.arena.RecordOf(label.id);
  Require(record.begun.exchange(label.id) != label.id || label.retries != 0,
          "a request with no retries was begun twice");
  Require(request.deadline_ns() >= asked_ns, "a late request was begun");
  Require(record.cancelled != label.id || record.cancelled_ns >= asked_ns,
          "a cancelled request was begun");
  kept.Add(shift.dice, request.frame(), label.stamp);
  absl::StatusOr<Loan> loan = request.Acquire(SomeMessage(shift.dice));
  if (shift.Forgotten(loan.status())) return;
  Must(loan.status());
  test::Stamp(*loan, label.id);
  Must(request.Reply(*std::move(loan)));
}

void ServeAWhile(Shift& shift, Server server) {
  for (Kept kept; shift.Next() && !shift.dice.OneIn(500);) {
    const int64_t asked_ns = MonotonicNanos();
    absl::StatusOr<std::vector<Request>> batch =
        server.ReceiveBatch(shift.dice.OneIn(2) ? 1 : 8, kMoment, kGlance);
    if (absl::IsDeadlineExceeded(batch.status())) continue;
    Must(batch.status());
    if (batch->size() > 1) shift.arena.Count(kBatched);
    for (Request& request : *batch) Answer(shift, request, asked_ns, kept);
  }
}

// One caller, which starts calls in bursts and checks what comes of them.
class Customer {
 public:
  explicit Customer(Shift& shift)
      : shift_(shift),
        caller_(Must(shift.client.CreateCaller("service"))),
        camera_(shift.client.Subscribe(
            kElastic.name, {.delivery = Delivery::kLatest, .wait = absl::ZeroDuration()})) {}

  void CallABurst() {
    // The longest are more than the workers can see at once.
    const uint32_t most = shift_.dice.OneIn(100) ? 400 : 1 + shift_.dice.Below(6);
    std::vector<Sent> burst;
    while (burst.size() < most && shift_.Next()) {
      std::optional<Sent> sent = SendOne();
      if (!sent) break;
      burst.push_back(*std::move(sent));
      if (shift_.dice.OneIn(8)) Cancel(burst[shift_.dice.Below(burst.size())]);
    }
    for (Sent& sent : burst) {
      while (!sent.reply.Wait(kGlance)) {
        if (!shift_.Next()) return;
      }
      CheckOutcome(sent);
    }
  }

 private:
  struct Sent {
    PendingReply reply;
    uint64_t id = 0;
    bool forwarded = false;
    bool hasty = false;
    bool cancelled = false;
  };

  std::optional<Sent> SendOne() {
    Dice& dice = shift_.dice;
    Label label = {.id = dice.Any(), .stamp = dice.Any(), .retries = dice.Below(3)};
    // Any other must have an outcome long before its deadline, whoever dies.
    const bool hasty = dice.OneIn(10);
    const CallOptions options = {
        .timeout = hasty ? absl::Microseconds(dice.Below(3000)) : test::kPatience / 2,
        .retries = static_cast<uint32_t>(label.retries),
        .user_data = label.bytes()};
    if (camera_.ok() && caller_.worker_count() != 0 && dice.OneIn(4)) {
      if (const absl::StatusOr<Frame> frame = camera_->Receive(absl::ZeroDuration()); frame.ok()) {
        label.stamp = frame->timestamp_ns();
        return Sent{Must(caller_.Forward(*frame, options)), label.id, /*forwarded=*/true, hasty};
      }
    }
    absl::StatusOr<Loan> loan = caller_.Acquire(SomeMessage(dice), kGlance);
    if (absl::IsUnavailable(loan.status()) || absl::IsResourceExhausted(loan.status()) ||
        absl::IsDeadlineExceeded(loan.status()) || shift_.Forgotten(loan.status()))
      return std::nullopt;
    Must(loan.status());
    test::Stamp(*loan, label.stamp);
    return Sent{Must(caller_.Send(*std::move(loan), options)), label.id, /*forwarded=*/false,
                hasty};
  }

  void Cancel(Sent& sent) {
    sent.reply.Cancel();
    sent.cancelled = true;
    CallRecord& record = shift_.arena.RecordOf(sent.id);
    record.cancelled_ns = MonotonicNanos();
    record.cancelled = sent.id;
  }

  void CheckOutcome(Sent& sent) {
    absl::StatusOr<Frame> reply = sent.reply.Get();
    const absl::Status& why = reply.status();
    if (sent.cancelled && absl::IsCancelled(why)) return shift_.arena.Count(kCancelled);
    if (absl::IsUnavailable(why) || (sent.hasty && absl::IsDeadlineExceeded(why)) ||
        (sent.forwarded && absl::IsNotFound(why)) || shift_.Forgotten(why) ||
        (shift_.arena.scores().no_store && absl::IsCancelled(why)))
      return;
    kept_.Add(shift_.dice, Must(std::move(reply)), sent.id);
    shift_.arena.Count(sent.forwarded ? kCalledWithFrame : kCalled);
  }

  Shift& shift_;
  Caller caller_;
  absl::StatusOr<Subscriber> camera_;
  Kept kept_;
};

}  // namespace

void ServeRequests(Shift& shift) {
  while (shift.Next()) {
    if (shift.SitOut()) continue;
    const uint32_t limit = shift.dice.OneIn(3) ? 1 + shift.dice.Below(4) : 0;
    ServeAWhile(shift, Must(shift.client.Serve("service", {.max_outstanding = limit})));
  }
}

void CallWorkers(Shift& shift) {
  while (shift.Next()) {
    if (shift.SitOut()) continue;
    for (Customer customer(shift); shift.Next() && !shift.dice.OneIn(200); shift.Rest(3000))
      customer.CallABurst();
  }
}

}  // namespace tensorbroker::chaos
