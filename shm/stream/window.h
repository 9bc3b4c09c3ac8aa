// Looking at the window's frames by their timestamps, with no claim. The publisher may move the
// window meanwhile, so an answer may have left it by the time that it is given.

#ifndef TENSORBROKER_SHM_STREAM_WINDOW_H_
#define TENSORBROKER_SHM_STREAM_WINDOW_H_

#include <cstdint>
#include <optional>
#include <utility>

#include "shm/stream/reader.h"

namespace tensorbroker::stream {

struct Stamp {
  uint64_t sequence;
  int64_t timestamp_ns;
};

// The oldest and the newest frame. Nothing if the window is empty.
std::optional<std::pair<Stamp, Stamp>> EndsOfWindow(const Reader& reader);

// Of two that are as near, it is the one that was published first. It looks at each frame that is
// before the last fall of the timestamps, and bisects the rest.
std::optional<Stamp> Nearest(const Reader& reader, int64_t timestamp_ns);

}  // namespace tensorbroker::stream

#endif  // TENSORBROKER_SHM_STREAM_WINDOW_H_
