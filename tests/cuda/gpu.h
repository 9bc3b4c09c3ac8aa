// A GPU, as a program that uses the library has one. Errors throw.
//
// A program that links this uses the stand-in driver, and so do the processes that it starts,
// unless TENSORBROKER_REAL_GPU is set.

#ifndef TENSORBROKER_TESTS_CUDA_GPU_H_
#define TENSORBROKER_TESTS_CUDA_GPU_H_

#include <cstdint>
#include <optional>
#include <string>

#include "tensorbroker/cuda.h"
#include "tests/cuda/test_functions.h"

namespace tensorbroker::test {

bool HasRealGpu();

// Sets one of the stand-in's variables, for this process and those that it starts, while it lives.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value);
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable();

 private:
  const char* const name_;
  std::optional<std::string> before_;
};

// What tbctl doctor prints.
std::string AskTheDoctor();

// The functions of TB_CUDA_TEST_FUNCTIONS. Those of the product are in cuda::Api().
struct TestDriver {
#define TB_CUDA_MEMBER(name, ending, ...) cuda::Result (*name)(__VA_ARGS__) = nullptr;
  using Stream = cuda::Stream;
  using AllocationProperties = cuda::AllocationProperties;
  using Function = cuda::Function;
  using Module = cuda::Module;
  using Graph = cuda::Graph;
  using Handle = cuda::Handle;
  TB_CUDA_TEST_FUNCTIONS(TB_CUDA_MEMBER)
#undef TB_CUDA_MEMBER
};

// A stream of the first GPU, whose context it makes current for its own calls alone. So the library
// must find its contexts for itself.
class CudaGpu {
 public:
  CudaGpu();
  CudaGpu(const CudaGpu&) = delete;
  CudaGpu& operator=(const CudaGpu&) = delete;

  const TestDriver& driver() const { return driver_; }
  cuda::Context context() const { return context_; }
  CudaStream stream() const { return stream_; }

  // Kernels that are launched from now on wait until OpenGate. Import their memory before this,
  // since a real driver may wait for running kernels to map more.
  void CloseGate();
  void OpenGate();

  // These launch a kernel on 64-bit words, and do not wait for it.
  void Fill(const void* data, uint64_t bytes, uint64_t value);
  void Fill(const Tensor& tensor, uint64_t value);
  void StartSum(const Tensor& tensor);

  absl::Status Finish() const;
  // Waits for the last StartSum, and gives the mean of its words.
  uint64_t Mean() const;

  uint64_t FreeBytes() const;

 private:
  void Launch(cuda::Function kernel, unsigned threads, const void* data, uint64_t bytes,
              uint64_t third);

  TestDriver driver_;
  cuda::Context context_ = nullptr;
  CudaStream stream_ = nullptr;
  cuda::Function fill_ = nullptr;
  cuda::Function sum_ = nullptr;
  uint64_t* words_ = nullptr;  // The gate and the sum, in a registered page that is never freed.
  cuda::Address words_on_gpu_ = 0;
  uint64_t summed_ = 1;
};

}  // namespace tensorbroker::test

#define SKIP_ON_A_REAL_GPU() \
  if (HasRealGpu()) GTEST_SKIP() << "this needs a machine that the stand-in pretends to be"

#endif  // TENSORBROKER_TESTS_CUDA_GPU_H_
