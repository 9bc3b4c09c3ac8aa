// What the library and the daemon agree on, besides the messages themselves.

#ifndef TENSORBROKER_PROTO_WIRE_H_
#define TENSORBROKER_PROTO_WIRE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "shm/stream/geometry.h"
#include "tensorbroker/v1/common.pb.h"
#include "tensorbroker/v1/link.pb.h"

// Each method of the Broker service, with its response. Its request is named after it.
#define TB_BROKER_METHODS(X)   \
  X(Allocate, Grant)           \
  X(Redeem, Grant)             \
  X(Open, Grant)               \
  X(Release, ReleaseResponse)  \
  X(Share, ShareResponse)      \
  X(Bind, BindResponse)        \
  X(Unbind, UnbindResponse)    \
  X(List, ListResponse)        \
  X(CreateStream, Attachment)  \
  X(Subscribe, Attachment)     \
  X(UpdateTable, Table)        \
  X(UpdateSeat, Table)         \
  X(KeepFrame, Grant)          \
  X(AdoptStream, Attachment)   \
  X(ReclaimSeat, Attachment)   \
  X(Serve, ServiceTable)       \
  X(OpenChannel, ServiceTable) \
  X(UpdateService, ServiceTable)

namespace tensorbroker::wire {

inline constexpr char kTokenKey[] = "tensorbroker-token";
inline constexpr size_t kMaxNameBytes = 255;
inline constexpr size_t kMaxClientNameBytes = 64;
// Calls of one client that may wait or allocate at once.
inline constexpr size_t kMaxPendingCalls = 256;
// Holds that one Release may drop.
inline constexpr size_t kMaxReleases = 16384;
// Descriptors that one call may import.
inline constexpr size_t kMaxImports = 1024;
// Of an encoded Story.
inline constexpr size_t kMaxStoryBytes = 320 << 10;
// How many frames a subscriber has room for until it asks for more.
inline constexpr uint32_t kFirstRoom = 2;

v1::Versions OwnVersions();

// The release that a peer states, cut short and escaped so that it is fit to keep and to print.
std::string ReleaseOf(const v1::Versions& versions);

// FAILED_PRECONDITION, naming both, unless they can work together.
absl::Status CheckVersions(const v1::Versions& library, const v1::Versions& daemon);

// For names and streams. The library checks too, since Protobuf cannot send text that is not UTF-8.
absl::Status CheckName(std::string_view name);
absl::Status CheckClientName(std::string_view name);

inline absl::StatusOr<stream::Geometry> ToGeometry(const v1::Geometry& geometry) {
  return stream::Geometry::Create(geometry.depth(), geometry.loans(), geometry.slots());
}

v1::Outcome ToOutcome(const absl::Status& status);
absl::Status FromOutcome(const v1::Outcome& outcome);

}  // namespace tensorbroker::wire

#endif  // TENSORBROKER_PROTO_WIRE_H_
