// Allocation on first use.

#ifndef TENSORBROKER_CLIENT_SRC_TENSOR_LAZY_STORAGE_H_
#define TENSORBROKER_CLIENT_SRC_TENSOR_LAZY_STORAGE_H_

#include <functional>

#include "absl/status/statusor.h"
#include "client/src/tensor/storage.h"

namespace tensorbroker::internal {

// `allocate` gives writable memory with `layout`. Each use calls it, one at a time, until it has
// succeeded once.
StorageRef MakeLazyStorage(Layout layout, StorageKind kind,
                           std::function<absl::StatusOr<StorageRef>()> allocate);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_TENSOR_LAZY_STORAGE_H_
