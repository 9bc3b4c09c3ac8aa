// A frame's story: all that is known of it besides its tensors.

#ifndef TENSORBROKER_CLIENT_SRC_STREAM_STORY_H_
#define TENSORBROKER_CLIENT_SRC_STREAM_STORY_H_

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "shm/stream/board.h"
#include "tensorbroker/frame.h"

namespace tensorbroker::internal {

// It borrows its texts from its frame's slot, or from a Story.
struct FrameFacts {
  std::vector<FrameId> Sources() const;
  // Decodes it, and moves it into a crop.
  absl::StatusOr<FrameMetadata> Metadata() const;

  FrameId id;
  int64_t timestamp_ns = 0;
  FrameId source;
  std::string_view stream_name;
  std::string_view metadata;      // Encoded, and untrusted.
  std::string_view more_sources;  // The bytes of FrameIds.
  // Of a crop: where its top left pixel is, in the picture that the metadata is about.
  int64_t x = 0;
  int64_t y = 0;
  uint32_t user_size = 0;
  std::array<char, stream::kUserBytes> user;  // Last, since most frames have none.
};

absl::Status CheckUserData(std::string_view user_data);

// Facts that last when their frame has gone.
class Story {
 public:
  explicit Story(const FrameFacts& facts);
  Story(const Story&) = delete;
  Story& operator=(const Story&) = delete;

  // To and from a v1::Story, which is untrusted.
  static std::string Encode(const FrameFacts& facts);
  static absl::StatusOr<std::shared_ptr<const Story>> Decode(const std::string& encoded);

  const FrameFacts& facts() const { return facts_; }

 private:
  const std::string stream_name_;
  const std::string metadata_;
  const std::string more_sources_;
  FrameFacts facts_;
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_STREAM_STORY_H_
