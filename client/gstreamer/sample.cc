#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "client/gstreamer/video.h"
#include "shm/status_macros.h"
#include "tensorbroker/gstreamer.h"

namespace tensorbroker {
namespace {

absl::StatusOr<MappedMemory> MapGstMemory(GstMemory* memory) {
  auto info = std::make_shared<GstMapInfo>();
  if (!gst_memory_map(memory, info.get(), GST_MAP_READ)) {
    return absl::FailedPreconditionError(
        "the sample's memory cannot be mapped: it is being written, or the CPU cannot reach it");
  }
  return MappedMemory{info->data, info->size, [memory, info] {
                        gst_memory_unmap(memory, info.get());
                        return absl::OkStatus();
                      }};
}

// One by one, since mapping a whole GstBuffer would merge its memories by copying them.
absl::StatusOr<std::vector<ExternalMemory>> MemoriesOf(GstSample* sample) {
  GstBuffer* const buffer = sample == nullptr ? nullptr : gst_sample_get_buffer(sample);
  if (buffer == nullptr || gst_buffer_n_memory(buffer) == 0) {
    return absl::InvalidArgumentError("the sample is null, or has no buffer or no memory");
  }
  // The buffer's own reference keeps the sample's owner from writing to it.
  const std::shared_ptr<void> holder(gst_sample_ref(sample),
                                     [held = gst_buffer_ref(buffer)](GstSample* last) {
                                       gst_buffer_unref(held);
                                       gst_sample_unref(last);
                                     });
  std::vector<ExternalMemory> memories;
  for (guint i = 0; i < gst_buffer_n_memory(buffer); ++i) {
    GstMemory* const memory = gst_buffer_peek_memory(buffer, i);
    memories.push_back({.size = memory->size,
                        .holder = holder,
                        .read_only = true,
                        .map = [memory](MapMode) { return MapGstMemory(memory); },
                        .kind = StorageKind::kGstSample});
  }
  return memories;
}

}  // namespace

absl::StatusOr<TensorSet> WrapSample(GstSample* sample) {
  TB_ASSIGN_OR_RETURN(std::vector<ExternalMemory> memories, MemoriesOf(sample));
  TB_ASSIGN_OR_RETURN(gst::Picture picture, gst::ParsePicture(gst_sample_get_caps(sample)));
  picture.info = gst::PlacedAsIn(gst_sample_get_buffer(sample), picture.info);
  gst::Extents extents;
  for (const ExternalMemory& memory : memories) extents.push_back({.size = memory.size});
  TB_ASSIGN_OR_RETURN(LayoutSpec spec, gst::ToLayoutSpec(picture, extents));
  return TensorSet::Wrap(std::move(spec), std::move(memories));
}

absl::StatusOr<Tensor> WrapSample(GstSample* sample, TensorSpec spec) {
  TB_ASSIGN_OR_RETURN(std::vector<ExternalMemory> memories, MemoriesOf(sample));
  const size_t index = std::exchange(spec.buffer, 0);
  if (index >= memories.size()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("spec.buffer is %d, but the sample's last memory is number %d", index,
                        memories.size() - 1));
  }
  return Tensor::Wrap(std::move(spec), std::move(memories[index]));
}

}  // namespace tensorbroker
