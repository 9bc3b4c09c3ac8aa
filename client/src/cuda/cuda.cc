#include "tensorbroker/cuda.h"

#include <algorithm>
#include <string>
#include <utility>

#include "client/src/cuda/cuda_bytes.h"
#include "client/src/cuda/deferred.h"
#include "client/src/guard.h"
#include "client/src/stream/publisher_control.h"
#include "client/src/tensor/errors.h"
#include "client/src/tensor/storage.h"
#include "shm/cuda/barrier.h"
#include "shm/status_macros.h"
#include "shm/text.h"
#include "tensorbroker/shared_buffer.h"

namespace tensorbroker {

namespace internal {

// A frame that waits for a GPU, and a second handle on its publisher.
class DeferredPublisher {
 public:
  static const PublisherControl& CoreOf(const Publisher& publisher) { return *publisher.core_; }
  static LaneKey KeyOf(const Publisher& publisher) { return {publisher.core_.get()}; }

  static absl::Status Defer(Publisher& publisher, Loan& loan, std::shared_ptr<StreamPoint> point,
                            const PublishOptions& options) {
    const auto deferred = MakeUninheritable<DeferredPublisher>(publisher, std::move(loan), options);
    absl::Status status =
        RunInLane(KeyOf(publisher), publisher.core_, [deferred, point = std::move(point)] {
          absl::Status done = point->Await();
          if (done.ok()) done = deferred->Publish();
          return Annotate(done, "a frame that waited for a CUDA stream was dropped");
        });
    if (!status.ok()) loan = std::move(deferred->loan_);
    return status;
  }

  static absl::Status Check(const Publisher& publisher, const Loan& loan,
                            const PublishOptions& options) {
    TB_RETURN_IF_ERROR(publisher.core_->data_path().CheckPublishable(loan, options));
    if (options.ready_fence != -1)
      return absl::InvalidArgumentError("a frame waits for a CUDA stream or a fence, not both");
    return absl::OkStatus();
  }

  DeferredPublisher(const Publisher& publisher, Loan loan, const PublishOptions& options)
      : publisher_(publisher.core_),
        loan_(std::move(loan)),
        options_(options),
        user_data_(options.user_data) {
    options_.user_data = user_data_;
    options_.timestamp_ns = TimestampFor(options);
  }

 private:
  absl::Status Publish() { return publisher_.Publish(std::move(loan_), options_).status(); }

  Publisher publisher_;
  Loan loan_;
  PublishOptions options_;
  const std::string user_data_;
};

}  // namespace internal

namespace {

constexpr char kRegistrationKey = 0;

struct Release {
  std::shared_ptr<void> expected;  // First, so that it goes after the set.
  TensorSet set;
  std::shared_ptr<internal::StreamPoint> point;
};

// The daemon's buffer that has one of a set's, and where that starts in it.
absl::StatusOr<internal::Placement> PlacementOf(const TensorSet& set, size_t index) {
  if (const internal::Placement packed = set.storage()->Place(index); packed.buffer != nullptr)
    return packed;
  TB_RETURN_IF_ERROR(set.shared_buffer(index).status());
  return internal::Placement{set.storage()->mapped(index)};
}

const cuda::Mapping* Registration(const std::shared_ptr<void>& cached) {
  return static_cast<const cuda::Mapping::Shared*>(cached.get())->get();
}

absl::StatusOr<const cuda::Mapping*> Registered(const internal::MappedBuffer& buffer) {
  if (buffer.type() != FdType::kMemfd) {
    return absl::FailedPreconditionError(
        "CUDA can use cuda and shm memory; copy this there with Client::Clone");
  }
  const auto make = [&buffer]() -> absl::StatusOr<std::shared_ptr<void>> {
    TB_ASSIGN_OR_RETURN(const cuda::Device device, cuda::Device::Current());
    TB_ASSIGN_OR_RETURN(std::byte* const start, buffer.Address());
    TB_ASSIGN_OR_RETURN(
        cuda::Mapping::Shared mapping,
        cuda::Register(device, start, RoundToPages(std::max<uint64_t>(buffer.size(), 1)),
                       buffer.writable()));
    return std::make_shared<cuda::Mapping::Shared>(std::move(mapping));
  };
  TB_ASSIGN_OR_RETURN(const auto cached, buffer.Cached(&kRegistrationKey, make));
  return Registration(cached);
}

// Null for memory that is not a GPU's own.
absl::StatusOr<const cuda::Mapping*> Imported(
    const absl::StatusOr<const internal::DeviceMemory*>& memory) {
  if (!memory.ok()) return memory.status();
  const auto* const bytes = dynamic_cast<const internal::CudaBytes*>(*memory);
  return bytes != nullptr ? bytes->Locate() : nullptr;
}

// Null for a buffer that this process has not registered.
const cuda::Mapping* RegisteredBefore(const TensorSet& set, size_t index) {
  const absl::StatusOr<internal::Placement> place = PlacementOf(set, index);
  if (!place.ok()) return nullptr;
  const auto cached =
      place->buffer->Cached(&kRegistrationKey, [] { return absl::NotFoundError(""); });
  return cached.ok() ? Registration(*cached) : nullptr;
}

// That of the GPU which has the set or has registered it, or else of the thread's present GPU.
absl::StatusOr<cuda::Context> ContextOf(const TensorSet& set) {
  if (!set) return internal::EmptyHandleError();
  for (size_t buffer = 0; buffer < set.layout().buffers().size(); ++buffer) {
    TB_ASSIGN_OR_RETURN(const cuda::Mapping* mapping, Imported(set.storage()->Device(buffer)));
    if (mapping == nullptr) mapping = RegisteredBefore(set, buffer);
    if (mapping != nullptr) return mapping->device.context;
  }
  TB_ASSIGN_OR_RETURN(const cuda::Device device, cuda::Device::Current());
  return device.context;
}

absl::StatusOr<std::shared_ptr<internal::StreamPoint>> PointOn(CudaStream stream,
                                                               const TensorSet& set) {
  TB_ASSIGN_OR_RETURN(const cuda::Context context, ContextOf(set));
  return internal::StreamPoint::Record(stream, context);
}

}  // namespace

absl::StatusOr<CudaPointer> GetCudaPointer(const Tensor& tensor, MapMode mode) {
  return internal::Guard(tensor, [&]() -> absl::StatusOr<CudaPointer> {
    if (!tensor) return internal::EmptyHandleError();
    if (mode != MapMode::kRead && !tensor.writable()) return internal::ReadOnlyError();
    TB_ASSIGN_OR_RETURN(const cuda::Mapping* mapping, Imported(internal::DeviceOf(tensor)));
    internal::Placement place;
    if (mapping == nullptr) {
      TB_ASSIGN_OR_RETURN(place, PlacementOf(tensor.set(), tensor.spec().buffer));
      TB_ASSIGN_OR_RETURN(mapping, Registered(*place.buffer));
      if (mode != MapMode::kRead) TB_RETURN_IF_ERROR(tensor.storage()->NoteDeviceWrites());
    }
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver gives addresses as numbers.
    return CudaPointer{reinterpret_cast<void*>(mapping->address + place.offset + tensor.offset()),
                       mapping->device.ordinal};
  });
}

absl::Status PublishAfter(Publisher& publisher, Loan&& loan, CudaStream stream,
                          const PublishOptions& options) {
  return internal::Guard(internal::DeferredPublisher::CoreOf(publisher), [&]() -> absl::Status {
    using internal::DeferredPublisher;
    TB_RETURN_IF_ERROR(DeferredPublisher::Check(publisher, loan, options));
    TB_RETURN_IF_ERROR(internal::TakeLaneError(DeferredPublisher::KeyOf(publisher)));
    TB_ASSIGN_OR_RETURN(auto point, PointOn(stream, loan));
    if (!point->recorded()) {
      return absl::FailedPreconditionError(
          "the CUDA stream is capturing a graph; make this call after the graph's launch");
    }
    return DeferredPublisher::Defer(publisher, loan, std::move(point), options);
  });
}

absl::Status AwaitPublished(Publisher& publisher, absl::Duration timeout) {
  return internal::Guard(internal::DeferredPublisher::CoreOf(publisher), [&]() -> absl::Status {
    const internal::LaneKey key = internal::DeferredPublisher::KeyOf(publisher);
    if (internal::FinishLane(key, timeout)) return internal::TakeLaneError(key);
    TB_RETURN_IF_ERROR(CheckInterruption());
    return absl::DeadlineExceededError(
        "a frame still waits for its CUDA stream, or for a lossless subscriber");
  });
}

absl::Status ReleaseAfter(const TensorSet& set, CudaStream stream) {
  return internal::Guard(set, [&]() -> absl::Status {
    TB_ASSIGN_OR_RETURN(const auto point, PointOn(stream, set));
    const Release release = {set.storage()->ExpectRelease(), set, point};
    // A lane for each stream, so that a slow one keeps no other's frames.
    return internal::RunInLane({point->context(), stream}, {},
                               [release] { return release.point->Await(); });
  });
}

absl::Status SynchronizeCuda(const TensorSet& set) {
  return internal::Guard(set, [&]() -> absl::Status {
    TB_ASSIGN_OR_RETURN(const cuda::Context context, ContextOf(set));
    return cuda::AwaitContext(context);
  });
}

}  // namespace tensorbroker
