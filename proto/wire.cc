#include "proto/wire.h"

#include <string>

#include "shm/format.h"
#include "shm/text.h"

namespace tensorbroker::wire {
namespace {

constexpr uint32_t kWireVersion = 2;
constexpr size_t kMaxReleaseBytes = 32;

std::string DescribeVersions(const v1::Versions& versions) {
  return Sprintf("%s (wire protocol %d, stream layout %d)", ReleaseOf(versions), versions.wire(),
                 versions.stream_layout());
}

}  // namespace

v1::Versions OwnVersions() {
  v1::Versions versions;
  versions.set_wire(kWireVersion);
  versions.set_stream_layout(stream::kLayoutVersion);
  versions.set_release(TENSORBROKER_VERSION);
  return versions;
}

std::string ReleaseOf(const v1::Versions& versions) {
  if (versions.release().empty()) return "unknown";
  return Escape(versions.release().substr(0, kMaxReleaseBytes));
}

absl::Status CheckVersions(const v1::Versions& library, const v1::Versions& daemon) {
  if (library.wire() == daemon.wire() && library.stream_layout() == daemon.stream_layout()) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(
      Sprintf("libtensorbroker %s cannot work with tensorbrokerd %s; upgrade the older",
              DescribeVersions(library), DescribeVersions(daemon)));
}

absl::Status CheckName(std::string_view name) {
  if (name.empty() || name.size() > kMaxNameBytes) {
    return absl::InvalidArgumentError(
        Sprintf("a name must have 1 to %d bytes, and this has %d", kMaxNameBytes, name.size()));
  }
  if (!IsPlainText(name)) {
    return absl::InvalidArgumentError(
        Sprintf("the name %s must be UTF-8 with no control character", Quote(name)));
  }
  return absl::OkStatus();
}

absl::Status CheckClientName(std::string_view name) {
  if (name.size() > kMaxClientNameBytes) {
    return absl::InvalidArgumentError(Sprintf("a client's name may have %d bytes, and this has %d",
                                              kMaxClientNameBytes, name.size()));
  }
  return name.empty() ? absl::OkStatus() : CheckName(name);
}

v1::Outcome ToOutcome(const absl::Status& status) {
  v1::Outcome outcome;
  outcome.set_code(status.raw_code());
  outcome.set_message(std::string(status.message()));
  return outcome;
}

absl::Status FromOutcome(const v1::Outcome& outcome) {
  return {static_cast<absl::StatusCode>(outcome.code()), outcome.message()};
}

}  // namespace tensorbroker::wire
