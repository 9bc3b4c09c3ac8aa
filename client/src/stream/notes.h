// A frame's "notes": what it has to say beyond its header, as it is in shared memory.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_NOTES_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_NOTES_H_

#include <cstring>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shm/stream/board.h"
#include "tensorbroker/frame.h"

namespace tensorbroker::internal {

// A forwarded frame's layout has all its parts, and so may be longer than a loan's.
inline constexpr size_t kMaxForwardedLayoutBytes = 128 << 10;

// Says where one buffer of a forwarded frame is.
struct CarriedBuffer {
  enum class Place : uint8_t {
    kUpstream,  // In the slot of `frame`.
    kSlot,      // In the forwarded frame's own slot.
    kNotes,     // The next bytes of Notes::copies.
  };

  FrameId frame = {};
  uint32_t slot = 0;
  uint16_t index = 0;  // Among the buffers of that slot.
  uint8_t hops = 0;    // How often `frame` has been forwarded, this time included.
  Place place = Place::kUpstream;
};
static_assert(sizeof(CarriedBuffer) == 24);

// They follow each other in this order, and any may be empty.
template <typename Text>
struct BasicNotes {
  size_t size() const {
    return metadata.size() + layout.size() + more_sources.size() + carried.size() + copies.size();
  }

  void Clear() {
    for (Text* text : {&metadata, &layout, &more_sources, &carried, &copies}) text->clear();
  }

  Text metadata = {};  // An encoded FrameMetadata.
  // An encoded Layout. With none, the frame has its block's, or that of the one frame that it
  // carries.
  Text layout = {};
  Text more_sources = {};  // A FrameId for each source after the first.
  Text carried = {};       // If it is forwarded, a CarriedBuffer for each buffer of its layout.
  Text copies = {};        // The bytes of the small ones.
};
using Notes = BasicNotes<std::string_view>;
using OwnNotes = BasicNotes<std::string>;

stream::NoteSizes WriteNotes(const OwnNotes& notes, char* to);
// `bytes` and `sizes` are untrusted. Nothing if they do not agree, or pass a limit.
std::optional<Notes> SplitNotes(std::string_view bytes, stream::NoteSizes sizes,
                                size_t most_layout_bytes = stream::kLayoutBytes);

// Remembers the last layout in notes, which the next are likely to have too. Not thread-safe. Each
// result lasts until the next call.
class LayoutCache {
 public:
  const std::string& Encode(const Layout& layout);
  absl::StatusOr<const Layout*> Decode(std::string_view encoded);

 private:
  using Entry = std::pair<Layout, std::string>;

  // Where a layout with that hash may be, once there has been a second one. Else null.
  Entry* EarlierAt(size_t hash);

  Entry last_;
  std::vector<Entry> earlier_;  // Short ones, such as those of lists of each length.
};

// Arrays in notes, which need not be aligned.
template <typename T>
std::string_view BytesOfEntries(absl::Span<const T> entries) {
  return {reinterpret_cast<const char*>(entries.data()), entries.size() * sizeof(T)};
}
template <typename T>
T EntryOf(std::string_view bytes, size_t index) {
  T entry;
  std::memcpy(&entry, bytes.data() + index * sizeof(T), sizeof(T));
  return entry;
}

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_NOTES_H_
