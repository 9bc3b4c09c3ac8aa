#include "daemon/ledger/features.h"

#include "absl/strings/str_format.h"
#include "daemon/ledger/rights.h"
#include "proto/wire.h"
#include "shm/text.h"

namespace tensorbroker::daemon {

absl::Status CheckRequestedFeatures(const v1::CreateStreamRequest& request,
                                    const v1::ClientRecord& publisher) {
  const v1::Versions own = wire::OwnVersions();
  if (const wire::Features missing = request.features() & ~own.features(); missing != 0) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "stream %s, from libtensorbroker %s, needs features that tensorbrokerd %s lacks (%s); "
        "upgrade the daemon",
        Quote(request.name()), RecordedRelease(publisher), own.release(),
        wire::FeatureNames(missing)));
  }
  if (const wire::Features missing = request.features() & ~publisher.features(); missing != 0) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "stream %s needs features that tensorbrokerd %s has and this client's libtensorbroker %s "
        "lacks (%s); upgrade the library, or connect again",
        Quote(request.name()), own.release(), RecordedRelease(publisher),
        wire::FeatureNames(missing)));
  }
  return absl::OkStatus();
}

absl::Status CheckJoinerFeatures(const v1::StreamRecord& stream, const v1::ClientRecord& joiner) {
  const wire::Features missing = stream.features() & ~joiner.features();
  if (missing == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "stream %s, from libtensorbroker %s, needs features that this client's libtensorbroker %s "
      "lacks (%s); upgrade the library",
      Quote(stream.name()), RecordedRelease(stream), RecordedRelease(joiner),
      wire::FeatureNames(missing)));
}

absl::Status CheckSeatedFeatures(const v1::CreateStreamRequest& request,
                                 const v1::ClientRecord& publisher,
                                 const v1::ClientRecord& subscriber) {
  const wire::Features missing = request.features() & ~subscriber.features();
  if (missing == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "stream %s, from libtensorbroker %s, would need features that its subscriber %s with "
      "libtensorbroker %s lacks (%s); upgrade or end that subscriber",
      Quote(request.name()), RecordedRelease(publisher), Describe(subscriber.process()),
      RecordedRelease(subscriber), wire::FeatureNames(missing)));
}

}  // namespace tensorbroker::daemon
