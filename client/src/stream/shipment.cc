#include "client/src/stream/shipment.h"

#include <algorithm>
#include <utility>

#include "client/src/guard.h"
#include "client/src/stream/loan_storage.h"
#include "client/src/stream/metadata_codec.h"
#include "client/src/stream/subscriber_control.h"
#include "client/src/tensor/errors.h"
#include "shm/format.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {

namespace {

// A frame keeps its story, but for what `options` says.
PublishOptions StoryOf(absl::Span<const Frame> frames, const ForwardOptions& options) {
  PublishOptions story{
      .timestamp_ns = options.timestamp_ns ? options.timestamp_ns : options.source.timestamp_ns,
      .source = options.source,
      .user_data = options.user_data.value_or(frames.empty() ? "" : frames.front().user_data()),
      .ready_fence = options.ready_fence,
      .timeout = options.timeout};
  if (!story.timestamp_ns && !frames.empty()) story.timestamp_ns = frames.front().timestamp_ns();
  if (options.source != FrameId{}) return story;
  for (const Frame& frame : frames) {
    const FrameFacts& facts = *frame.storage()->facts();
    story.source.Add(facts.source != FrameId{} ? facts.source : facts.id);
    for (size_t index = 0; index < facts.more_sources.size() / sizeof(FrameId); ++index)
      story.source.Add(EntryOf<FrameId>(facts.more_sources, index));
  }
  if (story.source.others.size() >= kMaxSources) story.source.others.resize(kMaxSources - 1);
  return story;
}

void Append(const FrameMetadata& added, FrameMetadata& to) {
  to.regions.insert(to.regions.end(), added.regions.begin(), added.regions.end());
  to.timestamps.insert(to.timestamps.end(), added.timestamps.begin(), added.timestamps.end());
  if (added.crop) to.crop = added.crop;
}

// `kept` is the story whose metadata stays, or null. That of a frame with `parts` is about the
// whole picture that the first was cropped from.
absl::Status MergeMetadata(const FrameFacts* kept, bool parts, const std::string& of_loan,
                           const FrameMetadata& added, std::string& encoded) {
  const bool has_kept = kept != nullptr && !kept->metadata.empty();
  const bool moves = has_kept && !parts && (kept->x != 0 || kept->y != 0);
  if (has_kept) encoded = kept->metadata;
  if (!moves && of_loan.empty() && added.size() == 0) return absl::OkStatus();
  TB_ASSIGN_OR_RETURN(FrameMetadata merged, moves ? kept->Metadata() : DecodeMetadata(encoded));
  TB_ASSIGN_OR_RETURN(const FrameMetadata loans, DecodeMetadata(of_loan));
  Append(loans, merged);
  Append(added, merged);
  return EncodeMetadata(merged, encoded);
}

// Whether a buffer goes in the notes, and not by reference.
bool IsCopied(const BufferRef& buffer, uint64_t size) {
  const auto* const frame = StorageAs<FrameStorage>(buffer.storage);
  return size <= stream::kSmallFrameBytes &&
         (frame == nullptr || frame->block().buffers[buffer.index].plain() != nullptr);
}

absl::Status AppendBytes(const BufferRef& buffer, uint64_t size, std::string& to) {
  TB_ASSIGN_OR_RETURN(const Mapping mapping,
                      TensorSet(buffer.storage).MapBuffer(buffer.index, MapMode::kRead));
  to.append(reinterpret_cast<const char*>(mapping.data()), size);
  return absl::OkStatus();
}

absl::StatusOr<CarriedBuffer> ReferTo(const BufferRef& buffer) {
  const auto* const frame = StorageAs<FrameStorage>(buffer.storage);
  if (frame == nullptr) {
    return absl::InvalidArgumentError(
        "only what is in a stream's slot can be forwarded, and not a clone, a ticket, a name, or a "
        "service's request or reply; copy it into a loan");
  }
  const uint32_t hops = frame->owner().hops() + 1;
  if (hops > stream::kMaxHops) {
    return absl::InvalidArgumentError(Sprintf(
        "this frame has been forwarded %d times, which is the limit; do its streams form a cycle?",
        stream::kMaxHops));
  }
  return CarriedBuffer{.frame = frame->facts()->id,
                       .slot = frame->slot(),
                       .index = static_cast<uint16_t>(buffer.index),
                       .hops = static_cast<uint8_t>(hops)};
}

// Says in `notes` where each buffer is, and gives the frames that must be pinned for that.
absl::StatusOr<Pins::Frames> Stow(const Cargo& cargo, OwnNotes& notes) {
  Pins::Frames pinned;
  for (size_t index = 0; index < cargo.buffers.size(); ++index) {
    const BufferRef& buffer = cargo.buffers[index];
    const uint64_t size = cargo.layout.buffers()[index].size;
    CarriedBuffer carried;
    if (!buffer.storage) {
      carried = {.index = static_cast<uint16_t>(buffer.index),
                 .place = CarriedBuffer::Place::kSlot};
    } else if (IsCopied(buffer, size)) {
      carried.place = CarriedBuffer::Place::kNotes;
      TB_RETURN_IF_ERROR(AppendBytes(buffer, size, notes.copies));
    } else {
      TB_ASSIGN_OR_RETURN(carried, ReferTo(buffer));
      const auto is_it = [&](const StorageRef& frame) {
        return frame.get() == buffer.storage.get();
      };
      if (std::ranges::none_of(pinned, is_it)) pinned.push_back(buffer.storage);
    }
    notes.carried += BytesOfEntries<CarriedBuffer>({&carried, 1});
  }
  return pinned;
}

// Whether a buffer that is described as `wanted` can be buffer `index` of a slot with `layout`.
bool LiesIn(const BufferSpec& wanted, const Layout& layout, size_t index) {
  if (index >= layout.buffers().size()) return false;
  const BufferSpec& has = layout.buffers()[index];
  return wanted.size <= has.size && wanted.device == has.device;
}

}  // namespace

absl::StatusOr<Shipment> Shipment::Pack(absl::Span<const Frame> frames, bool parts,
                                        const ForwardOptions& options) {
  for (const Frame& frame : frames) {
    TB_RETURN_IF_ERROR(Admit<TensorSet>(frame));
    if (FactsOf(frame.storage()) == nullptr) return EmptyHandleError();
  }
  const Loan* const own = options.tensors;
  TB_ASSIGN_OR_RETURN(Cargo cargo,
                      parts ? Cargo::OfParts(frames, own) : Cargo::OfFrame(frames.front(), own));
  OwnNotes notes;
  TB_ASSIGN_OR_RETURN(Pins::Frames pinned, Stow(cargo, notes));
  const FrameFacts* const kept =
      options.keep_metadata && !frames.empty() ? frames.front().storage()->facts() : nullptr;
  TB_RETURN_IF_ERROR(MergeMetadata(
      kept, parts, own != nullptr ? StorageAs<LoanStorage>(own->storage())->notes().metadata : "",
      options.metadata, notes.metadata));
  return Shipment{StoryOf(frames, options), std::move(cargo.layout), std::move(notes),
                  std::move(pinned)};
}

absl::StatusOr<StorageRef> Unpacker::Unpack(const Notes& notes, const Layout* layout,
                                            const Layout& of_slot) const {
  using Place = CarriedBuffer::Place;
  BufferRefs buffers(notes.carried.size() / sizeof(CarriedBuffer));
  ViewStorage::Owners claims;
  LayoutSpec copied;
  absl::InlinedVector<std::string_view, 1> copies;
  absl::InlinedVector<size_t, 1> copy_places;
  std::string_view rest = notes.copies;
  for (size_t index = 0; index < buffers.size(); ++index) {
    const auto carried = EntryOf<CarriedBuffer>(notes.carried, index);
    buffers[index].index = carried.index;
    const Layout* behind = &of_slot;
    if (carried.place == Place::kUpstream) {
      if (carried.hops == 0 || carried.hops > stream::kMaxHops || carried.frame.stream == 0)
        return bad_header("it names no frame upstream");
      TB_ASSIGN_OR_RETURN(std::shared_ptr<const Frame> frame, claim(carried));
      if (frame == nullptr) return StorageRef();
      buffers[index].storage = frame->storage();
      behind = &frame->layout();
      if (layout == nullptr) layout = behind;
      claims.push_back(std::move(frame));
    }
    if (layout == nullptr || layout->buffers().size() != buffers.size())
      return bad_header("its buffers do not match its layout");
    const BufferSpec& spec = layout->buffers()[index];
    if (carried.place == Place::kNotes) {
      if (spec.size > std::min<uint64_t>(rest.size(), stream::kSmallFrameBytes))
        return bad_header("its notes lack a buffer");
      buffers[index].index = copies.size();
      copies.push_back(rest.substr(0, spec.size));
      copy_places.push_back(index);
      copied.buffers.push_back(spec);
      rest.remove_prefix(spec.size);
    } else if (carried.place > Place::kNotes || !LiesIn(spec, *behind, carried.index)) {
      return bad_header("a buffer of its layout is not in the slot that it names");
    }
  }
  if (!copies.empty()) {
    TB_ASSIGN_OR_RETURN(Layout of_copies, Layout::Create(std::move(copied)));
    const StorageRef copy(
        new FrameCopy({}, std::move(of_copies), copies, hold().session->connector()));
    for (const size_t index : copy_places) buffers[index].storage = copy;
  }
  return StorageRef(new ViewStorage(*layout, std::move(buffers), std::move(claims)));
}

}  // namespace tensorbroker::internal
