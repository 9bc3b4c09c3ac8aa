#include "tests/cuda/gpu.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>

#include "shm/cuda/device.h"
#include "shm/status_macros.h"
#include "tests/support/process.h"
#include "tests/support/status_matchers.h"

namespace tensorbroker::test {
namespace {

// The loader has read LD_LIBRARY_PATH already, but it will know an open library by its name.
const bool kDriverIsChosen = [] {
  if (HasRealGpu()) return true;
  const std::string folder = ProgramPath("") + "../lib/cuda-stand-in";
  setenv("LD_LIBRARY_PATH", folder.c_str(), 1);
  return dlopen((folder + "/" + cuda::kLibrary).c_str(), RTLD_NOW) != nullptr;
}();

void Check(cuda::Result result) { Must(cuda::ToStatus(result, "call of a test")); }

template <typename Calls>
void In(cuda::Context context, const Calls& calls) {
  Must(cuda::InContext(context, [&] { return calls(), absl::OkStatus(); }));
}

}  // namespace

bool HasRealGpu() { return std::getenv("TENSORBROKER_REAL_GPU") != nullptr; }

ScopedVariable::ScopedVariable(const char* name, const std::string& value) : name_(name) {
  if (const char* const found = std::getenv(name)) before_ = found;
  setenv(name, value.c_str(), 1);
}

ScopedVariable::~ScopedVariable() {
  before_ ? setenv(name_, before_->c_str(), 1) : unsetenv(name_);
}

std::string AskTheDoctor() {
  return Process({ProgramPath("tbctl"), "--timeout", "60", "doctor"}).ReadAll();
}

CudaGpu::CudaGpu() : context_(Must(cuda::Device::Open(0)).context) {
  if (!kDriverIsChosen) throw std::runtime_error("the stand-in driver is missing");
  void* const library = dlopen(cuda::kLibrary, RTLD_NOW);
#define TB_CUDA_FIND(name, ending, ...) \
  driver_.name = reinterpret_cast<decltype(driver_.name)>(dlsym(library, #name #ending));
  TB_CUDA_TEST_FUNCTIONS(TB_CUDA_FIND)
#undef TB_CUDA_FIND
  std::ostringstream ptx;
  ptx << std::ifstream(ProgramPath("kernels.ptx")).rdbuf();
  const size_t page = getpagesize();
  words_ = static_cast<uint64_t*>(
      mmap(nullptr, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  OpenGate();
  In(context_, [&] {
    cuda::Module module = nullptr;
    Check(driver_.cuModuleLoadData(&module, ptx.str().c_str()));
    Check(driver_.cuModuleGetFunction(&fill_, module, "fill"));
    Check(driver_.cuModuleGetFunction(&sum_, module, "sum"));
    Check(cuda::Api().cuStreamCreate(&stream_, cuda::kStreamNonBlocking));
    Check(cuda::Api().cuMemHostRegister(words_, page, cuda::kRegisterDeviceMap));
    Check(cuda::Api().cuMemHostGetDevicePointer(&words_on_gpu_, words_, 0));
  });
}

void CudaGpu::CloseGate() { std::atomic_ref(words_[0]).store(0); }
void CudaGpu::OpenGate() { std::atomic_ref(words_[0]).store(1); }

void CudaGpu::Launch(cuda::Function kernel, unsigned threads, const void* data, uint64_t bytes,
                     uint64_t third) {
  std::array<uint64_t, 4> values = {reinterpret_cast<uintptr_t>(data), bytes / 8, third,
                                    words_on_gpu_};
  std::array<void*, 4> parameters = {values.data(), &values[1], &values[2], &values[3]};
  In(context_, [&] {
    Check(driver_.cuLaunchKernel(kernel, 1, 1, 1, threads, 1, 1, 0, stream_, parameters.data(),
                                 nullptr));
  });
}

void CudaGpu::Fill(const void* data, uint64_t bytes, uint64_t value) {
  Launch(fill_, 256, data, bytes, value);
}

void CudaGpu::Fill(const Tensor& tensor, uint64_t value) {
  Fill(Must(GetCudaPointer(tensor, MapMode::kWrite)).data, tensor.byte_size(), value);
}

void CudaGpu::StartSum(const Tensor& tensor) {
  summed_ = tensor.byte_size() / 8;
  Launch(sum_, 1, Must(GetCudaPointer(tensor, MapMode::kRead)).data, tensor.byte_size(),
         words_on_gpu_ + 8);
}

absl::Status CudaGpu::Finish() const {
  return cuda::InContext(context_, [this] { return TB_CUDA(cuStreamSynchronize, stream_); });
}

uint64_t CudaGpu::Mean() const {
  Must(Finish());
  if (words_[1] % summed_ != 0) throw std::runtime_error("these words are torn");
  return words_[1] / summed_;
}

uint64_t CudaGpu::FreeBytes() const {
  size_t free = 0, total = 0;
  In(context_, [&] { Check(driver_.cuMemGetInfo(&free, &total)); });
  return free;
}

}  // namespace tensorbroker::test
