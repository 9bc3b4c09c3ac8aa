#include "client/cli/files/npy.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "client/cli/files/npy_header.h"
#include "shm/status_macros.h"

namespace tensorbroker::cli {
namespace {

void SwapByteOrder(DType dtype, absl::Span<char> elements) {
  const bool complex = dtype == DType::kComplex64 || dtype == DType::kComplex128;
  const size_t width = BitsOf(dtype) / (complex ? 16 : 8);
  for (char* number = elements.begin(); number != elements.end(); number += width) {
    std::reverse(number, number + width);
  }
}

std::vector<int64_t> FortranStrides(const NpyHeader& header) {
  std::vector<int64_t> strides = header.shape;
  int64_t stride = BitsOf(header.dtype) / 8;
  for (int64_t& entry : strides) entry = std::exchange(stride, stride * entry);
  return strides;
}

}  // namespace

absl::StatusOr<TensorSet> DecodeNpy(const FileBytes& file) {
  TB_ASSIGN_OR_RETURN(const NpyHeader header, ParseNpyHeader(file.text()));
  TensorSpec spec = {.dtype = header.dtype, .shape = header.shape};
  TB_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(LayoutOf(spec)));
  const uint64_t size = layout.tensors()[0].size;
  if (size == 0) return TensorSet::CreateLocal(layout.spec());

  const absl::Span<char> elements = file.bytes.subspan(header.size);
  if (elements.size() != size) {
    const bool truncated = elements.size() < size;
    return absl::InvalidArgumentError(
        absl::StrFormat("%s: %s needs %d bytes after the header, and there are %d",
                        truncated ? "it is truncated" : "it has more than one array, or is damaged",
                        layout.ToString(), size, elements.size()));
  }
  if (header.swapped) SwapByteOrder(header.dtype, elements);
  if (header.fortran_order) spec.strides = FortranStrides(header);
  TB_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Wrap(std::move(spec), {.data = elements.data(),
                                                                    .size = elements.size(),
                                                                    .holder = file.owner}));
  if (header.fortran_order) {
    TB_ASSIGN_OR_RETURN(tensor, tensor.Clone());
  }
  return tensor.set();
}

}  // namespace tensorbroker::cli
