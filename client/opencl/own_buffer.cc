// Buffers that are OpenCL's own: created, wrapped, and as the other side of a patch's copy.

#include <algorithm>
#include <mutex>

#include "client/opencl/memory.h"
#include "shm/text.h"

namespace tensorbroker {
namespace {

using internal::ClBuffer;
using internal::ClInfo;
using internal::ClOwner;
using internal::ClQueue;

// OpenCL forbids overlapping maps if one of them writes, and a tensor may have any number. So they
// share one map of the whole buffer, which writes unless the tensor cannot.
class OwnMemory final : public internal::ClMemory {
 public:
  OwnMemory(ClBuffer buffer, ClQueue queue, cl_map_flags flags)
      : ClMemory(std::move(buffer), std::move(queue)), flags_(flags) {}

  absl::StatusOr<MappedMemory> Map(MapMode /*mode*/, const ClQueue& queue, bool blocking) override {
    if (flags_ == 0) {
      return absl::FailedPreconditionError(
          "the cl_mem cannot be mapped, since it was made with CL_MEM_HOST_NO_ACCESS or "
          "CL_MEM_HOST_WRITE_ONLY");
    }
    TB_ASSIGN_OR_RETURN(const OpenMap open, Join(queue));
    cl_event event = open.event.get();
    absl::Status ready = blocking ? queue.Finish() : TB_CL(clFlush, queue.get());
    if (blocking && ready.ok()) ready = TB_CL(clWaitForEvents, 1, &event);
    if (!ready.ok()) {
      Leave(queue).IgnoreError();
      return ready;
    }
    return MappedMemory{open.data, buffer().size, [this, queue] { return Leave(queue); }};
  }

  absl::Status Finish() override { return queue().Finish(); }

 private:
  struct OpenMap {
    void* data = nullptr;
    ClOwner<cl_event> event;
  };

  absl::StatusOr<OpenMap> Join(const ClQueue& queue) {
    const std::lock_guard lock(mutex_);
    TB_RETURN_IF_ERROR(queue.Barrier());
    // The last map or unmap may be in another queue.
    cl_event event = open_.event.get();
    if (event != nullptr) {
      TB_RETURN_IF_ERROR(TB_CL(clEnqueueBarrierWithWaitList, queue.get(), 1, &event, nullptr));
    }
    if (mappings_ == 0) {
      cl_int code = CL_SUCCESS;
      void* const data = clEnqueueMapBuffer(queue.get(), buffer().mem.get(), CL_FALSE, flags_, 0,
                                            buffer().size, 0, nullptr, &event, &code);
      TB_RETURN_IF_ERROR(internal::ClStatus(code, "clEnqueueMapBuffer"));
      open_ = {data, {event, clReleaseEvent}};
    }
    ++mappings_;
    return open_;
  }

  absl::Status Leave(const ClQueue& queue) {
    const std::lock_guard lock(mutex_);
    if (--mappings_ != 0) return absl::OkStatus();
    const OpenMap open = std::exchange(open_, {});
    cl_event mapped = open.event.get();
    cl_event unmapped = nullptr;
    TB_RETURN_IF_ERROR(TB_CL(clEnqueueUnmapMemObject, queue.get(), buffer().mem.get(), open.data, 1,
                             &mapped, &unmapped));
    open_.event = {unmapped, clReleaseEvent};
    TB_RETURN_IF_ERROR(queue.Barrier());
    return TB_CL(clFlush, queue.get());
  }

  const cl_map_flags flags_;
  std::mutex mutex_;
  size_t mappings_ = 0;
  OpenMap open_;
};

absl::StatusOr<ClBuffer> RetainBuffer(cl_mem mem, cl_context context) {
  if (mem == nullptr) return absl::InvalidArgumentError("the cl_mem is null");
  TB_ASSIGN_OR_RETURN(const auto type,
                      ClInfo<cl_mem_object_type>(clGetMemObjectInfo, mem, CL_MEM_TYPE));
  if (type != CL_MEM_OBJECT_BUFFER) {
    return absl::InvalidArgumentError("the cl_mem is an image or a pipe; give a buffer");
  }
  TB_ASSIGN_OR_RETURN(cl_context own, ClInfo<cl_context>(clGetMemObjectInfo, mem, CL_MEM_CONTEXT));
  if (own != context) {
    return absl::InvalidArgumentError("the queue is of another OpenCL context than the cl_mem");
  }
  TB_ASSIGN_OR_RETURN(const size_t size, ClInfo<size_t>(clGetMemObjectInfo, mem, CL_MEM_SIZE));
  TB_RETURN_IF_ERROR(TB_CL(clRetainMemObject, mem));
  return ClBuffer{{mem, clReleaseMemObject}, size};
}

absl::StatusOr<ClTensor> WrapBuffer(TensorSpec spec, cl_mem mem, cl_command_queue command_queue,
                                    bool read_only) {
  TB_ASSIGN_OR_RETURN(const ClQueue queue, ClQueue::Retain(command_queue));
  TB_ASSIGN_OR_RETURN(const ClBuffer buffer, RetainBuffer(mem, queue.context));
  TB_ASSIGN_OR_RETURN(const auto flags,
                      ClInfo<cl_mem_flags>(clGetMemObjectInfo, mem, CL_MEM_FLAGS));
  read_only |= (flags & CL_MEM_HOST_READ_ONLY) != 0;
  cl_map_flags map_flags = read_only ? CL_MAP_READ : CL_MAP_READ | CL_MAP_WRITE;
  if ((flags & (CL_MEM_HOST_NO_ACCESS | CL_MEM_HOST_WRITE_ONLY)) != 0) map_flags = 0;
  return MakeClTensor(LayoutOf(std::move(spec)),
                      std::make_unique<OwnMemory>(buffer, queue, map_flags), read_only);
}

absl::Status CopyClPatch(const Tensor& tensor, const Patch& patch, const ClPatchMemory& memory,
                         bool to_tensor) {
  TB_ASSIGN_OR_RETURN(const Tensor view, tensor.View(patch));
  TensorSpec spec = {.dtype = view.dtype(),
                     .shape = {view.shape().begin(), view.shape().end()},
                     .strides = {memory.strides.begin(), memory.strides.end()},
                     .offset = memory.offset};
  absl::StatusOr<ClTensor> theirs =
      WrapBuffer(std::move(spec), memory.buffer, memory.queue, /*read_only=*/to_tensor);
  TB_RETURN_IF_ERROR(Annotate(theirs.status(), "the patch's OpenCL memory"));
  TB_RETURN_IF_ERROR(to_tensor ? view.CopyFrom(*theirs) : theirs->CopyFrom(view));
  return theirs->Finish();
}

}  // namespace

absl::StatusOr<ClTensor> ClTensor::Create(TensorSpec spec, cl_command_queue queue) {
  TB_ASSIGN_OR_RETURN(const ClQueue own, ClQueue::Retain(queue));
  TB_ASSIGN_OR_RETURN(const Layout layout, Layout::Create(LayoutOf(spec)));
  const size_t size = std::max<size_t>(layout.total_bytes(), 1);  // OpenCL has no empty buffer.
  const auto mem = TB_CL_CREATE(clReleaseMemObject, clCreateBuffer, own.context,
                                CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, size, nullptr);
  TB_RETURN_IF_ERROR(Annotate(mem.status(), "allocating " + FormatBytes(size)));
  const cl_uchar zero = 0;
  TB_RETURN_IF_ERROR(
      TB_CL(clEnqueueFillBuffer, queue, mem->get(), &zero, 1, 0, size, 0, nullptr, nullptr));
  TB_RETURN_IF_ERROR(own.Finish());
  return Wrap(std::move(spec), mem->get(), queue);
}

absl::StatusOr<ClTensor> ClTensor::Wrap(TensorSpec spec, cl_mem buffer, cl_command_queue queue) {
  return WrapBuffer(std::move(spec), buffer, queue, /*read_only=*/false);
}

absl::Status CopyPatchToCl(const Tensor& tensor, const Patch& patch, const ClPatchMemory& to) {
  return CopyClPatch(tensor, patch, to, /*to_tensor=*/false);
}

absl::Status CopyPatchFromCl(const Tensor& tensor, const Patch& patch, const ClPatchMemory& from) {
  return CopyClPatch(tensor, patch, from, /*to_tensor=*/true);
}

}  // namespace tensorbroker
