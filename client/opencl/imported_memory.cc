#include "client/opencl/imported_memory.h"

#include "tensorbroker/tensor_set.h"

namespace tensorbroker::internal {
namespace {

// Drops `hold`, perhaps on the driver's thread, once the commands now in `queue` have ended.
absl::Status DropWhenDone(const ClQueue& queue, const std::shared_ptr<ClHold>& hold) {
  using Kept = std::shared_ptr<ClHold>;
  cl_event marker = nullptr;
  TB_RETURN_IF_ERROR(TB_CL(clEnqueueMarkerWithWaitList, queue.get(), 0, nullptr, &marker));
  const ClOwner<cl_event> owned(marker, clReleaseEvent);
  auto* const kept = new Kept(hold);
  const auto drop = [](cl_event, cl_int, void* data) { delete static_cast<Kept*>(data); };
  absl::Status set = TB_CL(clSetEventCallback, marker, CL_COMPLETE, drop, kept);
  if (set.ok()) return TB_CL(clFlush, queue.get());
  delete kept;
  return set;
}

class ImportedMemory final : public ClMemory {
 public:
  ImportedMemory(std::shared_ptr<ClImport> import, std::shared_ptr<ClHold> hold)
      : ClMemory(import->buffer(), import->queue()),
        import_(std::move(import)),
        hold_(std::move(hold)) {}

  ~ImportedMemory() override {
    if (hold_ == nullptr) return;
    import_->Count(-1, 0).IgnoreError();
    if (!DropWhenDone(queue(), hold_).ok()) queue().Finish().IgnoreError();
  }

  // Through the tensor's own mapping, since Arm's imports cannot be mapped by OpenCL.
  absl::StatusOr<MappedMemory> Map(MapMode mode, const ClQueue& after, bool blocking) override {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<ClHold> hold = hold_;
    lock.unlock();
    if (hold == nullptr) {
      return absl::FailedPreconditionError("Finish has ended this import; import the tensor again");
    }
    if (buffer().path != ClImportPath::kHostPointer) return MapDmaBuf(hold, mode, after);
    TB_RETURN_IF_ERROR(blocking ? after.Finish() : TB_CL(clFlush, after.get()));
    return MappedMemory{hold->mapping.data(), hold->mapping.size(),
                        [hold] { return absl::OkStatus(); }};
  }

  absl::Status Finish() override {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<ClHold> hold = std::move(hold_);
    lock.unlock();
    absl::Status status = hold ? import_->Count(-1, 0) : absl::OkStatus();
    status.Update(queue().Finish());
    if (hold.use_count() == 1) status.Update(hold->mapping.Unmap());
    return status;
  }

 private:
  absl::StatusOr<MappedMemory> MapDmaBuf(const std::shared_ptr<ClHold>& hold, MapMode mode,
                                         const ClQueue& after) {
    absl::Status idle = after.Finish();
    idle.Update(import_->Count(0, +1));
    idle.Update(queue().Finish());
    absl::StatusOr<Mapping> opened =
        idle.ok() ? hold->tensor.set().MapBuffer(hold->buffer, mode) : idle;
    if (!opened.ok()) {
      import_->Count(0, -1).IgnoreError();
      return opened.status();
    }
    const auto mapping = std::make_shared<Mapping>(*std::move(opened));
    return MappedMemory{mapping->data(), mapping->size(), [this, mapping] {
                          absl::Status status = mapping->Unmap();
                          status.Update(import_->Count(0, -1));
                          return status;
                        }};
  }

  const std::shared_ptr<ClImport> import_;
  std::mutex mutex_;
  std::shared_ptr<ClHold> hold_;  // Null after Finish.
};

}  // namespace

absl::Status ClImport::Count(int tensors, int mappings) {
  if (buffer_.path != ClImportPath::kExternalMemory) return absl::OkStatus();
  const std::lock_guard lock(mutex_);
  tensors_ += tensors;
  mappings_ += mappings;
  const bool wanted = tensors_ > 0 && mappings_ == 0;
  if (wanted != acquired_) TB_RETURN_IF_ERROR(device_->SetAcquired(buffer_.mem.get(), wanted));
  acquired_ = wanted;
  return absl::OkStatus();
}

absl::StatusOr<ClTensor> UseImport(std::shared_ptr<ClImport> import, std::shared_ptr<ClHold> hold,
                                   MapMode mode) {
  LayoutSpec layout = hold->tensor.layout().spec();
  // That flag lets the creator write, and on wrapped memory it would let nobody.
  layout.buffers[0].memory_flags &= ~kMemoryReadOnly;
  const absl::Status counted = import->Count(+1, 0);
  auto memory = std::make_unique<ImportedMemory>(std::move(import), std::move(hold));
  TB_RETURN_IF_ERROR(counted);
  return MakeClTensor(std::move(layout), std::move(memory), mode == MapMode::kRead);
}

}  // namespace tensorbroker::internal
