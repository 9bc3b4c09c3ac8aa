// Exchanges tensors with libraries that use DLPack, with no copy. This header does not need
// DLPack's own.

#ifndef TENSORBROKER_DLPACK_H_
#define TENSORBROKER_DLPACK_H_

#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tensorbroker/cuda.h"
#include "tensorbroker/export.h"
#include "tensorbroker/tensor.h"

struct DLManagedTensor;
struct DLManagedTensorVersioned;

namespace tensorbroker {

struct DlpackOptions {
  // Tells the consumer that the tensor is a copy which was made for it, and is nobody else's.
  bool is_copy = false;
  // Promises that the consumer never writes. Read-only memory is then exported as it is, with the
  // read-only flag, and so a dma-buf is not copied.
  bool never_written = false;
  // Not API; see Mapping::KeepForArray.
  bool keep_for_array = false;
  // Exports shared memory as a CUDA tensor, as GetCudaPointer does. CUDA memory always is one.
  bool on_gpu = false;
  // The CUDA stream that the consumer works on. After the deleter is called, a CUDA tensor stays
  // held until the work queued on that stream by then has finished. With no stream, the consumer
  // must wait for its work before it calls the deleter.
  std::optional<CudaStream> stream = CudaStream{};
};

// FAILED_PRECONDITION if DLPack cannot describe `tensor`: it has a 4-bit integer type, is tiled,
// or has a stride that is not a whole number of elements. A float of under 8 bits goes in lanes, as
// torch's float4_e2m1fn_x2 does, so each row must have whole bytes.
TENSORBROKER_EXPORT absl::Status CheckDlpack(const Tensor& tensor);

// Exports `tensor` as a DLPack 1.1 CPU or CUDA tensor. Consumers such as torch ignore the read-only
// flag, so the CPU gets read-only memory through MapCopyOnWrite. A GPU gets it with the flag, and a
// kernel that writes it fails. The result owns a mapping, so this blocks as Map does. The memory
// stays valid until the caller or the consumer calls the result's deleter: once, on any thread.
TENSORBROKER_EXPORT absl::StatusOr<DLManagedTensorVersioned*> ExportDlpack(
    const Tensor& tensor, const DlpackOptions& options = {});

// The same for a consumer from before DLPack 1.0, which has no flags.
TENSORBROKER_EXPORT absl::StatusOr<DLManagedTensor*> ExportLegacyDlpack(
    const Tensor& tensor, const DlpackOptions& options = {});

// For a program that will map much memory copy-on-write, as the Python package does. Each buffer
// that is opened from now on takes a second mapping, and MapCopyOnWrite then needs no daemon for it
// on Linux 5.13 and later.
TENSORBROKER_EXPORT void ExpectCopyOnWrite();

// These call the deleter, for an export that no consumer took.
TENSORBROKER_EXPORT void DeleteDlpack(DLManagedTensorVersioned* exported);
TENSORBROKER_EXPORT void DeleteDlpack(DLManagedTensor* exported);

// Wraps another library's CPU or CUDA tensor as external memory. The result owns `source`, and
// calls its deleter on the thread that drops the last handle. After an error the caller still owns
// `source`. INVALID_ARGUMENT for another device's memory, a negative stride, or a type that has no
// DType.
TENSORBROKER_EXPORT absl::StatusOr<Tensor> ImportDlpack(DLManagedTensorVersioned* source);
TENSORBROKER_EXPORT absl::StatusOr<Tensor> ImportLegacyDlpack(DLManagedTensor* source);

}  // namespace tensorbroker

#endif  // TENSORBROKER_DLPACK_H_
