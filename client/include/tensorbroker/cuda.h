// Tensors on an NVIDIA GPU. It needs no CUDA header, and opens the driver at first use. See
// docs/cuda.md.

#ifndef TENSORBROKER_CUDA_H_
#define TENSORBROKER_CUDA_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tensorbroker/export.h"
#include "tensorbroker/publisher.h"
#include "tensorbroker/tensor_set.h"

struct CUstream_st;

namespace tensorbroker {

// A cudaStream_t or a CUstream. Null is the legacy default stream of the tensor's GPU.
using CudaStream = CUstream_st*;

struct CudaPointer {
  void* data = nullptr;  // The first element. The strides are the tensor's.
  int device = 0;        // As this process numbers its GPUs.
};

// Where a kernel finds a tensor in "cuda" memory, or one in "shm", which is registered with the
// thread's present GPU. That happens once for each buffer or slot, and may block. The pointer is
// good while the tensor is held, and is read-only unless that is writable.
TENSORBROKER_EXPORT absl::StatusOr<CudaPointer> GetCudaPointer(const Tensor& tensor, MapMode mode);

// Empties `loan`, and publishes it once the work that is on `stream` now has finished. It does not
// block, and a publisher's frames keep the order of these calls. If that work or the publishing
// fails, the frame is dropped, and the next of these two calls gives the error. After an error
// here, the loan is still the caller's.
TENSORBROKER_EXPORT absl::Status PublishAfter(Publisher& publisher, Loan&& loan, CudaStream stream,
                                              const PublishOptions& options = {});

// Waits until those frames have been published. Call it before Publish or End, which would overtake
// them, and before the process exits.
TENSORBROKER_EXPORT absl::Status AwaitPublished(Publisher& publisher, absl::Duration timeout);

// Holds a frame, or any set, until the work that is on `stream` now has finished, so that the
// caller can drop its own handles at once. It does not block. The frame counts against max_held
// until then, and a Receive that needs its place waits for it.
TENSORBROKER_EXPORT absl::Status ReleaseAfter(const TensorSet& set, CudaStream stream);

// Waits for all of this process's work on the set's GPU, as before Share, Bind, Send or Reply.
TENSORBROKER_EXPORT absl::Status SynchronizeCuda(const TensorSet& set);

}  // namespace tensorbroker

#endif  // TENSORBROKER_CUDA_H_
