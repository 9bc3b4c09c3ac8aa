// The metrics of streams, and of the stages that subscribe to them. A stage is a client's name.

#ifndef TENSORBROKER_CLIENT_CLI_STREAM_METRICS_H_
#define TENSORBROKER_CLIENT_CLI_STREAM_METRICS_H_

#include <cstdint>
#include <map>

#include "client/cli/metric.h"
#include "tensorbroker/v1/admin.pb.h"

namespace tensorbroker::cli {

// Limits on the number of series. Those that come later in byte order get no series, and are only
// counted.
inline constexpr int kMaxStreamSeries = 1024;
inline constexpr size_t kMaxStageSeries = 4096;

// Subscribers with the same labels share their series. It remembers the last listing, so that such
// a counter does not fall when one of them leaves.
class StreamMetrics {
 public:
  // Gives how many streams and subscribers got no series.
  int AddTo(prometheus::Registry& registry, const v1::ListStreamsResponse& list);

 private:
  struct Counts {
    uint64_t delivered = 0;
    uint64_t dropped = 0;
  };
  struct Stage {
    Counts total;
    std::map<uint64_t, Counts> subscribers;  // By id.
    uint64_t pending = 0;
    uint64_t held = 0;
    double held_age_seconds = 0;
    double frames_per_second = 0;
  };
  using Stages = std::map<prometheus::Labels, Stage>;

  // Gives how many subscribers there was no room for.
  int Gather(const v1::StreamInfo& stream, Stages& stages) const;

  Stages last_;
};

}  // namespace tensorbroker::cli

#endif  // TENSORBROKER_CLIENT_CLI_STREAM_METRICS_H_
