// The header of NumPy's .npy format, versions 1 to 3: a magic string, a version, a length and a
// Python dictionary.

#ifndef TENSORBROKER_CLIENT_CLI_FILES_NPY_HEADER_H_
#define TENSORBROKER_CLIENT_CLI_FILES_NPY_HEADER_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "tensorbroker/dtype.h"

namespace tensorbroker::cli {

struct NpyHeader {
  DType dtype = DType::kUnknown;
  std::vector<int64_t> shape = {};
  bool fortran_order = false;
  bool swapped = false;  // Whether its byte order is not this machine's.
  size_t size = 0;       // In bytes; the elements follow.
};

// UNIMPLEMENTED for an array of text.
absl::StatusOr<NpyHeader> ParseNpyHeader(std::string_view file);

// For elements in C order and this machine's byte order. Fails if NumPy has no such type.
absl::StatusOr<std::string> FormatNpyHeader(DType dtype, absl::Span<const int64_t> shape);

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_FILES_NPY_HEADER_H_
