#include "tests/bench/tensor_speed.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <numeric>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "shm/status_macros.h"
#include "tensorbroker/tensor.h"

namespace tensorbroker::bench {
namespace {

constexpr int kTensorRuns = 200;

absl::StatusOr<double> BestNanos(absl::FunctionRef<absl::Status()> work) {
  double best = HUGE_VAL;
  for (int run = 0; run < kTensorRuns; ++run) {
    const auto start = std::chrono::steady_clock::now();
    TB_RETURN_IF_ERROR(work());
    const std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - start;
    best = std::min(best, took.count());
  }
  return best;
}

// Written to, since untouched memory is one shared page of zeros and too quick to read.
absl::StatusOr<Tensor> WrittenTensor(TensorSpec spec) {
  TB_ASSIGN_OR_RETURN(Tensor tensor, Tensor::CreateLocal(std::move(spec)));
  TB_ASSIGN_OR_RETURN(const Mapping mapping, tensor.Map(MapMode::kWrite));
  auto* const bytes = reinterpret_cast<uint8_t*>(mapping.data());
  std::iota(bytes, bytes + mapping.size(), uint8_t{0});
  return tensor;
}

absl::StatusOr<TensorSpeed> MeasurePatchCopy(std::string name, const Patch& patch) {
  const TensorSpec rgb = {.dtype = DType::kUint8, .shape = {1080, 1920, 3}};
  TB_ASSIGN_OR_RETURN(const Tensor frame, WrittenTensor(rgb));
  TB_ASSIGN_OR_RETURN(const Tensor target, WrittenTensor(rgb));
  TB_ASSIGN_OR_RETURN(const Mapping from, frame.Map(MapMode::kRead));
  TB_ASSIGN_OR_RETURN(const Mapping to, target.Map(MapMode::kWrite));
  TB_ASSIGN_OR_RETURN(const int64_t bytes, patch.Count());
  const auto copy = [&] { return frame.CopyPatchTo(patch, to.data(), to.size()); };
  const auto plain_copy = [&] {
    std::memcpy(to.data(), from.data(), bytes);
    return absl::OkStatus();
  };
  TB_ASSIGN_OR_RETURN(const double ours, BestNanos(copy));
  TB_ASSIGN_OR_RETURN(const double theirs, BestNanos(plain_copy));
  return TensorSpeed{std::move(name), ours, "memcpy", theirs};
}

absl::StatusOr<double> NumberPrintedBy(const std::string& command) {
  FILE* const output = popen(command.c_str(), "re");
  if (output == nullptr) return absl::ErrnoToStatus(errno, command);
  double number = 0;
  const bool printed = std::fscanf(output, "%lf", &number) == 1;
  if (pclose(output) != 0 || !printed) return absl::UnavailableError(command + " failed");
  return number;
}

absl::StatusOr<TensorSpeed> MeasureDequantize(const std::string& numpy_peer) {
  const std::vector<int64_t> mask = {1, 160, 160, 32};
  TB_ASSIGN_OR_RETURN(
      const Tensor stored,
      WrittenTensor({.dtype = DType::kInt8, .shape = mask, .quantization = {{0.03}, {-118}}}));
  TB_ASSIGN_OR_RETURN(const Tensor real, WrittenTensor({.dtype = DType::kFloat32, .shape = mask}));
  TB_ASSIGN_OR_RETURN(const double ours, BestNanos([&] { return stored.DequantizeTo(real); }));
  TB_ASSIGN_OR_RETURN(
      const double theirs,
      NumberPrintedBy(absl::StrCat(numpy_peer, " ", stored.element_count(), " ", kTensorRuns)));
  return TensorSpeed{"dequantize_ns", ours, "numpy", theirs};
}

}  // namespace

absl::StatusOr<std::vector<TensorSpeed>> MeasureTensorSpeed(const std::string& numpy_peer) {
  std::vector<TensorSpeed> rows(3);
  TB_ASSIGN_OR_RETURN(rows[0], MeasurePatchCopy("tensor_copy_ns", {{0, 0, 0}, {1080, 1920, 3}}));
  TB_ASSIGN_OR_RETURN(rows[1], MeasurePatchCopy("patch_copy_ns", {{220, 641, 0}, {860, 1281, 3}}));
  TB_ASSIGN_OR_RETURN(rows[2], MeasureDequantize(numpy_peer));
  return rows;
}

}  // namespace tensorbroker::bench
