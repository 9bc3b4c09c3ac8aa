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

absl::Status CheckNpySize(const NpyHeader& header, uint64_t size) {
  TB_ASSIGN_OR_RETURN(const Layout layout,
                      Layout::Create(LayoutOf({.dtype = header.dtype, .shape = header.shape})));
  const uint64_t needed = layout.tensors()[0].size;
  if (size == needed || needed == 0) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s: %s needs %d bytes after the header, and there are %d",
      size < needed ? "it is truncated" : "it has more than one array, or is damaged",
      layout.ToString(), needed, size));
}

absl::Status PutInOrder(const NpyHeader& header, absl::Span<char> elements) {
  if (header.swapped) SwapByteOrder(header.dtype, elements);
  if (!header.fortran_order || elements.empty()) return absl::OkStatus();
  TB_ASSIGN_OR_RETURN(const Tensor tensor,
                      Tensor::Wrap({.dtype = header.dtype, .shape = header.shape},
                                   {.data = elements.data(), .size = elements.size()}));
  return tensor.CopyFrom(elements.data(), elements.size(), FortranStrides(header));
}

absl::StatusOr<TensorSet> DecodeNpy(const FileBytes& file) {
  TB_ASSIGN_OR_RETURN(const NpyHeader header, ParseNpyHeader(file.text()));
  const absl::Span<char> elements = file.bytes.subspan(header.size);
  TB_RETURN_IF_ERROR(CheckNpySize(header, elements.size()));
  LayoutSpec spec = LayoutOf({.dtype = header.dtype, .shape = header.shape});
  if (std::ranges::count(header.shape, 0) != 0) return TensorSet::CreateLocal(std::move(spec));
  TB_RETURN_IF_ERROR(PutInOrder(header, elements));
  return TensorSet::Wrap(
      std::move(spec), {{.data = elements.data(), .size = elements.size(), .holder = file.owner}});
}

}  // namespace tensorbroker::cli
