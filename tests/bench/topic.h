// Frames from one process to others, as each side of the comparison carries them.

#ifndef TENSORBROKER_TESTS_BENCH_TOPIC_H_
#define TENSORBROKER_TESTS_BENCH_TOPIC_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>

namespace tensorbroker::bench {

// A frame is one cache line that is written and read, and any number of bytes that are not.
using Line = std::array<uint64_t, 8>;

inline constexpr size_t kNv12FrameBytes = 1920 * 1080 * 3 / 2;

inline void WriteLine(void* frame, uint64_t value) {
  Line line;
  line.fill(value);
  std::memcpy(frame, line.data(), sizeof line);
}

inline uint64_t ReadLine(const void* frame) {
  const auto* line = static_cast<const uint64_t*>(frame);
  uint64_t differences = 0;
#pragma GCC unroll 8
  for (size_t word = 0; word < Line().size(); ++word) differences |= line[word] ^ line[0];
  if (differences != 0) throw std::runtime_error("a frame was torn");
  return line[0];
}

// One of this size is written and read whole, by the same calls to libc for every side.
inline constexpr size_t k4kFrameBytes = 4 * kNv12FrameBytes;

inline void WriteFrame(void* frame, size_t bytes, uint64_t value) {
  if (bytes != k4kFrameBytes) return WriteLine(frame, value);
  std::memset(frame, static_cast<uint8_t>(value), bytes);
}

inline uint64_t ReadFrame(const void* frame, size_t bytes) {
  if (bytes != k4kFrameBytes) return ReadLine(frame);
  const auto* const first = static_cast<const uint8_t*>(frame);
  if (std::memcmp(first, first + sizeof(Line), bytes - sizeof(Line)) != 0) {
    throw std::runtime_error("a frame was torn");
  }
  return *first;
}

// kYield polls, and gives up the core after each miss.
enum class Waiting { kPoll, kYield, kSleep };

struct Setup {
  Waiting waiting = Waiting::kPoll;
  size_t bytes = kNv12FrameBytes;
  uint32_t depth = 6;  // How many frames can wait for a subscriber.
  uint32_t subscribers = 1;
  bool lossless = false;  // The sender waits for room, and does not drop the oldest frame.
  // The rest are for tensorbroker.
  bool borrowed = false;  // The fastest way: bytes() in place of Map, and no reading of the clock.
  bool frugal = false;    // A pool with no slot to spare.
  bool defaults = false;  // No option at all.
};

class Sender {
 public:
  virtual ~Sender() = default;
  virtual void AwaitSubscribers() = 0;
  virtual void Send(uint64_t value) = 0;
};

class Receiver {
 public:
  virtual ~Receiver() = default;
  virtual uint64_t Receive() = 0;
};

// Made in the main process, for one use. Children then open its ends.
struct Topic {
  std::function<std::unique_ptr<Sender>()> publish;
  std::function<std::unique_ptr<Receiver>()> subscribe;
};

Topic TensorbrokerTopic(const std::string& runtime_dir, const Setup& setup);
Topic IceoryxTopic(const Setup& setup);

// One shared cache line, and a futex to sleep on. It has one subscriber and no queue.
Topic FloorTopic(const Setup& setup);

// Two children's bodies. The first sends the second a chunk, and returns once RouDi has taken that
// subscriber away, which also frees its chunks. The second returns holding the chunk for good.
void IceoryxOutliveHolder();
void IceoryxHoldChunk();

}  // namespace tensorbroker::bench

#endif  // TENSORBROKER_TESTS_BENCH_TOPIC_H_
