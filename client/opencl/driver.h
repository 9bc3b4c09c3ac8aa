// OpenCL's C API with owners and statuses. The C++ bindings are not used, since their inline
// functions change with macros that the program which links us may set otherwise.

#ifndef TENSORBROKER_CLIENT_OPENCL_DRIVER_H_
#define TENSORBROKER_CLIENT_OPENCL_DRIVER_H_

#include <memory>
#include <type_traits>

#include "absl/strings/str_format.h"
#include "shm/status_macros.h"
#include "tensorbroker/opencl.h"

namespace tensorbroker::internal {

template <typename Handle>
using ClOwner = std::shared_ptr<std::remove_pointer_t<Handle>>;

inline absl::Status ClStatus(cl_int code, const char* call) {
  if (code == CL_SUCCESS) return absl::OkStatus();
  const bool full = code <= CL_MEM_OBJECT_ALLOCATION_FAILURE && code >= CL_OUT_OF_HOST_MEMORY;
  return absl::Status(full                       ? absl::StatusCode::kResourceExhausted
                      : code <= CL_INVALID_VALUE ? absl::StatusCode::kInvalidArgument
                                                 : absl::StatusCode::kInternal,
                      absl::StrFormat("%s failed with OpenCL error %d", call, code));
}

#define TB_CL(function, ...) ::tensorbroker::internal::ClStatus(function(__VA_ARGS__), #function)

// Calls a function whose last parameter is its error code, and owns what it makes.
template <typename Handle, typename Function, typename... Args>
absl::StatusOr<ClOwner<Handle>> ClCreate(cl_int (*release)(Handle), const char* call,
                                         Function create, Args... args) {
  cl_int code = CL_SUCCESS;
  const Handle handle = create(args..., &code);
  TB_RETURN_IF_ERROR(ClStatus(code, call));
  return ClOwner<Handle>(handle, release);
}

#define TB_CL_CREATE(release, function, ...) \
  ::tensorbroker::internal::ClCreate(release, #function, function, __VA_ARGS__)

// NOLINTBEGIN(bugprone-sizeof-expression,bugprone-multi-level-implicit-pointer-conversion)
// One value of a fixed size, which may be a handle, from a clGet...Info function.
template <typename T, typename Query, typename Handle>
absl::StatusOr<T> ClInfo(Query query, Handle handle, cl_uint name) {
  T value = {};
  TB_RETURN_IF_ERROR(ClStatus(query(handle, name, sizeof(value), &value, nullptr), "a query"));
  return value;
}

inline absl::Status SetClArgument(cl_kernel kernel, cl_uint index, cl_mem buffer) {
  return TB_CL(clSetKernelArg, kernel, index, sizeof(buffer), &buffer);
}
// NOLINTEND(bugprone-sizeof-expression,bugprone-multi-level-implicit-pointer-conversion)

// A retained queue, which keeps its context and device alive.
struct ClQueue {
  static absl::StatusOr<ClQueue> Retain(cl_command_queue queue) {
    if (queue == nullptr) return absl::InvalidArgumentError("the OpenCL queue is null");
    TB_RETURN_IF_ERROR(TB_CL(clRetainCommandQueue, queue));
    ClQueue own = {.owner = {queue, clReleaseCommandQueue}};
    TB_ASSIGN_OR_RETURN(own.context,
                        ClInfo<cl_context>(clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT));
    TB_ASSIGN_OR_RETURN(own.device,
                        ClInfo<cl_device_id>(clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE));
    return own;
  }

  cl_command_queue get() const { return owner.get(); }

  // Keeps later commands after earlier ones, in an out-of-order queue too.
  absl::Status Barrier() const {
    return TB_CL(clEnqueueBarrierWithWaitList, get(), 0, nullptr, nullptr);
  }

  absl::Status Finish() const { return TB_CL(clFinish, get()); }

  ClOwner<cl_command_queue> owner;
  cl_context context = nullptr;
  cl_device_id device = nullptr;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_OPENCL_DRIVER_H_
