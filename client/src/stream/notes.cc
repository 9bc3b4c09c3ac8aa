#include "client/src/stream/notes.h"

#include <algorithm>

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

std::optional<Notes> SplitNotes(std::string_view bytes, stream::NoteSizes sizes) {
  bool fits = sizes.metadata_bytes <= stream::kMaxMetadataBytes &&
              sizes.more_sources < kMaxSources && sizes.carried_buffers <= kMaxBuffers &&
              sizes.layout_bytes <=
                  (sizes.carried_buffers != 0 ? kMaxForwardedLayoutBytes : stream::kLayoutBytes);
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

}  // namespace tensorbroker::internal
