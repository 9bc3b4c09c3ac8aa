// ClImporter: which way each kind of memory goes into OpenCL.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "client/import_cache.h"
#include "client/opencl/imported_memory.h"
#include "shm/os/unique_fd.h"
#include "shm/text.h"
#include "tensorbroker/tensor_set.h"

namespace tensorbroker {
namespace internal {
namespace {

// A second mapping of the same pages, for a cl_mem to own, since the caller may retain that after
// the library has unmapped the buffer.
absl::StatusOr<std::shared_ptr<std::byte>> MapAgain(const SharedBuffer& buffer) {
  const size_t size = std::max<size_t>(buffer.size(), 1);
  void* again = nullptr;
  if (buffer.type() == FdType::kMemfd) {
    // An old size of 0 duplicates a shared mapping. The descriptor would need the daemon.
    TB_ASSIGN_OR_RETURN(std::byte* const first, buffer.address());
    again = mremap(first, 0, size, MREMAP_MAYMOVE);
  } else {
    TB_ASSIGN_OR_RETURN(const int fd, buffer.fd());
    const int protection = PROT_READ | (buffer.mapped_writable() ? PROT_WRITE : 0);
    again = mmap(nullptr, size, protection, MAP_SHARED, fd, 0);
  }
  if (again == MAP_FAILED) return SystemError("mapping a buffer for OpenCL");
  return std::shared_ptr<std::byte>(static_cast<std::byte*>(again),
                                    [size](std::byte* start) { munmap(start, size); });
}

// A driver is likelier to share whole pages, and the daemon's memory always is.
size_t WholePages(size_t size) {
  const size_t page = getpagesize();
  return (size + page - 1) / page * page;
}

}  // namespace

class ClImporterCore {
 public:
  explicit ClImporterCore(std::shared_ptr<ClDevice> device) : device_(std::move(device)) {}

  // Memory of this process's own is imported each time, and its cl_mem holds it.
  absl::StatusOr<ClTensor> ImportOwn(const std::shared_ptr<ClHold>& hold, MapMode mode) const {
    TB_ASSIGN_OR_RETURN(hold->mapping, hold->tensor.set().MapBuffer(hold->buffer, mode));
    TB_ASSIGN_OR_RETURN(ClBuffer buffer,
                        device_->ImportHost(hold->mapping.bytes(), mode != MapMode::kRead, hold));
    return UseImport(std::make_shared<ClImport>(device_, std::move(buffer)), hold, mode);
  }

  absl::StatusOr<ClTensor> ImportShared(const std::shared_ptr<ClHold>& hold, MapMode mode) const {
    TB_ASSIGN_OR_RETURN(const SharedBuffer shared, hold->tensor.shared_buffer());
    const bool by_fd = shared.type() == FdType::kDmaBuf && device_->imports_dma_buf();
    // Either call checks the access, and waits for fences.
    if (by_fd) {
      TB_RETURN_IF_ERROR(hold->tensor.Export(mode).status());
    } else {
      TB_RETURN_IF_ERROR(CheckHostPointerServes(shared.type(), hold->tensor.memory()));
      TB_ASSIGN_OR_RETURN(hold->mapping, hold->tensor.set().MapBuffer(hold->buffer, mode));
    }
    const auto make = [&]() -> ImportCache<ClImport>::Result {
      TB_ASSIGN_OR_RETURN(ClBuffer buffer, by_fd ? ImportFd(shared) : ImportPages(shared));
      return std::make_shared<ClImport>(device_, std::move(buffer));
    };
    TB_ASSIGN_OR_RETURN(std::shared_ptr<ClImport> import, cache_.Get(shared, make));
    return UseImport(std::move(import), hold, mode);
  }

 private:
  // The check for copying is made on ordinary pages, and says nothing of what a GPU's driver does
  // with a dma-buf's mapping, which Arm's calls undefined.
  absl::Status CheckHostPointerServes(FdType type, std::string_view memory) const {
    if (type == FdType::kMemfd || (type == FdType::kDmaBuf && device_->is_cpu())) {
      return absl::OkStatus();
    }
    return absl::FailedPreconditionError(absl::StrFormat(
        "OpenCL device %s cannot import %s memory; allocate %s, or copy with ClTensor::Create and "
        "CopyFrom",
        device_->quoted_name(), Quote(memory), device_->imports_dma_buf() ? "a dma-buf" : "shm"));
  }

  absl::StatusOr<ClBuffer> ImportFd(const SharedBuffer& shared) const {
    TB_ASSIGN_OR_RETURN(const int fd, shared.fd());
    return device_->ImportDmaBuf(fd, WholePages(shared.size()), shared.mapped_writable());
  }

  absl::StatusOr<ClBuffer> ImportPages(const SharedBuffer& shared) const {
    TB_ASSIGN_OR_RETURN(const std::shared_ptr<std::byte> pages, MapAgain(shared));
    return device_->ImportHost({pages.get(), WholePages(shared.size())}, shared.mapped_writable(),
                               pages);
  }

  const std::shared_ptr<ClDevice> device_;
  const ImportCache<ClImport> cache_;
};

}  // namespace internal

absl::StatusOr<ClImporter> ClImporter::Create(cl_command_queue queue) {
  TB_ASSIGN_OR_RETURN(std::shared_ptr<internal::ClDevice> device, internal::ClDevice::Open(queue));
  return ClImporter(std::make_shared<internal::ClImporterCore>(std::move(device)));
}

absl::StatusOr<ClTensor> ClImporter::Import(const Tensor& tensor, MapMode mode) const {
  if (tensor.Is<ClTensor>()) {
    return absl::InvalidArgumentError("the tensor is in a cl_mem already; use As<ClTensor>()");
  }
  const auto hold = std::make_shared<internal::ClHold>();
  hold->tensor = tensor;
  hold->buffer = tensor.spec().buffer;
  // A small frame shares its buffer with others, and so has no import of its own to keep.
  const bool whole_buffer = tensor.kind() == StorageKind::kBroker &&
                            !absl::IsFailedPrecondition(tensor.shared_buffer().status());
  return whole_buffer ? core_->ImportShared(hold, mode) : core_->ImportOwn(hold, mode);
}

}  // namespace tensorbroker
