#include "client/cli/files/elements.h"

#include <utility>

#include "shm/status_macros.h"

namespace tensorbroker::cli {

absl::StatusOr<TensorSet> OnHost(const TensorSet& set) {
  bool on_gpu = false;
  for (size_t buffer = 0; buffer < set.layout().buffers().size(); ++buffer)
    on_gpu |= IsOnGpu(set.memory(buffer));
  if (!on_gpu) return set;
  TB_ASSIGN_OR_RETURN(TensorSet copy, TensorSet::CreateLocal(set.layout().spec()));
  TB_RETURN_IF_ERROR(copy.CopyFrom(set));
  return copy;
}

absl::StatusOr<DenseElements> DenseElements::Of(const Tensor& tensor) {
  Tensor dense = tensor;
  if ((!tensor.is_contiguous() || IsOnGpu(tensor.memory())) && !tensor.is_tiled()) {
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
