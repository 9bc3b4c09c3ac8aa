#include "shm/stream/window.h"

namespace tensorbroker::stream {

namespace {

constexpr int kMostTries = 64;  // A broken publisher could keep the loop going.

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
  auto [before, after] = *ends;
  if (timestamp_ns <= before.timestamp_ns) return before;
  if (timestamp_ns > after.timestamp_ns) return after;
  while (after.sequence - before.sequence > 1) {
    const uint64_t middle = before.sequence + (after.sequence - before.sequence) / 2;
    const Stamp stamp{middle, reader.TimestampOf(middle).value_or(INT64_MIN)};
    (stamp.timestamp_ns < timestamp_ns ? before : after) = stamp;
  }
  const auto distance = [](int64_t low, int64_t high) {
    return static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  };
  return distance(before.timestamp_ns, timestamp_ns) <= distance(timestamp_ns, after.timestamp_ns)
             ? before
             : after;
}

}  // namespace tensorbroker::stream
