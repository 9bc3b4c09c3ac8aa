// The kernels of kernels.ptx. One that touches what it was not granted faults its context.

#include <algorithm>
#include <array>
#include <chrono>
#include <numeric>
#include <string_view>
#include <thread>

#include "tests/cuda/stand_in/stand_in.h"

struct CUfunc_st {
  std::string_view name;
  int arity;
  int (*run)(int device, const std::array<uint64_t, 4>& arguments);
};

namespace tensorbroker::cuda {
namespace {

using Arguments = std::array<uint64_t, 4>;

std::shared_ptr<uint64_t> Words(int device, Address address, uint64_t count, bool writes) {
  return std::reinterpret_pointer_cast<uint64_t>(Reach(device, address, 8 * count, writes));
}

Result AwaitGate(int device, Address address) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (address != 0 && std::chrono::steady_clock::now() < deadline) {
    const auto gate = Words(device, address, 1, false);
    if (gate == nullptr) return kErrorIllegalAddress;
    if (std::atomic_ref(*gate) != 0) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return 0;
}

Result Fill(int device, const Arguments& arguments) {
  const auto [data, count, value, gate] = arguments;
  TB_CUDA_REQUIRE(AwaitGate(device, gate));
  const auto words = Words(device, data, count, true);
  if (words == nullptr) return kErrorIllegalAddress;
  std::fill_n(words.get(), count, value);
  return 0;
}

Result Sum(int device, const Arguments& arguments) {
  const auto [data, count, total, gate] = arguments;
  TB_CUDA_REQUIRE(AwaitGate(device, gate));
  const auto words = Words(device, data, count, false), result = Words(device, total, 1, true);
  if (words == nullptr || result == nullptr) return kErrorIllegalAddress;
  *result = std::accumulate(words.get(), words.get() + count, uint64_t{0});
  return 0;
}

Result ReadClock(int device, const Arguments& arguments) {
  const auto result = Words(device, arguments[0], 1, true);
  if (result == nullptr) return kErrorIllegalAddress;
  *result = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  return 0;
}

std::array<CUfunc_st, 3> kernels = {
    {{"fill", 4, Fill}, {"sum", 4, Sum}, {"read_clock", 1, ReadClock}}};

}  // namespace

Result cuModuleLoadData(Module* module, const void* image) {
  *module = nullptr;
  return std::string_view(static_cast<const char*>(image)).find(".entry") != std::string_view::npos
             ? CheckContext()
             : kErrorInvalidValue;
}

Result cuModuleGetFunction(Function* function, Module /*module*/, const char* name) {
  TB_CUDA_REQUIRE(CheckContext());
  *function = std::ranges::find(kernels, std::string_view(name), &CUfunc_st::name);
  return *function == kernels.end() ? kErrorNotFound : 0;
}

Result cuLaunchKernel(Function function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                      unsigned, Stream stream, void** parameters, void** /*extra*/) {
  TB_CUDA_REQUIRE(CheckContext());
  Arguments arguments = {};
  for (int index = 0; index < function->arity; ++index)
    arguments[index] = *static_cast<uint64_t*>(parameters[index]);
  return Enqueue(
      stream, [=, device = CurrentContext()->device] { return function->run(device, arguments); });
}

}  // namespace tensorbroker::cuda
