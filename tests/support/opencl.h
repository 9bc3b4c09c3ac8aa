// An OpenCL queue and kernels, as a user of the C++ bindings would set them up. Errors throw.

#ifndef TENSORBROKER_TESTS_SUPPORT_OPENCL_H_
#define TENSORBROKER_TESTS_SUPPORT_OPENCL_H_

#define CL_HPP_ENABLE_EXCEPTIONS
#define CL_HPP_TARGET_OPENCL_VERSION 120
#define CL_HPP_MINIMUM_OPENCL_VERSION 120
#include <CL/opencl.hpp>
#include <map>
#include <string>

#include "tensorbroker/opencl.h"

namespace tensorbroker::test {

inline constexpr char kNoOpenCl[] = "there is no OpenCL device; install pocl-opencl-icd";

inline bool HasOpenCl() {
  try {
    return cl::Device::getDefault()() != nullptr;
  } catch (const cl::Error&) {
    return false;
  }
}

// A context of its own on the default device. Its kernels work on the first `count` bytes.
class Gpu {
 public:
  explicit Gpu(cl_command_queue_properties properties = 0)
      : context(cl::Device::getDefault()), queue(context, properties) {}

  // Byte i becomes first + i.
  void Count(cl_mem to, size_t count, cl_uchar first) { Run("count", count, Retained(to), first); }

  void Copy(cl_mem from, cl_mem to, size_t count) {
    Run("copy", count, Retained(from), Retained(to));
  }

  cl::Context context;
  cl::CommandQueue queue;

 private:
  static constexpr char kSource[] = R"(
    #define I get_global_id(0)
    kernel void count(global uchar* to, uchar first) { to[I] = first + I; }
    kernel void copy(global const uchar* from, global uchar* to) { to[I] = from[I]; })";

  static cl::Buffer Retained(cl_mem mem) { return cl::Buffer(mem, /*retainObject=*/true); }

  void Run(const char* name, size_t count, const auto& first, const auto& second) {
    if (program_() == nullptr) program_ = cl::Program(context, kSource, /*build=*/true);
    cl::Kernel& kernel = kernels_.try_emplace(name, program_, name).first->second;
    kernel.setArg(0, first);
    kernel.setArg(1, second);
    // PoCL compiles a kernel again for each size of group.
    queue.enqueueNDRangeKernel(kernel, cl::NullRange, count, 1);
  }

  cl::Program program_;
  std::map<std::string, cl::Kernel> kernels_;
};

}  // namespace tensorbroker::test

#endif  // TENSORBROKER_TESTS_SUPPORT_OPENCL_H_
