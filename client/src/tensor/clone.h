// Copies into memory that the caller chooses.

#ifndef TENSORBROKER_CLIENT_SRC_TENSOR_CLONE_H_
#define TENSORBROKER_CLIENT_SRC_TENSOR_CLONE_H_

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/src/tensor/storage.h"

namespace tensorbroker::internal {

// Gives writable memory with the layout.
using Allocate = absl::FunctionRef<absl::StatusOr<StorageRef>(const Layout&)>;

// A tensor's copy is dense, and a set's has the same layout.
absl::StatusOr<Tensor> CloneInto(const Tensor& source, Allocate allocate);
absl::StatusOr<TensorSet> CloneInto(const TensorSet& source, Allocate allocate);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_TENSOR_CLONE_H_
