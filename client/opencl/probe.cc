// CL_MEM_USE_HOST_PTR lets a driver keep a copy, and no query says whether it does. So we look:
// a kernel must see what the host writes, and the host what it writes, with no map in between.

#include <sys/mman.h>
#include <unistd.h>

#include "client/opencl/device.h"
#include "shm/os/unique_fd.h"

namespace tensorbroker::internal {
namespace {

absl::StatusOr<ClOwner<cl_kernel>> BuildEcho(const ClQueue& queue) {
  const char* source =
      "kernel void echo(global const uchar* from, global uchar* to) { *to = *from; }";
  TB_ASSIGN_OR_RETURN(const ClOwner<cl_program> program,
                      TB_CL_CREATE(clReleaseProgram, clCreateProgramWithSource, queue.context, 1,
                                   &source, nullptr));
  TB_RETURN_IF_ERROR(TB_CL(clBuildProgram, program.get(), 1, &queue.device, "", nullptr, nullptr));
  return TB_CL_CREATE(clReleaseKernel, clCreateKernel, program.get(), "echo");
}

// In a queue of its own, since the caller's may be waiting for something.
absl::StatusOr<ClOwner<cl_command_queue>> CreateProbeQueue(const ClQueue& like) {
  return TB_CL_CREATE(clReleaseCommandQueue, clCreateCommandQueue, like.context, like.device, 0);
}

absl::StatusOr<bool> Echoes(const ClQueue& like, uint8_t* from, uint8_t* to, size_t size) {
  TB_ASSIGN_OR_RETURN(const ClOwner<cl_command_queue> queue, CreateProbeQueue(like));
  TB_ASSIGN_OR_RETURN(const ClOwner<cl_kernel> echo, BuildEcho(like));
  TB_ASSIGN_OR_RETURN(const ClOwner<cl_mem> input,
                      TB_CL_CREATE(clReleaseMemObject, clCreateBuffer, like.context,
                                   CL_MEM_READ_ONLY | CL_MEM_USE_HOST_PTR, size, from));
  TB_ASSIGN_OR_RETURN(const ClOwner<cl_mem> output,
                      TB_CL_CREATE(clReleaseMemObject, clCreateBuffer, like.context,
                                   CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR, size, to));
  TB_RETURN_IF_ERROR(SetClArgument(echo.get(), 0, input.get()));
  TB_RETURN_IF_ERROR(SetClArgument(echo.get(), 1, output.get()));
  // More than once, since a driver may take its copy at the first use.
  for (uint8_t value = 1; value <= 3; ++value) {
    *from = value;
    const size_t one = 1;
    TB_RETURN_IF_ERROR(TB_CL(clEnqueueNDRangeKernel, queue.get(), echo.get(), 1, nullptr, &one,
                             &one, 0, nullptr, nullptr));
    TB_RETURN_IF_ERROR(TB_CL(clFinish, queue.get()));
    if (*to != value) return false;
  }
  return true;
}

}  // namespace

absl::StatusOr<bool> SharesHostMemory(const ClQueue& like, size_t address_unit, size_t size_unit) {
  const size_t page = getpagesize();
  const size_t each = 4 * page;
  void* const scratch =
      mmap(nullptr, 2 * each, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (scratch == MAP_FAILED) return SystemError("mmap");
  uint8_t* const from = static_cast<uint8_t*>(scratch) + address_unit;
  absl::StatusOr<bool> shares = Echoes(like, from, from + each, page + size_unit);
  munmap(scratch, 2 * each);
  return shares;
}

}  // namespace tensorbroker::internal
