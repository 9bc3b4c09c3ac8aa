#include "client/src/stream/forwarder.h"

#include <algorithm>

#include "client/src/guard.h"
#include "client/src/stream/metadata_codec.h"
#include "client/src/stream/publisher_control.h"
#include "client/src/stream/subscriber_control.h"
#include "client/src/tensor/errors.h"
#include "proto/layout_codec.h"
#include "shm/format.h"
#include "shm/scope_exit.h"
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
  if (frame == nullptr || frame->owner().of_service()) {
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

}  // namespace

Forwarder::Forwarder(PublisherControl& owner)
    : owner_(owner), pins_(owner.data_path(), owner.hold()) {}

absl::StatusOr<uint64_t> Forwarder::Forward(absl::Span<const Frame> frames, bool parts,
                                            const ForwardOptions& options) {
  for (const Frame& frame : frames) {
    TB_RETURN_IF_ERROR(Admit<TensorSet>(frame));
    if (FactsOf(frame.storage()) == nullptr) return EmptyHandleError();
  }
  const PublishOptions story = StoryOf(frames, options);
  Loan* const own = options.tensors;
  if (own != nullptr) TB_RETURN_IF_ERROR(owner_.data_path().CheckPublishable(*own, story));
  TB_ASSIGN_OR_RETURN(const Cargo cargo,
                      parts ? Cargo::OfParts(frames, own) : Cargo::OfFrame(frames.front(), own));

  OwnNotes notes;
  TB_ASSIGN_OR_RETURN(Pins::Frames pinned, Stow(cargo, notes));
  const bool whole_frame = pinned.size() == 1 && notes.copies.empty() && own == nullptr &&
                           cargo.layout == pinned.front()->layout();
  TB_RETURN_IF_ERROR(DescribeLayout(cargo, whole_frame, notes));
  const FrameFacts* const kept =
      options.keep_metadata && !frames.empty() ? frames.front().storage()->facts() : nullptr;
  TB_RETURN_IF_ERROR(MergeMetadata(
      kept, parts, own != nullptr ? StorageAs<LoanStorage>(own->storage())->notes().metadata : "",
      options.metadata, notes.metadata));

  std::optional<Loan> borrowed;
  if (own == nullptr) {
    TB_ASSIGN_OR_RETURN(borrowed, owner_.AcquireSlow(options.timeout));
  }
  Loan& loan = own != nullptr ? *own : *borrowed;
  LoanStorage& storage = *StorageAs<LoanStorage>(loan.storage());
  TB_RETURN_IF_ERROR(storage.SwapNotes(notes));
  const ScopeExit restore([&] {
    if (loan) storage.RestoreNotes(std::move(notes));
  });
  TB_ASSIGN_OR_RETURN(const uint64_t sequence, owner_.data_path().PublishSlow(loan, story));
  Pin(sequence, std::move(pinned));
  return sequence;
}

absl::StatusOr<Pins::Frames> Forwarder::Stow(const Cargo& cargo, OwnNotes& notes) {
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
  if (pinned.empty()) return pinned;
  TB_RETURN_IF_ERROR(pins_.Admit(pinned));
  const std::shared_ptr<Pins> pins(owner_.shared_from_this(), &pins_);
  for (const StorageRef& frame : pinned)
    frame.get<FrameStorage>()->owner().data_path().forwarders().Add(pins);
  if (!has_pinned_.load(std::memory_order_relaxed)) owner_.data_path().BeginForwarding();
  has_pinned_.store(true, std::memory_order_relaxed);
  return pinned;
}

absl::Status Forwarder::DescribeLayout(const Cargo& cargo, bool whole_frame, OwnNotes& notes) {
  const std::lock_guard lock(mutex_);
  if (cargo.layout != encoded_.first) {
    encoded_ = {cargo.layout, ToProto(cargo.layout).SerializeAsString()};
    if (!owner_.has_layout()) owner_.data_path().PostLayout(encoded_.second);
  }
  if (whole_frame) return absl::OkStatus();
  if (encoded_.second.size() > kMaxForwardedLayoutBytes) {
    return absl::InvalidArgumentError(
        Sprintf("the frame's layout takes %d bytes to describe; the limit is %d",
                encoded_.second.size(), kMaxForwardedLayoutBytes));
  }
  notes.layout = encoded_.second;
  return absl::OkStatus();
}

void Forwarder::ForgetPostedLayout() {
  const std::lock_guard lock(mutex_);
  encoded_ = {};
}

void Forwarder::Pin(uint64_t sequence, Pins::Frames frames) {
  for (const StorageRef& each : frames) {
    const FrameStorage& frame = *each.get<FrameStorage>();
    frame.owner().data_path().NoteFeed(frame, owner_.stream_id(), sequence);
  }
  pins_.Add(sequence, std::move(frames));
}

}  // namespace tensorbroker::internal
