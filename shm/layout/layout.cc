#include "tensorbroker/layout.h"

#include <algorithm>
#include <array>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "shm/layout/arithmetic.h"
#include "shm/layout/validate.h"
#include "shm/singleton.h"
#include "shm/status_macros.h"
#include "shm/text.h"
#include "tensorbroker/image.h"

namespace tensorbroker {
namespace {

using internal::Invalid;

constexpr const char* kDeviceNames[] = {"cpu", "gpu", "npu", "dsp", "mla", "cvu"};
static_assert(std::size(kDeviceNames) == static_cast<size_t>(DeviceType::kCvu) + 1);

constexpr uint64_t kNextOffsetMultiple = 64;
constexpr uint64_t kDefinedMemoryFlags =
    kMemoryReadOnly | kMemoryUncached | (uint64_t{0xffffffff} << 32);

absl::Status CheckLayoutCount(const char* field, size_t count, size_t limit) {
  if (count <= limit) return absl::OkStatus();
  return Invalid("%s has %d entries, and the limit is %d", field, count, limit);
}

// Puts "list[index]." before the field that an error names.
absl::Status InEntry(const char* list, size_t index, const absl::Status& status) {
  if (status.ok()) return status;
  return Invalid("%s[%d].%s", list, index, status.message());
}

absl::Status CheckBufferSpec(const BufferSpec& buffer) {
  if (buffer.size > kMaxBufferBytes) {
    return Invalid("size is %d bytes, and the limit is %d", buffer.size, kMaxBufferBytes);
  }
  if (buffer.alignment > kMaxAlignment || (buffer.alignment & (buffer.alignment - 1)) != 0) {
    return Invalid("alignment is %d; use 0, or a power of two up to %d", buffer.alignment,
                   kMaxAlignment);
  }
  if (static_cast<size_t>(buffer.device.type) >= std::size(kDeviceNames)) {
    return Invalid("device.type is unknown (%d)", static_cast<int>(buffer.device.type));
  }
  if (buffer.device.index < 0) return Invalid("device.index is negative (%d)", buffer.device.index);
  if ((buffer.memory_flags & ~kDefinedMemoryFlags) != 0) {
    return Invalid("memory_flags has unknown bits %#x; the caller's own are the upper 32",
                   buffer.memory_flags & ~kDefinedMemoryFlags);
  }
  return absl::OkStatus();
}

absl::Status CheckLayoutMetadata(const LayoutSpec& spec) {
  TB_RETURN_IF_ERROR(CheckLayoutCount("metadata", spec.metadata.size(), kMaxLayoutMetadataEntries));
  size_t bytes = 0;
  for (const auto& [key, value] : spec.metadata) {
    if (!IsUtf8(key) || !IsUtf8(value)) return Invalid("metadata[%s] must be UTF-8", Quote(key));
    bytes += key.size() + value.size();
  }
  if (bytes <= kMaxLayoutMetadataBytes) return absl::OkStatus();
  return Invalid("metadata has %d bytes, and the limit is %d", bytes, kMaxLayoutMetadataBytes);
}

absl::Status CheckParts(const LayoutSpec& spec) {
  TB_RETURN_IF_ERROR(CheckLayoutCount("parts", spec.parts.size(), kMaxParts));
  if (spec.image && !spec.parts.empty()) return Invalid("image is set, and so are parts");
  absl::Span<const TensorSpec> rest = spec.tensors;
  for (size_t i = 0; i < spec.parts.size(); ++i) {
    const PartSpec& part = spec.parts[i];
    if (part.tensors == 0 || part.tensors > rest.size()) {
      return Invalid("parts[%d].tensors is %d, and must be from 1 to %d", i, part.tensors,
                     rest.size());
    }
    if (std::min(part.x, part.y) < 0 || std::max(part.x, part.y) > kMaxImageSide) {
      return Invalid("parts[%d].x and y are %d and %d; each must be from 0 to %d", i, part.x,
                     part.y, kMaxImageSide);
    }
    if (part.image)
      TB_RETURN_IF_ERROR(
          InEntry("parts", i, internal::CheckImage(*part.image, rest.first(part.tensors))));
    rest.remove_prefix(part.tensors);
  }
  return absl::OkStatus();
}

// What every Layout's spec is.
struct IndexedSpec : LayoutSpec {
  absl::flat_hash_map<std::string_view, size_t> positions = {};  // Of the tensors that have a name.
};

// How far the tensors of one buffer reach.
class Reach {
 public:
  // The greatest end of those that start before `limit`, or 0.
  uint64_t Before(uint64_t limit) const {
    const auto next = ends_.lower_bound(limit);
    return next == ends_.begin() ? 0 : std::prev(next)->second;
  }

  void Add(uint64_t start, uint64_t end) {
    if (end <= std::max(start, Before(start + 1))) return;
    auto next = std::next(ends_.insert_or_assign(start, end).first);
    while (next != ends_.end() && next->second <= end) next = ends_.erase(next);
  }

 private:
  std::map<uint64_t, uint64_t> ends_;  // By start. The ends rise too.
};

// What becomes of a tensor that fails CheckAgreement.
enum class OnDisagreement { kRefuse, kMakeView };

// Checks a spec and fills it in, keeping what its entries have in common.
class LayoutCompleter {
 public:
  explicit LayoutCompleter(IndexedSpec& spec) : spec_(spec) {}

  absl::Status Run(OnDisagreement on_disagreement) {
    TB_RETURN_IF_ERROR(internal::CheckEntryCounts(spec_.tensors.size(), spec_.buffers.size(),
                                                  spec_.segments.size(), spec_.name_table.size()));
    TB_RETURN_IF_ERROR(CheckLayoutMetadata(spec_));
    spec_.positions.reserve(spec_.tensors.size() > 1 ? spec_.tensors.size() : 0);
    for (size_t i = 0; i < spec_.buffers.size(); ++i) {
      TB_RETURN_IF_ERROR(InEntry("buffers", i, CheckBufferSpec(spec_.buffers[i])));
    }
    for (size_t i = 0; i < spec_.name_table.size(); ++i) {
      TB_RETURN_IF_ERROR(AddText(absl::StrCat("name_table[", i, "]"), spec_.name_table[i]));
    }
    for (const SegmentSpec& segment : spec_.segments) segments_.emplace(segment.name, &segment);
    for (size_t i = 0; i < spec_.tensors.size(); ++i) {
      TB_RETURN_IF_ERROR(InEntry("tensors", i, AddTensor(spec_.tensors[i])));
    }
    for (size_t i = 0; i < spec_.segments.size(); ++i) {
      TB_RETURN_IF_ERROR(InEntry("segments", i, AddSegment(spec_.segments[i])));
    }
    if (spec_.buffers.empty()) spec_.buffers.resize(buffers_used_);
    for (size_t i = 0; i < spec_.buffers.size(); ++i) {
      if (spec_.buffers[i].size == 0) spec_.buffers[i].size = ends_[i];
    }
    if (spec_.image) TB_RETURN_IF_ERROR(internal::CheckImage(*spec_.image, spec_.tensors));
    TB_RETURN_IF_ERROR(CheckParts(spec_));
    for (size_t i = 0; i < spec_.tensors.size(); ++i) {
      TensorSpec& tensor = spec_.tensors[i];
      const absl::Status agreed = internal::CheckAgreement(spec_, i, SegmentOf(tensor));
      if (agreed.ok()) continue;
      if (on_disagreement == OnDisagreement::kRefuse) return InEntry("tensors", i, agreed);
      tensor.view = true;
    }
    return absl::OkStatus();
  }

 private:
  const SegmentSpec* SegmentOf(const TensorSpec& tensor) const {
    if (tensor.segment_name.empty()) return nullptr;
    const auto found = segments_.find(tensor.segment_name);
    return found == segments_.end() ? nullptr : found->second;
  }

  // After the earlier tensors of its buffer, or if that is outside its segment, of that segment.
  absl::Status ChooseOffset(TensorSpec& tensor) {
    const SegmentSpec* const segment = SegmentOf(tensor);
    if (segment != nullptr && tensor.buffer == 0) tensor.buffer = segment->buffer;
    TB_RETURN_IF_ERROR(UseBuffer(tensor.buffer));
    tensor.offset = internal::RoundUpTo(ends_[tensor.buffer], kNextOffsetMultiple);
    if (segment == nullptr || internal::LiesIn(tensor, *segment)) return absl::OkStatus();
    const uint64_t taken =
        reach_[tensor.buffer].Before(internal::SaturatingAdd(segment->offset, segment->size));
    tensor.offset = taken <= segment->offset ? segment->offset
                                             : internal::RoundUpTo(taken, kNextOffsetMultiple);
    return absl::OkStatus();
  }

  absl::Status AddTensor(TensorSpec& tensor) {
    scales_ += tensor.quantization.scales.size();
    if (scales_ > kMaxScales) {
      return Invalid("quantization.scales brings the layout to %d scales, and the limit is %d",
                     scales_, kMaxScales);
    }
    TB_RETURN_IF_ERROR(internal::CompleteTensor(tensor));
    TB_RETURN_IF_ERROR(AddNames(tensor));
    if (tensor.output_slot != -1 && !slots_.insert(tensor.output_slot).second) {
      return Invalid("output_slot %d is repeated", tensor.output_slot);
    }
    TB_RETURN_IF_ERROR(tensor.offset == kNextOffset ? ChooseOffset(tensor)
                                                    : UseBuffer(tensor.buffer));
    absl::Status placed = Place(tensor.buffer, tensor.offset, tensor.size);
    if (placed.ok() && !segments_.empty())
      reach_[tensor.buffer].Add(tensor.offset, tensor.offset + tensor.size);
    if (placed.ok()) return placed;
    return Invalid("%s; the tensor is %s with strides %s", placed.message(),
                   internal::FormatType(tensor.dtype, tensor.shape),
                   internal::FormatDims(tensor.strides));
  }

  absl::Status AddNames(TensorSpec& tensor) {
    TB_RETURN_IF_ERROR(AddName("name", tensor.name, tensor.name_id));
    TB_RETURN_IF_ERROR(AddName("backend_name", tensor.backend_name, tensor.backend_name_id));
    TB_RETURN_IF_ERROR(AddName("segment_name", tensor.segment_name, tensor.segment_name_id));
    const auto position = static_cast<size_t>(&tensor - spec_.tensors.data());
    if (!tensor.name.empty() && !spec_.positions.emplace(tensor.name, position).second) {
      return Invalid("name %s is repeated", Quote(tensor.name));
    }
    return tensor.tiling ? AddText("tiling.tag", tensor.tiling->tag) : absl::OkStatus();
  }

  absl::Status AddName(const char* field, std::string& name, int32_t id) {
    const std::vector<std::string>& table = spec_.name_table;
    if (id != -1 && !table.empty()) {
      if (static_cast<size_t>(id) >= table.size()) {
        return Invalid("%s_id is %d, but name_table has %d entries", field, id, table.size());
      }
      if (name.empty()) name = table[id];
      if (name != table[id]) {
        return Invalid("%s is %s, but %s_id %d stands for %s", field, Quote(name), field, id,
                       Quote(table[id]));
      }
    }
    return AddText(field, name);
  }

  absl::Status AddText(const std::string& field, const std::string& text) {
    if (text.size() > kMaxLayoutNameBytes) {
      return Invalid("%s has %d bytes, and the limit is %d", field, text.size(),
                     kMaxLayoutNameBytes);
    }
    if (!IsPlainText(text)) {
      return Invalid("%s %s must be UTF-8 with no control character", field, Quote(text));
    }
    text_bytes_ += text.size();
    if (text_bytes_ > kMaxLayoutTextBytes) {
      return Invalid("%s brings the layout's names to %d bytes, and the limit is %d", field,
                     text_bytes_, kMaxLayoutTextBytes);
    }
    return absl::OkStatus();
  }

  absl::Status AddSegment(const SegmentSpec& segment) {
    if (segment.name.empty()) return Invalid("name is empty");
    TB_RETURN_IF_ERROR(AddText("name", segment.name));
    if (segments_.at(segment.name) != &segment) {
      return Invalid("name %s is repeated", Quote(segment.name));
    }
    TB_RETURN_IF_ERROR(UseBuffer(segment.buffer));
    return Place(segment.buffer, segment.offset, segment.size);
  }

  absl::Status UseBuffer(size_t buffer) {
    const size_t count = spec_.buffers.empty() ? kMaxBuffers : spec_.buffers.size();
    if (buffer >= count) return Invalid("buffer is %d, and must be below %d", buffer, count);
    buffers_used_ = std::max(buffers_used_, buffer + 1);
    return absl::OkStatus();
  }

  absl::Status Place(size_t buffer, uint64_t offset, uint64_t size) {
    const uint64_t end = internal::SaturatingAdd(offset, size);
    const uint64_t given = spec_.buffers.empty() ? 0 : spec_.buffers[buffer].size;
    if (given != 0 && end > given) {
      return Invalid("offset %d + size %d leaves buffer %d, which has %d bytes", offset, size,
                     buffer, given);
    }
    if (end > kMaxBufferBytes) {
      return Invalid("offset %d + size %d overflows the limit of %d bytes", offset, size,
                     kMaxBufferBytes);
    }
    ends_[buffer] = std::max(ends_[buffer], end);
    return absl::OkStatus();
  }

  IndexedSpec& spec_;
  std::array<uint64_t, kMaxBuffers> ends_ = {};
  size_t buffers_used_ = 0;
  size_t scales_ = 0;
  size_t text_bytes_ = 0;
  std::array<Reach, kMaxBuffers> reach_;  // Kept only if there are segments.
  absl::flat_hash_map<std::string_view, const SegmentSpec*> segments_;  // The first of each name.
  absl::flat_hash_set<int32_t> slots_;
};

}  // namespace

absl::Status internal::CheckEntryCounts(size_t tensors, size_t buffers, size_t segments,
                                        size_t names) {
  if (tensors == 0 && buffers == 0 && segments == 0) {
    return Invalid("the layout is empty; give it tensors, segments or buffers");
  }
  TB_RETURN_IF_ERROR(CheckLayoutCount("tensors", tensors, kMaxTensors));
  TB_RETURN_IF_ERROR(CheckLayoutCount("buffers", buffers, kMaxBuffers));
  TB_RETURN_IF_ERROR(CheckLayoutCount("segments", segments, kMaxSegments));
  return CheckLayoutCount("name_table", names, kMaxNameTable);
}

std::string Device::ToString() const {
  const auto name = static_cast<size_t>(type);
  return absl::StrCat(name < std::size(kDeviceNames) ? kDeviceNames[name] : "unknown", ":", index);
}

LayoutSpec LayoutOf(TensorSpec tensor) {
  LayoutSpec spec;
  spec.tensors.push_back(std::move(tensor));
  return spec;
}

absl::StatusOr<Layout> Layout::Create(LayoutSpec spec) {
  TB_RETURN_IF_ERROR(spec.error);
  auto indexed = std::make_shared<IndexedSpec>(IndexedSpec{std::move(spec)});
  TB_RETURN_IF_ERROR(LayoutCompleter(*indexed).Run(OnDisagreement::kRefuse));
  return Layout(std::move(indexed));
}

absl::StatusOr<Layout> internal::CreateStoredLayout(LayoutSpec spec) {
  IndexedSpec mended = {std::move(spec)};
  TB_RETURN_IF_ERROR(LayoutCompleter(mended).Run(OnDisagreement::kMakeView));
  return Layout::Create(std::move(mended));
}

std::optional<size_t> Layout::Find(std::string_view name) const {
  if (empty()) return std::nullopt;
  const auto& positions = static_cast<const IndexedSpec&>(*spec_).positions;
  const auto found = positions.find(name);
  return found == positions.end() ? std::nullopt : std::optional(found->second);
}

std::string Layout::NameOf(size_t position) const {
  if (position < tensors().size() && !tensors()[position].name.empty())
    return tensors()[position].name;
  std::string name = absl::StrCat(position);
  while (Find(name)) name += '_';
  return name;
}

const LayoutSpec& Layout::EmptySpec() { return Singleton<const LayoutSpec>(); }

uint64_t Layout::total_bytes() const {
  uint64_t total = 0;
  for (const BufferSpec& buffer : buffers()) total += buffer.size;
  return total;
}

std::string Layout::ToString() const {
  if (empty()) return "empty";
  std::string text = "bytes";
  if (image()) {
    text = absl::StrCat(std::string(PixelFormatName(image()->format)), " ", image()->width, "x",
                        image()->height);
    if (const size_t others = tensors().size() - PlaneCount(image()->format); others != 0)
      absl::StrAppend(&text, " and ", others, others == 1 ? " tensor" : " tensors");
  } else if (!parts().empty()) {
    text = absl::StrCat(parts().size(), parts().size() == 1 ? " part" : " parts");
  } else if (tensors().size() == 1) {
    text = internal::FormatType(tensors()[0].dtype, tensors()[0].shape);
    if (tensors()[0].tiling) text += " tiled";
  } else if (!tensors().empty()) {
    text = absl::StrCat(tensors().size(), " tensors");
  }
  if (buffers().size() > 1) absl::StrAppend(&text, " in ", buffers().size(), " buffers");
  return text;
}

}  // namespace tensorbroker
