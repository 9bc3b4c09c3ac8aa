#include "client/src/patterns/service_protocol.h"

#include "absl/strings/numbers.h"
#include "shm/format.h"
#include "shm/os/random.h"

namespace tensorbroker::internal {

absl::Status CheckServiceName(std::string_view service) {
  constexpr size_t kMaxBytes = 180;  // Its streams' names add to it.
  TB_RETURN_IF_ERROR(wire::CheckName(service));
  if (service.size() <= kMaxBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(
      Sprintf("a service's name may have %d bytes, and this has %d", kMaxBytes, service.size()));
}

std::string NewServiceId() { return Sprintf("%016x", RandomId()); }

std::string WorkerIn(const std::string& name) { return name.substr(name.rfind('/') + 1); }

uint32_t OutstandingIn(const std::string& name) {
  const std::string worker = WorkerIn(name);
  uint32_t most = 0;
  return absl::SimpleAtoi(worker.substr(0, worker.find('-')), &most) && most <= kMaxOutstanding
             ? most
             : 0;
}

absl::StatusOr<std::shared_ptr<Channel>> Channel::Create(Session& session, const Options& options) {
  const uint32_t most = options.max_outstanding;
  const uint32_t loans = most + (options.carries_errors ? 1 : 0);
  const StreamOptions stream{.layout = LayoutOf({DType::kUint8, {1}}),
                             .depth = most,
                             .loans = loans,
                             .slots = most + loans + kHeldFactor * most,
                             .memory = options.memory};
  TB_ASSIGN_OR_RETURN(auto core, PublisherControl::Attach(session, session.UsualTimes(),
                                                          options.name, stream, options.role));
  return MakeUninheritable<Channel>(std::move(core), most);
}

absl::StatusOr<std::optional<Loan>> Channel::TryAcquire(const Layout& layout) {
  if (layout.empty()) return absl::InvalidArgumentError("the layout is empty");
  TB_ASSIGN_OR_RETURN(Loan loan, core_->Acquire(absl::ZeroDuration()));
  if (loan.layout() == layout) [[likely]]
    return loan;
  if (!loan.SetLayout(layout).ok()) return std::nullopt;
  core_->TrySetLayout(layout).IgnoreError();  // The next is likely to have it too.
  return loan;
}

absl::StatusOr<Loan> Channel::Acquire(const Layout& layout) {
  while (true) {
    std::unique_lock lock(mutex_);
    if (core_->data_path().loans_out() >= max_outstanding_) {
      return absl::ResourceExhaustedError(
          Sprintf("this worker has %d loans for this caller, which is its max_outstanding; "
                  "drop one, or the "
                  "views and mappings of an earlier reply",
                  max_outstanding_));
    }
    TB_ASSIGN_OR_RETURN(std::optional<Loan> loan, TryAcquire(layout));
    if (loan) return *std::move(loan);
    lock.unlock();
    TB_RETURN_IF_ERROR(core_->SetLayout(layout));
  }
}

absl::Status Channel::SendError(const absl::Status& error, uint64_t request) {
  PublisherDataPath& state = core_->data_path();
  const std::string_view text(error.message().data(), error.message().size());
  const std::lock_guard lock(mutex_);
  TB_ASSIGN_OR_RETURN(Loan loan, core_->Acquire(absl::ZeroDuration()));
  return state
      .Publish(loan, {.timestamp_ns = 0,
                      .source = {static_cast<uint64_t>(error.code()), request},
                      .user_data = text.substr(0, kMaxUserData)})
      .status();
}

}  // namespace tensorbroker::internal
