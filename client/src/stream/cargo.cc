#include "client/src/stream/cargo.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shm/format.h"
#include "shm/status_macros.h"
#include "shm/text.h"
#include "tensorbroker/image.h"

namespace tensorbroker::internal {

namespace {

// Gathers tensors, and the buffers that they are in, each once.
class CargoBuilder {
 public:
  LayoutSpec& spec() { return spec_; }

  // A tensor of `set`, which is the frame's own if `own`.
  TensorSpec& Add(const TensorSet& set, const TensorSpec& tensor, bool own) {
    const BufferRef buffer = own ? BufferRef{.storage = {}, .index = tensor.buffer}
                                 : Underlying(set.storage(), tensor.buffer);
    const BufferSpec& described = set.layout().buffers()[tensor.buffer];
    size_t place = 0;
    while (place < buffers_.size() &&
           (buffers_[place].storage.get() != buffer.storage.get() ||
            buffers_[place].index != buffer.index || spec_.buffers[place] != described))
      ++place;
    if (place == buffers_.size()) {
      buffers_.push_back(buffer);
      spec_.buffers.push_back(described);
    }
    TensorSpec& added = spec_.tensors.emplace_back(tensor);
    added.buffer = place;
    added.segment_name.clear();
    added.name_id = added.backend_name_id = added.segment_name_id = -1;
    return added;
  }

  absl::StatusOr<Cargo> Finish(const TensorSet* own) && {
    if (own != nullptr) {
      if (own->size() == 0) return absl::InvalidArgumentError("the loan has no tensor to add");
      for (const TensorSpec& tensor : own->layout().tensors()) Add(*own, tensor, /*own=*/true);
      for (const auto& [key, value] : own->layout().spec().metadata) spec_.metadata[key] = value;
    }
    if (buffers_.size() > kMaxBuffers) {
      return absl::InvalidArgumentError(Sprintf("the frame would have %d buffers; the limit is %d",
                                                buffers_.size(), kMaxBuffers));
    }
    if (buffers_.empty()) {  // No layout is empty.
      buffers_.emplace_back();
      spec_.buffers.emplace_back();
    }
    TB_ASSIGN_OR_RETURN(Layout layout, Layout::Create(std::move(spec_)));
    return Cargo{std::move(layout), std::move(buffers_)};
  }

 private:
  LayoutSpec spec_;
  BufferRefs buffers_;
};

}  // namespace

absl::StatusOr<Cargo> Cargo::OfFrame(const Frame& frame, const TensorSet* own) {
  const Layout& layout = frame.layout();
  if (own == nullptr) return Cargo{layout, Underlying(frame.storage())};
  CargoBuilder builder;
  builder.spec().image = layout.image();
  builder.spec().name_table = layout.spec().name_table;
  builder.spec().parts = layout.spec().parts;
  builder.spec().metadata = layout.spec().metadata;
  size_t fixed = layout.image() ? PlaneCount(layout.image()->format) : 0;
  for (const PartSpec& part : layout.parts()) fixed += part.tensors;
  for (size_t index = 0; index < layout.tensors().size(); ++index) {
    const TensorSpec& tensor = layout.tensors()[index];
    if (!own->layout().Find(tensor.name)) {
      builder.Add(frame, tensor, /*own=*/false);
    } else if (index < fixed) {
      return absl::InvalidArgumentError(
          Sprintf("the loan's tensor %s has the name of a plane or a part of the frame; rename it",
                  Quote(tensor.name)));
    }
  }
  return std::move(builder).Finish(own);
}

absl::StatusOr<Cargo> Cargo::OfParts(absl::Span<const Frame> parts, const TensorSet* own) {
  if (parts.size() > kMaxParts) {
    return absl::InvalidArgumentError(
        Sprintf("the frame would have %d parts; the limit is %d", parts.size(), kMaxParts));
  }
  CargoBuilder builder;
  builder.spec().parts.reserve(parts.size());
  if (!parts.empty()) {
    builder.spec().tensors.reserve(parts.size() * parts.front().size());
    builder.spec().name_table = parts.front().layout().spec().name_table;
  }
  for (const Frame& part : parts) {
    const std::string prefix = absl::StrCat(builder.spec().parts.size(), "/");
    const FrameFacts& facts = *part.storage()->facts();
    builder.spec().parts.push_back({part.size(), part.layout().image(), facts.x, facts.y});
    for (const TensorSpec& tensor : part.layout().tensors()) {
      TensorSpec& added = builder.Add(part, tensor, /*own=*/false);
      if (!added.name.empty()) added.name.insert(0, prefix);
      added.output_slot = -1;
    }
  }
  return std::move(builder).Finish(own);
}

}  // namespace tensorbroker::internal
