// Whether the peers of a stream have the features that it needs. Each refusal is
// FAILED_PRECONDITION, and names the features and both releases.

#ifndef TENSORBROKER_DAEMON_LEDGER_FEATURES_H_
#define TENSORBROKER_DAEMON_LEDGER_FEATURES_H_

#include <string>

#include "absl/status/status.h"
#include "tensorbroker/v1/broker.pb.h"
#include "tensorbroker/v1/state.pb.h"

namespace tensorbroker::daemon {

// Of a client's record or a stream's. Only release 0.1.0 saved them without one.
template <typename Record>
std::string RecordedRelease(const Record& record) {
  return record.release().empty() ? "0.1.0" : record.release();
}

// The daemon and `publisher` must both have what `request` needs.
absl::Status CheckRequestedFeatures(const v1::CreateStreamRequest& request,
                                    const v1::ClientRecord& publisher);

// A client that subscribes or takes over must have what the stream needs.
absl::Status CheckJoinerFeatures(const v1::StreamRecord& stream, const v1::ClientRecord& joiner);

// A subscriber that is seated already must have what a takeover needs.
absl::Status CheckSeatedFeatures(const v1::CreateStreamRequest& request,
                                 const v1::ClientRecord& publisher,
                                 const v1::ClientRecord& subscriber);

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_LEDGER_FEATURES_H_
