#include "client/opencl/device.h"

#include <unistd.h>

#include <bit>

#include "absl/strings/match.h"
#include "shm/os/unique_fd.h"
#include "shm/text.h"

// It came with OpenCL 3.0, and a board's library may be older.
#pragma weak clCreateBufferWithProperties

namespace tensorbroker::internal {
namespace {

absl::StatusOr<std::string> DeviceText(cl_device_id device, cl_device_info name) {
  size_t size = 0;
  TB_RETURN_IF_ERROR(TB_CL(clGetDeviceInfo, device, name, 0, nullptr, &size));
  std::string text(size, '\0');
  TB_RETURN_IF_ERROR(TB_CL(clGetDeviceInfo, device, name, size, text.data(), nullptr));
  return text.substr(0, text.find('\0'));
}

cl_mem_flags AccessFlags(bool writable) { return writable ? CL_MEM_READ_WRITE : CL_MEM_READ_ONLY; }

absl::Status KeepUntilDestroyed(cl_mem mem, std::shared_ptr<const void> owner) {
  using Kept = std::shared_ptr<const void>;
  auto* const kept = new Kept(std::move(owner));
  const auto drop = [](cl_mem, void* data) { delete static_cast<Kept*>(data); };
  absl::Status set = TB_CL(clSetMemObjectDestructorCallback, mem, drop, kept);
  if (!set.ok()) delete kept;
  return set;
}

// The driver owns the descriptor once it has succeeded.
absl::StatusOr<ClBuffer> ImportExternal(cl_context context, UniqueFd fd, size_t size,
                                        cl_mem_flags flags) {
  const cl_mem_properties properties[] = {CL_EXTERNAL_MEMORY_HANDLE_DMA_BUF_KHR,
                                          static_cast<cl_mem_properties>(fd.get()), 0};
  TB_ASSIGN_OR_RETURN(ClOwner<cl_mem> mem,
                      TB_CL_CREATE(clReleaseMemObject, clCreateBufferWithProperties, context,
                                   properties, flags, size, nullptr));
  fd.release();
  return ClBuffer{std::move(mem), size, ClImportPath::kExternalMemory};
}

// The driver takes the address of a descriptor that stays ours. Both outlive the buffer.
absl::StatusOr<ClBuffer> ImportArm(decltype(&clImportMemoryARM) import, cl_context context,
                                   UniqueFd fd, size_t size, cl_mem_flags flags) {
  const auto kept = std::make_shared<std::pair<int, UniqueFd>>(fd.get(), UniqueFd());
  kept->second = std::move(fd);
  const cl_import_properties_arm properties[] = {CL_IMPORT_TYPE_ARM, CL_IMPORT_TYPE_DMA_BUF_ARM, 0};
  TB_ASSIGN_OR_RETURN(ClOwner<cl_mem> mem,
                      ClCreate(clReleaseMemObject, "clImportMemoryARM", import, context, flags,
                               properties, &kept->first, size));
  TB_RETURN_IF_ERROR(KeepUntilDestroyed(mem.get(), kept));
  return ClBuffer{std::move(mem), size, ClImportPath::kArmImport};
}

// The largest power of two, up to a page, that divides `value`.
size_t UnitOf(size_t value) {
  return size_t{1} << std::countr_zero(value | static_cast<size_t>(getpagesize()));
}

}  // namespace

absl::StatusOr<std::shared_ptr<ClDevice>> ClDevice::Open(cl_command_queue queue) {
  auto device = std::make_shared<ClDevice>();
  TB_ASSIGN_OR_RETURN(device->queue_, ClQueue::Retain(queue));
  cl_device_id id = device->queue_.device;
  TB_ASSIGN_OR_RETURN(const std::string name, DeviceText(id, CL_DEVICE_NAME));
  device->quoted_name_ = Quote(name);
  TB_ASSIGN_OR_RETURN(const auto type, ClInfo<cl_device_type>(clGetDeviceInfo, id, CL_DEVICE_TYPE));
  device->is_cpu_ = (type & CL_DEVICE_TYPE_CPU) != 0;
  TB_RETURN_IF_ERROR(device->FindExtensions());
  return device;
}

absl::Status ClDevice::FindExtensions() {
  TB_ASSIGN_OR_RETURN(const std::string names, DeviceText(queue_.device, CL_DEVICE_EXTENSIONS));
  TB_ASSIGN_OR_RETURN(cl_platform_id platform,
                      ClInfo<cl_platform_id>(clGetDeviceInfo, queue_.device, CL_DEVICE_PLATFORM));
  const auto find = [&]<typename Function>(const std::string& extension, const char* name,
                                           Function& function) {
    if (!absl::StrContains(" " + names + " ", " " + extension + " ")) return;
    function = reinterpret_cast<Function>(clGetExtensionFunctionAddressForPlatform(platform, name));
  };
  find("cl_khr_external_memory_dma_buf", "clEnqueueAcquireExternalMemObjectsKHR", acquire_);
  find("cl_khr_external_memory_dma_buf", "clEnqueueReleaseExternalMemObjectsKHR", release_);
  if (release_ == nullptr || &clCreateBufferWithProperties == nullptr) acquire_ = nullptr;
  find("cl_arm_import_memory_dma_buf", "clImportMemoryARM", arm_import_);
  return absl::OkStatus();
}

absl::StatusOr<ClBuffer> ClDevice::ImportDmaBuf(int fd, size_t size, bool writable) const {
  TB_ASSIGN_OR_RETURN(UniqueFd own, Duplicate(fd));
  const cl_mem_flags flags = AccessFlags(writable);
  if (acquire_ != nullptr) return ImportExternal(queue_.context, std::move(own), size, flags);
  return ImportArm(arm_import_, queue_.context, std::move(own), size, flags);
}

absl::StatusOr<ClBuffer> ClDevice::ImportHost(absl::Span<std::byte> bytes, bool writable,
                                              std::shared_ptr<const void> owner) {
  // OpenCL has no empty buffer, but a kernel takes a null one.
  if (bytes.empty()) return ClBuffer{.path = ClImportPath::kHostPointer};
  TB_RETURN_IF_ERROR(CheckZeroCopy(bytes));
  TB_ASSIGN_OR_RETURN(
      ClOwner<cl_mem> mem,
      TB_CL_CREATE(clReleaseMemObject, clCreateBuffer, queue_.context,
                   AccessFlags(writable) | CL_MEM_USE_HOST_PTR, bytes.size(), bytes.data()));
  TB_RETURN_IF_ERROR(KeepUntilDestroyed(mem.get(), std::move(owner)));
  return ClBuffer{std::move(mem), bytes.size(), ClImportPath::kHostPointer};
}

// Some drivers share aligned memory and quietly copy the rest, so each alignment is tried once.
absl::Status ClDevice::CheckZeroCopy(absl::Span<std::byte> bytes) {
  const std::pair units(UnitOf(reinterpret_cast<uintptr_t>(bytes.data())), UnitOf(bytes.size()));
  const std::lock_guard lock(mutex_);
  if (!shares_.contains(units)) {
    const absl::StatusOr<bool> shares = SharesHostMemory(queue_, units.first, units.second);
    TB_RETURN_IF_ERROR(Annotate(shares.status(), "checking that OpenCL does not copy"));
    shares_[units] = *shares;
  }
  if (shares_[units]) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "OpenCL device %s would copy host memory whose address is aligned to %d bytes and its size "
      "to %d; %s, or copy with ClTensor::Create and CopyFrom",
      quoted_name_, units.first, units.second,
      imports_dma_buf() ? "allocate a dma-buf" : "use a driver that imports dma-bufs"));
}

absl::Status ClDevice::SetAcquired(cl_mem mem, bool acquired) const {
  TB_RETURN_IF_ERROR(queue_.Barrier());
  TB_RETURN_IF_ERROR(
      ClStatus((acquired ? acquire_ : release_)(queue_.get(), 1, &mem, 0, nullptr, nullptr),
               acquired ? "acquiring a dma-buf" : "releasing a dma-buf"));
  return queue_.Barrier();
}

}  // namespace tensorbroker::internal
