#include "client/src/stream/notes.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "proto/layout_codec.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {

stream::NoteSizes WriteNotes(const OwnNotes& notes, char* to) {
  for (const std::string* text :
       {&notes.metadata, &notes.layout, &notes.more_sources, &notes.carried, &notes.copies})
    to = std::ranges::copy(*text, to).out;
  return {.metadata_bytes = notes.metadata.size(),
          .layout_bytes = notes.layout.size(),
          .more_sources = notes.more_sources.size() / sizeof(FrameId),
          .carried_buffers = notes.carried.size() / sizeof(CarriedBuffer)};
}

std::optional<Notes> SplitNotes(std::string_view bytes, stream::NoteSizes sizes,
                                size_t most_layout_bytes) {
  if (sizes.carried_buffers != 0)
    most_layout_bytes = std::max(most_layout_bytes, kMaxForwardedLayoutBytes);
  bool fits = sizes.metadata_bytes <= stream::kMaxMetadataBytes &&
              sizes.more_sources < kMaxSources && sizes.carried_buffers <= kMaxBuffers &&
              sizes.layout_bytes <= most_layout_bytes;
  const auto take = [&](size_t size) {
    const std::string_view text = bytes.substr(0, size);
    fits &= text.size() == size;
    bytes.remove_prefix(text.size());
    return text;
  };
  const Notes notes{.metadata = take(sizes.metadata_bytes),
                    .layout = take(sizes.layout_bytes),
                    .more_sources = take(sizes.more_sources * sizeof(FrameId)),
                    .carried = take(sizes.carried_buffers * sizeof(CarriedBuffer)),
                    .copies = bytes};
  return fits ? std::optional(notes) : std::nullopt;
}

constexpr size_t kShortLayoutBytes = 256;

LayoutCache::Entry* LayoutCache::EarlierAt(size_t hash) {
  constexpr size_t kPlaces = 67;  // A prime, since sizes come in steps.
  if (last_.second.empty()) return nullptr;
  earlier_.resize(kPlaces);
  return &earlier_[hash % kPlaces];
}

const std::string& LayoutCache::Encode(const Layout& layout) {
  if (layout == last_.first) return last_.second;
  Entry* const earlier = EarlierAt(layout.total_bytes());
  const bool known = earlier != nullptr && earlier->first == layout;
  last_ = known ? Entry(*earlier) : Entry(layout, ToProto(layout).SerializeAsString());
  if (earlier != nullptr && !known && last_.second.size() <= kShortLayoutBytes)
    *earlier = Entry(last_);
  return last_.second;
}

absl::StatusOr<const Layout*> LayoutCache::Decode(std::string_view encoded) {
  if (encoded == last_.second) return &last_.first;
  std::string own(encoded);  // Its sender may be changing it.
  Entry* const earlier = EarlierAt(std::hash<std::string>()(own));
  if (earlier != nullptr && !own.empty() && earlier->second == own) {
    last_ = {earlier->first, std::move(own)};
    return &last_.first;
  }
  TB_ASSIGN_OR_RETURN(Layout layout, ParseLayout(own));
  last_ = {std::move(layout), std::move(own)};
  if (earlier != nullptr && last_.second.size() <= kShortLayoutBytes) *earlier = Entry(last_);
  return &last_.first;
}

}  // namespace tensorbroker::internal
