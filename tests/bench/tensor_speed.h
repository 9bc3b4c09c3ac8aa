// Copies beside memcpy, and dequantising beside NumPy.

#ifndef TENSORBROKER_TESTS_BENCH_TENSOR_SPEED_H_
#define TENSORBROKER_TESTS_BENCH_TENSOR_SPEED_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace tensorbroker::bench {

// Each time is the best of many runs.
struct TensorSpeed {
  std::string name;
  double tensorbroker_ns;
  std::string peer;
  double peer_ns;
};

// Takes about a second. `numpy_peer` is a shell command that runs tensor_numpy.py.
absl::StatusOr<std::vector<TensorSpeed>> MeasureTensorSpeed(const std::string& numpy_peer);

}  // namespace tensorbroker::bench

#endif  // TENSORBROKER_TESTS_BENCH_TENSOR_SPEED_H_
