#include "shm/cuda/driver.h"

#include <dlfcn.h>

#include <atomic>
#include <memory>
#include <string>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "shm/status_macros.h"

namespace tensorbroker::cuda {
namespace {

// No lock, which a forked child could inherit held. Two threads may both load it, harmlessly.
std::atomic<const Driver*> loaded = nullptr;

absl::Status Describe(const Driver& driver, Result result, const char* function) {
  if (result == 0) return absl::OkStatus();
  const char* name = nullptr;
  if (driver.cuGetErrorName(result, &name) != 0) name = "an unknown error";
  const std::string text = absl::StrCat("CUDA's ", function, " failed with ", name);
  switch (result) {
    case kErrorOutOfMemory:
      return absl::ResourceExhaustedError(text + "; the GPU's memory is full");
    case kErrorNotInitialized:
      return absl::FailedPreconditionError(
          text + "; CUDA does not work in the forked child of a process that has used it");
    case kErrorDeviceUnavailable:
      return absl::FailedPreconditionError(
          text +
          "; another process has the GPU in exclusive mode, in which two cannot share "
          "memory; run nvidia-smi -c DEFAULT, or use MPS");
    case kErrorNoDevice:
      return absl::FailedPreconditionError(
          text + "; check CUDA_VISIBLE_DEVICES, and for the service the drop-in gpu.conf");
    case kErrorOperatingSystem:
    case kErrorUnknown:
      return absl::FailedPreconditionError(
          text +
          "; check that nvidia_uvm is loaded and /dev/nvidia-uvm may be opened, which for "
          "the service the drop-in gpu.conf sees to");
    default:
      return absl::FailedPreconditionError(text);
  }
}

}  // namespace

absl::Status Load() {
  if (loaded.load() != nullptr) return absl::OkStatus();
  void* const library = dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL);  // It stays for good.
  if (library == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat("CUDA needs NVIDIA's driver, and ", kLibrary,
                                                      " cannot be loaded: ", dlerror()));
  }
  auto driver = std::make_unique<Driver>();
  const char* missing = nullptr;
  const auto find = [&]<typename Function>(Function& function, const char* symbol) {
    function = reinterpret_cast<Function>(dlsym(library, symbol));
    if (function == nullptr) missing = symbol;
  };
#define TB_CUDA_FIND(name, ending, ...) find(driver->name, #name #ending);
  TB_CUDA_FUNCTIONS(TB_CUDA_FIND)
#undef TB_CUDA_FIND
  if (missing != nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat(kLibrary, " has no ", missing, "; it must be for CUDA 11.4 or later"));
  }
  TB_RETURN_IF_ERROR(Describe(*driver, driver->cuInit(0), "cuInit"));
  const Driver* none = nullptr;
  if (loaded.compare_exchange_strong(none, driver.get())) std::ignore = driver.release();
  return absl::OkStatus();
}

const Driver& Api() { return *loaded.load(); }

absl::Status ToStatus(Result result, const char* function) {
  return Describe(Api(), result, function);
}

}  // namespace tensorbroker::cuda
