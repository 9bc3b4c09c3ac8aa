// Waiting for all of this process's GPU work, on streams that the library has never been shown.
//
// cuCtxSynchronize does that, but it breaks the capture of a graph on any thread, even in the
// relaxed mode. cuMemFree is allowed in that mode, and waits too. Since cuda.h says only that it
// "may" wait, each process tests that once, and uses cuCtxSynchronize if its driver does not.

#ifndef TENSORBROKER_SHM_CUDA_BARRIER_H_
#define TENSORBROKER_SHM_CUDA_BARRIER_H_

#include "absl/status/statusor.h"
#include "shm/cuda/driver.h"

namespace tensorbroker::cuda {

// Whether this driver's cuMemFree waits for every stream. The first call takes 50 ms or more.
absl::StatusOr<bool> FreeWaitsForStreams(Context context);

// Blocks until the work that is queued in `context` now has finished. It fails if that work has.
absl::Status AwaitContext(Context context);

// The same for each GPU on which this process has a context. Work that has failed has finished.
void AwaitEveryGpu();

}  // namespace tensorbroker::cuda

#endif  // TENSORBROKER_SHM_CUDA_BARRIER_H_
