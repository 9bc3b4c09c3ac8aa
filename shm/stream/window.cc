#include "shm/stream/window.h"

namespace tensorbroker::stream {

namespace {

constexpr int kMostTries = 64;  // A broken publisher could keep the loop going.

uint64_t Distance(const Stamp& stamp, int64_t timestamp_ns) {
  const auto [low, high] = std::minmax(stamp.timestamp_ns, timestamp_ns);
  return static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
}

// Among frames whose timestamps do not fall.
Stamp Bisect(const Reader& reader, Stamp before, Stamp after, int64_t timestamp_ns) {
  if (timestamp_ns <= before.timestamp_ns) return before;
  if (timestamp_ns > after.timestamp_ns) return after;
  while (after.sequence - before.sequence > 1) {
    const uint64_t middle = before.sequence + (after.sequence - before.sequence) / 2;
    const Stamp stamp{middle, reader.TimestampOf(middle).value_or(INT64_MIN)};
    (stamp.timestamp_ns < timestamp_ns ? before : after) = stamp;
  }
  return Distance(before, timestamp_ns) <= Distance(after, timestamp_ns) ? before : after;
}

}  // namespace

std::optional<std::pair<Stamp, Stamp>> EndsOfWindow(const Reader& reader) {
  for (int tries = 0; tries < kMostTries; ++tries) {
    const Window frames = reader.window();
    const uint64_t newest = frames.head;
    if (!frames.Has(newest)) break;
    // A publisher that outruns us would do so for good at the window's edge.
    const uint64_t edge = frames.tail();
    const uint64_t oldest = tries < kMostTries / 2 ? edge : edge + (newest - edge) / 2;
    const std::optional<int64_t> first = reader.TimestampOf(oldest);
    const std::optional<int64_t> last = reader.TimestampOf(newest);
    if (first && last) return {{{oldest, *first}, {newest, *last}}};
  }
  return std::nullopt;
}

std::optional<Stamp> Nearest(const Reader& reader, int64_t timestamp_ns) {
  const auto ends = EndsOfWindow(reader);
  if (!ends) return std::nullopt;
  const auto& [oldest, newest] = *ends;
  const uint64_t sorted_from =
      std::clamp(reader.board().last_fall().load(), oldest.sequence, newest.sequence);
  const Stamp first_sorted{sorted_from, reader.TimestampOf(sorted_from).value_or(INT64_MIN)};
  Stamp nearest = Bisect(reader, first_sorted, newest, timestamp_ns);
  for (uint64_t sequence = sorted_from; sequence-- > oldest.sequence;) {
    const std::optional<int64_t> stamp = reader.TimestampOf(sequence);
    if (!stamp) break;
    if (Distance({sequence, *stamp}, timestamp_ns) <= Distance(nearest, timestamp_ns))
      nearest = {sequence, *stamp};
  }
  return nearest;
}

}  // namespace tensorbroker::stream
