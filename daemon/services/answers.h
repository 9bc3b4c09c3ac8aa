// The Broker service's answers, made from the ledger's records.

#ifndef TENSORBROKER_DAEMON_SERVICES_ANSWERS_H_
#define TENSORBROKER_DAEMON_SERVICES_ANSWERS_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "daemon/ledger/ledger.h"
#include "tensorbroker/v1/broker.pb.h"

namespace tensorbroker::daemon {

// Each fails if the hold is of another kind.
absl::StatusOr<v1::Grant> GrantOf(const Ledger& ledger, HoldKey hold);
absl::StatusOr<v1::Attachment> AttachmentOf(const Ledger& ledger, HoldKey hold);
absl::StatusOr<v1::Table> TableOf(const Ledger& ledger, HoldKey hold, uint64_t since);

// `since` and `channel` are as in UpdateServiceRequest.
absl::StatusOr<v1::ServiceTable> ServiceTableOf(const Ledger& ledger, HoldKey hold, uint64_t since,
                                                uint64_t channel);
v1::ListResponse ListFor(const Ledger& ledger, ClientId client, const v1::ListRequest& request);

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SERVICES_ANSWERS_H_
