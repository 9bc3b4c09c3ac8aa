// One end of a two-way link between processes, as each side of the comparison makes it.

#ifndef TENSORBROKER_TESTS_BENCH_ENDPOINT_H_
#define TENSORBROKER_TESTS_BENCH_ENDPOINT_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>

#include "tensorbroker/publisher.h"

namespace tensorbroker::bench {

inline constexpr size_t kNv12FrameBytes = 1920 * 1080 * 3 / 2;

// A frame is one cache line that is written and read, and any number of bytes that are not.
class Endpoint {
 public:
  virtual ~Endpoint() = default;
  virtual void Send(uint64_t value) = 0;
  virtual uint64_t Receive() = 0;

  // Sends each value back, up to and including a 0.
  void Echo() {
    for (uint64_t value = 1; value != 0; Send(value)) value = Receive();
  }

  void RoundTrip(uint64_t value) {
    Send(value);
    if (Receive() != value) throw std::runtime_error("the wrong frame came back");
  }

 protected:
  using Line = std::array<uint64_t, 8>;

  static void WriteLine(void* frame, uint64_t value) {
    Line line;
    line.fill(value);
    std::memcpy(frame, line.data(), sizeof line);
  }

  static uint64_t ReadLine(const void* frame) {
    Line line;
    std::memcpy(line.data(), frame, sizeof line);
    uint64_t differences = 0;
    for (const uint64_t word : line) differences |= word ^ line[0];
    if (differences != 0) throw std::runtime_error("a frame was torn");
    return line[0];
  }
};

enum class Waiting { kPoll, kSleep };

// Made in the main process, for one use. Two children then call it, for ends 0 and 1.
using Link = std::function<std::unique_ptr<Endpoint>(int end)>;

Link TensorbrokerLink(const std::string& runtime_dir, Waiting waiting,
                      const StreamOptions& options);
Link IceoryxLink(Waiting waiting);

// Two children's bodies. The first sends the second a chunk, and returns once RouDi has taken that
// subscriber away, which also frees its chunks. The second returns holding the chunk for good.
void IceoryxOutliveHolder();
void IceoryxHoldChunk();

// One shared cache line each way, and a futex to sleep on.
Link FloorLink(Waiting waiting);

}  // namespace tensorbroker::bench

#endif  // TENSORBROKER_TESTS_BENCH_ENDPOINT_H_
