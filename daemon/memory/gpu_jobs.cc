#include "daemon/memory/gpu_jobs.h"

#include <utility>

#include "shm/cuda/memory.h"
#include "shm/status_macros.h"
#include "shm/vulkan/memory.h"

namespace tensorbroker::daemon {
namespace {

absl::StatusOr<Memory> DoCudaJob(const GpuJob& job) {
  TB_ASSIGN_OR_RETURN(const cuda::Device device, cuda::Device::Identify(static_cast<int>(job.gpu)));
  size_t own_bytes = 0;
  if (!device.Has(cuda::kAttributeIntegrated)) {
    TB_RETURN_IF_ERROR(TB_CUDA(cuDeviceTotalMem, &own_bytes, device.handle));
  }
  Memory memory;
  uint64_t size = job.size;
  if (job.type == GpuJob::Type::kDescribeCuda) {
    TB_ASSIGN_OR_RETURN(size, cuda::Granularity(device));
  } else {
    // The context is kept for the next job, unless it would lock this job's client out.
    if (device.Attribute(cuda::kAttributeComputeMode) == cuda::kComputeModeShared) {
      TB_RETURN_IF_ERROR(cuda::Device::Open(device.ordinal).status());
    }
    TB_ASSIGN_OR_RETURN(memory.fd, cuda::Allocate(device, size));
  }
  memory.backing.set_type(v1::Backing::CUDA);
  v1::CudaMemory& message = *memory.backing.mutable_cuda();
  message.set_device_uuid(device.uuid.data(), device.uuid.size());
  message.set_allocation_size(size);
  message.set_gpu_bytes(own_bytes);
  return memory;
}

absl::StatusOr<Memory> DoVulkanJob(const GpuJob& job) {
  TB_ASSIGN_OR_RETURN(vulkan::Exported exported, vulkan::Allocate(job.gpu, job.size));
  Memory memory{std::move(exported.fd)};
  memory.backing.set_type(v1::Backing::VULKAN);
  const VulkanMemory& made = exported.memory;
  v1::VulkanMemory& message = *memory.backing.mutable_vulkan();
  message.set_device_uuid(made.device_uuid.data(), made.device_uuid.size());
  message.set_driver_uuid(made.driver_uuid.data(), made.driver_uuid.size());
  message.set_allocation_size(made.allocation_size);
  message.set_memory_type(made.memory_type);
  message.set_buffer_size(made.buffer_size);
  message.set_buffer_usage(made.buffer_usage);
  message.set_dedicated(made.dedicated);
  return memory;
}

}  // namespace

absl::StatusOr<Memory> DoGpuJob(const GpuJob& job) {
  return job.type == GpuJob::Type::kAllocateVulkan ? DoVulkanJob(job) : DoCudaJob(job);
}

}  // namespace tensorbroker::daemon
