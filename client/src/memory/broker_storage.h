// Storage that is one hold on the daemon's buffers.

#ifndef TENSORBROKER_CLIENT_SRC_MEMORY_BROKER_STORAGE_H_
#define TENSORBROKER_CLIENT_SRC_MEMORY_BROKER_STORAGE_H_

#include <string>
#include <vector>

#include "client/src/session/session.h"
#include "client/src/tensor/storage.h"

namespace tensorbroker::internal {

// The selection's buffers are numbered through those of `holds`, in turn.
absl::StatusOr<std::string> ShareHolds(absl::Span<const Hold> holds, const Selection& selection,
                                       Access access, absl::Duration lifetime);
absl::StatusOr<uint64_t> BindHolds(absl::Span<const Hold> holds, const Selection& selection,
                                   std::string_view name, const Permissions& permissions);

// Maps what a call has granted.
absl::StatusOr<StorageRef> MapGrant(absl::StatusOr<Held<v1::Grant>> granted);

absl::StatusOr<StorageRef> AllocateInBroker(Session& session, CallTimes times, const Layout& layout,
                                            const std::vector<std::string>& memory);

// It may be one of the Spares, with an earlier clone in it.
absl::StatusOr<StorageRef> AllocateForCloneOfFrame(Connector& connector, const Layout& layout);

absl::StatusOr<StorageRef> ImportIntoBroker(Session& session, CallTimes times, const Layout& layout,
                                            absl::Span<const int> fds);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_MEMORY_BROKER_STORAGE_H_
