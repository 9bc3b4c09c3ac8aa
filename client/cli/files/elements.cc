#include "client/cli/files/elements.h"

#include <utility>

#include "shm/status_macros.h"

namespace tensorbroker::cli {

absl::StatusOr<DenseElements> DenseElements::Of(const Tensor& tensor) {
  Tensor dense = tensor;
  if (!tensor.is_contiguous() && !tensor.is_tiled()) {
    // Not Contiguous(), which would charge the copy to the daemon's budget.
    TB_ASSIGN_OR_RETURN(
        dense, Tensor::CreateLocal({.dtype = tensor.dtype(), .shape = tensor.spec().shape}));
    TB_RETURN_IF_ERROR(dense.CopyFrom(tensor));
  }
  TB_ASSIGN_OR_RETURN(TensorMapping mapping, dense.Map(MapMode::kRead));
  const std::string_view bytes(reinterpret_cast<const char*>(mapping.data()), dense.byte_size());
  return DenseElements{std::move(mapping), bytes};
}

}  // namespace tensorbroker::cli
