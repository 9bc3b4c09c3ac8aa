#include "client/src/stream/story.h"

#include <algorithm>

#include "client/src/stream/metadata_codec.h"
#include "client/src/stream/notes.h"
#include "shm/format.h"
#include "shm/status_macros.h"
#include "shm/text.h"
#include "tensorbroker/image.h"
#include "tensorbroker/v1/metadata.pb.h"

namespace tensorbroker::internal {

std::vector<FrameId> FrameFacts::Sources() const {
  std::vector<FrameId> all;
  if (source != FrameId{}) all.push_back(source);
  for (size_t index = 0; index < more_sources.size() / sizeof(FrameId); ++index)
    all.push_back(EntryOf<FrameId>(more_sources, index));
  return all;
}

absl::StatusOr<FrameMetadata> FrameFacts::Metadata() const {
  if (metadata.empty()) return FrameMetadata();
  TB_ASSIGN_OR_RETURN(FrameMetadata decoded, DecodeMetadata(std::string(metadata)));
  const auto move = [this](Rectangle& box) {
    box.x -= static_cast<double>(x);
    box.y -= static_cast<double>(y);
  };
  for (RegionOfInterest& region : decoded.regions) move(region.box);
  if (decoded.crop) move(*decoded.crop);
  return decoded;
}

absl::Status CheckUserData(std::string_view user_data) {
  if (user_data.size() <= kMaxUserData) return absl::OkStatus();
  return absl::InvalidArgumentError(
      Sprintf("user_data has %d bytes; the limit is %d", user_data.size(), kMaxUserData));
}

Story::Story(const FrameFacts& facts)
    : stream_name_(facts.stream_name),
      metadata_(facts.metadata),
      more_sources_(facts.more_sources),
      facts_(facts) {
  facts_.stream_name = stream_name_;
  facts_.metadata = metadata_;
  facts_.more_sources = more_sources_;
}

std::string Story::Encode(const FrameFacts& facts) {
  const auto set = [](v1::Story::Id* message, FrameId id) {
    message->set_stream(id.stream);
    message->set_sequence(id.sequence);
  };
  v1::Story story;
  set(story.mutable_id(), facts.id);
  story.set_stream_name(std::string(facts.stream_name));
  story.set_timestamp_ns(facts.timestamp_ns);
  for (const FrameId source : facts.Sources()) set(story.add_sources(), source);
  story.set_user_data(facts.user.data(), facts.user_size);
  story.set_metadata(std::string(facts.metadata));
  story.set_x(facts.x);
  story.set_y(facts.y);
  return story.SerializeAsString();
}

absl::StatusOr<std::shared_ptr<const Story>> Story::Decode(const std::string& encoded) {
  v1::Story story;
  if (!story.ParseFromString(encoded) || !IsPlainText(story.stream_name()) ||
      story.user_data().size() > kMaxUserData ||
      std::cmp_greater(story.sources_size(), kMaxSources) || std::min(story.x(), story.y()) < 0 ||
      std::max(story.x(), story.y()) > kMaxImageSide) {
    return absl::DataLossError("whoever shared this frame gave it a bad story");
  }
  tensorbroker::Sources sources;
  for (const v1::Story::Id& source : story.sources())
    sources.Add(FrameId{source.stream(), source.sequence()});
  FrameFacts facts{.id = {story.id().stream(), story.id().sequence()},
                   .timestamp_ns = story.timestamp_ns(),
                   .source = {sources.stream, sources.sequence},
                   .stream_name = story.stream_name(),
                   .metadata = story.metadata(),
                   .more_sources = BytesOfEntries<FrameId>(sources.others),
                   .x = story.x(),
                   .y = story.y(),
                   .user = {}};
  facts.user_size = story.user_data().copy(facts.user.data(), facts.user.size());
  return std::make_shared<const Story>(facts);
}

}  // namespace tensorbroker::internal
