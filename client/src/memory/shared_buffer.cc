#include "tensorbroker/shared_buffer.h"

#include "client/src/guard.h"
#include "client/src/memory/mapped_buffer.h"
#include "client/src/tensor/errors.h"
#include "client/src/tensor/storage.h"
#include "shm/format.h"

namespace tensorbroker {
namespace {

absl::Status CheckMayUse(const internal::StorageRef& storage, MapMode mode) {
  if (mode == MapMode::kRead || storage->writable()) return absl::OkStatus();
  return internal::ReadOnlyError();
}

}  // namespace

absl::StatusOr<SharedBuffer> TensorSet::shared_buffer(size_t buffer) const {
  return internal::Guard(
      internal::BufferOf{storage_, buffer}, [&]() -> absl::StatusOr<SharedBuffer> {
        if (!storage_) return internal::EmptyHandleError();
        if (const size_t count = layout().buffers().size(); buffer >= count) {
          return absl::NotFoundError(
              Sprintf("there is no buffer number %d; the set has %d", buffer, count));
        }
        if (kind() != StorageKind::kBroker) {
          return absl::FailedPreconditionError(
              "only the daemon's memory has a descriptor; copy this there with Client::Clone");
        }
        TB_RETURN_IF_ERROR(storage_->EnsureAllocated());
        if (storage_->mapped(buffer) == nullptr) {
          return absl::FailedPreconditionError(
              "the small frames of a stream share their buffers, so none has one of its own; use "
              "Export, give the stream `slots`, or Clone "
              "it");
        }
        storage_->NoteExported();
        return SharedBuffer(storage_, *storage_->mapped(buffer));
      });
}

absl::StatusOr<SharedBuffer> Tensor::shared_buffer() const {
  return set().shared_buffer(origin().buffer);
}

absl::StatusOr<ExportedTensor> Tensor::Export(MapMode mode) const {
  return internal::Guard(*this, [&]() -> absl::StatusOr<ExportedTensor> {
    const auto [packed, start] =
        storage_ ? storage_->Place(origin().buffer) : internal::Placement();
    TB_ASSIGN_OR_RETURN(SharedBuffer shared,
                        packed != nullptr ? SharedBuffer(storage_, *packed) : shared_buffer());
    TB_RETURN_IF_ERROR(CheckMayUse(storage_, mode));
    TB_RETURN_IF_ERROR(shared.buffer_->Prepare(mode));
    TB_RETURN_IF_ERROR(shared.buffer_->FlushWrites());
    TB_ASSIGN_OR_RETURN(const int fd, shared.fd());
    return ExportedTensor{
        fd, start + offset_, {strides().begin(), strides().end()}, std::move(shared)};
  });
}

uint64_t SharedBuffer::id() const { return buffer_->id(); }
FdType SharedBuffer::type() const { return buffer_->type(); }
uint64_t SharedBuffer::size() const { return buffer_->size(); }
bool SharedBuffer::mapped_writable() const { return buffer_->writable(); }
absl::StatusOr<int> SharedBuffer::fd() const {
  return internal::Guard(internal::DescriptorOf{*buffer_}, [&] { return buffer_->Fd(); });
}
absl::StatusOr<std::byte*> SharedBuffer::address() const {
  return internal::Guard(*buffer_, [&] { return buffer_->Address(); });
}

absl::StatusOr<std::shared_ptr<void>> SharedBuffer::CachedAny(
    const void* key, absl::FunctionRef<absl::StatusOr<std::shared_ptr<void>>()> make) const {
  return internal::Guard(*buffer_, [&] { return buffer_->Cached(key, make); });
}

absl::Status SharedBuffer::AwaitFences(MapMode mode, absl::Duration timeout) const {
  return internal::Guard(*buffer_,
                         [&] { return buffer_->AwaitFences(mode, Deadline::After(timeout)); });
}

absl::StatusOr<int> SharedBuffer::ExportFence(MapMode mode) const {
  return internal::Guard(*buffer_, [&]() -> absl::StatusOr<int> {
    TB_ASSIGN_OR_RETURN(UniqueFd fence, buffer_->kind().ExportFence(mode));
    return fence.release();
  });
}

absl::Status SharedBuffer::AddFence(int sync_file, MapMode mode, absl::Duration timeout) const {
  return internal::Guard(*buffer_, [&]() -> absl::Status {
    TB_RETURN_IF_ERROR(CheckMayUse(storage_, mode));
    return buffer_->AddFence(sync_file, mode, Deadline::After(timeout));
  });
}

}  // namespace tensorbroker
