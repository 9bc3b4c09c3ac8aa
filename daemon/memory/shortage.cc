#include "daemon/memory/shortage.h"

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"

namespace tensorbroker::daemon {
namespace {

constexpr char kKindPayload[] = "tensorbroker/shortage/kind";
constexpr char kPayerPayload[] = "tensorbroker/shortage/payer";

// Clang cannot link to the constructor from std::string in an Abseil that g++ built.
absl::Cord PayloadOf(absl::string_view text) { return absl::Cord(text); }

}  // namespace

absl::Status ShortageError(const std::string& message, const Shortage& shortage) {
  absl::Status status = absl::ResourceExhaustedError(message);
  status.SetPayload(kKindPayload, PayloadOf(shortage.kind));
  if (shortage.payer) status.SetPayload(kPayerPayload, PayloadOf(std::to_string(*shortage.payer)));
  return status;
}

std::optional<Shortage> ShortageOf(const absl::Status& status) {
  const auto kind = status.GetPayload(kKindPayload);
  if (!kind) return std::nullopt;
  Shortage shortage{.kind = std::string(*kind)};
  const auto payer = status.GetPayload(kPayerPayload);
  if (uid_t uid = 0; payer && absl::SimpleAtoi(std::string(*payer), &uid)) shortage.payer = uid;
  return shortage;
}

absl::Status Reworded(const absl::Status& status, const std::string& message) {
  const std::optional<Shortage> shortage = ShortageOf(status);
  return shortage ? ShortageError(message, *shortage) : absl::Status(status.code(), message);
}

}  // namespace tensorbroker::daemon
