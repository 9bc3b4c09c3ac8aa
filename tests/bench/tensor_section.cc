// Copies beside memcpy, and dequantising beside NumPy.

#include <chrono>
#include <cstring>
#include <numeric>

#include "absl/strings/str_format.h"
#include "tensorbroker/tensor.h"
#include "tests/bench/child.h"
#include "tests/bench/harness.h"

namespace tensorbroker::bench {
namespace {

constexpr int kTensorRunsPerRound = 100;

// Debian's Python, which is the one that has python3-numpy. It prints the times of the quicker of
// two ways, neither of which allocates.
constexpr char kNumpyDequantize[] = R"sh(/usr/bin/python3 - %d %d <<'END'
import statistics, sys, timeit, numpy
stored = numpy.arange(int(sys.argv[1])).astype(numpy.int8)
real = numpy.ones(stored.size, numpy.float32)
scale, zero_point = numpy.float32(0.03), numpy.float32(-118)
ways = ("numpy.subtract(stored, zero_point, out=real, dtype=numpy.float32); real.__imul__(scale)",
        "numpy.copyto(real, stored); real.__isub__(zero_point); real.__imul__(scale)")
times = [timeit.repeat(way, number=1, repeat=int(sys.argv[2]), globals=globals()) for way in ways]
print(*(1e6 * seconds for seconds in min(times, key=statistics.median)))
END
)sh";

Samples NumpyMicros(int64_t count) {
  return NumbersPrintedBy(absl::StrFormat(kNumpyDequantize, count, kTensorRunsPerRound));
}

Side TimedSide(std::string name, const std::function<void()>& work) {
  return {std::move(name), [work] {
            Samples samples(kTensorRunsPerRound);
            for (double& micros : samples) {
              const auto start = std::chrono::steady_clock::now();
              work();
              const auto took = std::chrono::steady_clock::now() - start;
              micros = std::chrono::duration<double, std::micro>(took).count();
            }
            return samples;
          }};
}

void CompareWithin(Run& run, const std::string& key, double limit,
                   const std::function<void()>& ours, const Side& peer) {
  const auto p50 =
      run.Compare(key + "_us", run.quick() ? 3 : 15, {TimedSide("tensorbroker", ours), peer});
  const double ratio = p50.at("tensorbroker") / p50.at(peer.name);
  run.Target(absl::StrFormat("%s within %.1fx of %s", key, limit, peer.name),
             absl::StrFormat("%.2fx", ratio), ratio <= limit);
}

// Written to, since untouched memory is one shared page of zeros and too quick to read.
Tensor WrittenTensor(TensorSpec spec) {
  Tensor tensor = Must(Tensor::CreateLocal(std::move(spec)));
  const Mapping mapping = Must(tensor.Map(MapMode::kWrite));
  auto* const bytes = reinterpret_cast<uint8_t*>(mapping.data());
  std::iota(bytes, bytes + mapping.size(), uint8_t{0});
  return tensor;
}

void MeasureTensorCopies(Run& run) {
  const TensorSpec rgb = {.dtype = DType::kUint8, .shape = {1080, 1920, 3}};
  const Tensor frame = WrittenTensor(rgb);
  const Tensor target = WrittenTensor(rgb);
  const Mapping from = Must(frame.Map(MapMode::kRead));
  const Mapping to = Must(target.Map(MapMode::kWrite));
  const auto plain_copy = [&](size_t bytes) {
    return TimedSide("memcpy", [&, bytes] { std::memcpy(to.data(), from.data(), bytes); });
  };
  CompareWithin(
      run, "tensor_copy", 1.1, [&] { Must(target.CopyFrom(frame)); }, plain_copy(from.size()));
  const Patch patch = {.start = {220, 641, 0}, .end = {860, 1281, 3}};
  CompareWithin(
      run, "patch_copy", 1.5, [&] { Must(frame.CopyPatchTo(patch, to.data(), to.size())); },
      plain_copy(Must(patch.Count())));
}

void MeasureDequantize(Run& run) {
  const std::vector<int64_t> mask = {1, 160, 160, 32};
  const Tensor stored =
      WrittenTensor({.dtype = DType::kInt8, .shape = mask, .quantization = {{0.03}, {-118}}});
  const Tensor real = WrittenTensor({.dtype = DType::kFloat32, .shape = mask});
  CompareWithin(run, "dequantize", 1.0, [&] { Must(stored.DequantizeTo(real)); },
                {"numpy", [&] { return NumpyMicros(stored.element_count()); }});
}

const Section kTensorCopySection("tensor_copy", MeasureTensorCopies);
const Section kDequantizeSection("dequantize", MeasureDequantize);

}  // namespace
}  // namespace tensorbroker::bench
