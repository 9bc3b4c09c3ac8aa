// Error handling that several operations share.

#ifndef TENSORBROKER_CLIENT_SRC_TENSOR_ERRORS_H_
#define TENSORBROKER_CLIENT_SRC_TENSOR_ERRORS_H_

#include "absl/status/status.h"
#include "tensorbroker/mapping.h"

namespace tensorbroker::internal {

inline absl::Status EmptyHandleError() {
  return absl::FailedPreconditionError("the handle is empty: it was never set, or was moved from");
}

inline absl::Status ReadOnlyError() {
  return absl::PermissionDeniedError(
      "the memory is read-only through this handle; use kRead, or write to a Clone");
}

inline absl::Status TiledError() {
  return absl::FailedPreconditionError(
      "the tensor is tiled, so strides do not say where its elements are; Map gives its raw bytes");
}

// Unmaps both, and gives the first failure.
inline absl::Status UnmapBoth(Mapping& a, Mapping& b) {
  absl::Status status = a.Unmap();
  status.Update(b.Unmap());
  return status;
}

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_TENSOR_ERRORS_H_
