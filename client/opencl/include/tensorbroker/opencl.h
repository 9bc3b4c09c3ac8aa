// Tensors as OpenCL buffers, with no copy. Link tensorbroker::opencl. It needs OpenCL 1.2.

#ifndef TENSORBROKER_OPENCL_H_
#define TENSORBROKER_OPENCL_H_

#ifndef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 300
#endif
#include <CL/cl.h>

#include <concepts>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tensorbroker/export.h"
#include "tensorbroker/tensor.h"

namespace cl {
class Buffer;
}  // namespace cl

namespace tensorbroker {
namespace internal {
class ClImporterCore;
}  // namespace internal

// How memory reached OpenCL.
enum class ClImportPath {
  kNone,            // It was OpenCL's own: see ClTensor::Create and Wrap.
  kExternalMemory,  // A dma-buf, by cl_khr_external_memory_dma_buf.
  kArmImport,       // A dma-buf, by cl_arm_import_memory_dma_buf.
  kHostPointer,     // CL_MEM_USE_HOST_PTR, on a driver that was seen not to copy.
};

// "none", "external_memory", "arm_import", "host_pointer".
TENSORBROKER_EXPORT std::string_view ClImportPathName(ClImportPath path);

struct ClMapOptions {
  cl_command_queue queue = nullptr;  // Null means the tensor's own.
  bool blocking = true;              // If not, the bytes are usable once the queue has finished.
};

// A tensor in a cl_mem. All of Tensor works on it, and whatever maps it first waits for its queue.
// `As<ClTensor>()` turns a view of it back into one. Its parameters() include "cl_context",
// "cl_mem" and "cl_import". Threads are as for Tensor.
class TENSORBROKER_EXPORT ClTensor : public Tensor {
 public:
  ClTensor() = default;

  // A new, zeroed buffer of OpenCL's own, which no other process can reach. Retains `queue`, and
  // blocks until it has finished.
  static absl::StatusOr<ClTensor> Create(TensorSpec spec, cl_command_queue queue);

  // The caller's buffer, with no copy. Retains `buffer` and `queue`, which share a context.
  static absl::StatusOr<ClTensor> Wrap(TensorSpec spec, cl_mem buffer, cl_command_queue queue);

  // For Tensor::Is and Tensor::As.
  static absl::Status TypeCheck(const Tensor& tensor);

  // The whole buffer, borrowed: the first element is offset() bytes in. Null for an empty handle.
  cl_mem get() const;
  operator cl_mem() const { return get(); }  // NOLINT(google-explicit-constructor)

  // The same, retained. It keeps the memory valid, but only a tensor keeps a stream's slot.
  template <std::same_as<cl::Buffer> Buffer>
  operator Buffer() const {  // NOLINT(google-explicit-constructor)
    return Buffer(get(), /*retainObject=*/true);
  }

  cl_command_queue queue() const;  // Borrowed.
  ClImportPath import_path() const;

  // Maps after the commands that are in the queue. Unmapping never waits. An imported dma-buf is
  // always mapped blocking.
  using Tensor::Map;
  absl::StatusOr<TensorMapping> Map(MapMode mode, const ClMapOptions& options) const;

  // Clears after the commands that are in `queue`, and blocks until that is done.
  using Tensor::Clear;
  absl::Status Clear(cl_command_queue queue) const;

  // Blocks until its queue has finished, and empties this handle. An import ends, for its copies
  // and views too, and its hold is dropped: call this before Publish, Share or Bind.
  absl::Status Finish();

 private:
  friend class Tensor;
  explicit ClTensor(Tensor tensor) : Tensor(std::move(tensor)) {}
};

// Gives tensors to one OpenCL queue. It imports each buffer of the daemon's once, so keep it for
// as long as a stream runs. Copies share the imports, and threads may share it.
class TENSORBROKER_EXPORT ClImporter {
 public:
  // Retains `queue`.
  static absl::StatusOr<ClImporter> Create(cl_command_queue queue);

  // The same memory as a cl_mem, for kernels that use it as `mode` says. It never copies: if the
  // device cannot reach the memory, the error says why. It blocks for the memory's fence, and on
  // the first import of a buffer.
  //
  // `tensor` is held until the result and its copies, views and mappings have gone, and the
  // commands that were in the queue by then have finished. The result may outlive the importer.
  absl::StatusOr<ClTensor> Import(const Tensor& tensor, MapMode mode) const;

 private:
  explicit ClImporter(std::shared_ptr<internal::ClImporterCore> core) : core_(std::move(core)) {}

  std::shared_ptr<internal::ClImporterCore> core_;
};

// Where a patch's elements are in the caller's cl_mem, which the host must be allowed to map.
struct ClPatchMemory {
  cl_mem buffer = nullptr;
  cl_command_queue queue = nullptr;
  uint64_t offset = 0;
  Dims strides = {};  // In bytes. None means dense.
};

// As Tensor::CopyPatchTo and CopyPatchFrom, for any tensor. They copy after the commands that are
// in the queue, and block until that is done.
TENSORBROKER_EXPORT absl::Status CopyPatchToCl(const Tensor& tensor, const Patch& patch,
                                               const ClPatchMemory& to);
TENSORBROKER_EXPORT absl::Status CopyPatchFromCl(const Tensor& tensor, const Patch& patch,
                                                 const ClPatchMemory& from);

}  // namespace tensorbroker

#endif  // TENSORBROKER_OPENCL_H_
