// A GPU, by its primary context, which is the one that CUDA's runtime and torch use.

#ifndef TENSORBROKER_SHM_CUDA_DEVICE_H_
#define TENSORBROKER_SHM_CUDA_DEVICE_H_

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "shm/cuda/driver.h"

namespace tensorbroker::cuda {

inline constexpr int kMaxDevices = 64;

// An open one's context is kept until CloseAll, since making it again takes most of a second.
struct Device {
  int ordinal = 0;  // In this process.
  int handle = 0;
  Uuid uuid = {};
  Context context = nullptr;  // Null unless it is open.

  // Each of these loads the driver first. The first two make no context.
  static absl::StatusOr<std::vector<Device>> List();
  static absl::StatusOr<Device> Identify(int ordinal);
  static absl::StatusOr<Device> Open(int ordinal);
  static absl::StatusOr<Device> Find(const Uuid& uuid);
  // That of the thread's context, or else the first.
  static absl::StatusOr<Device> Current();

  // Gives up the contexts that were kept. No open Device may be used afterwards.
  static void CloseAll();

  int Attribute(int attribute) const;  // 0 if the driver does not know it.
  bool Has(int attribute) const { return Attribute(attribute) != 0; }
  std::string name() const;
};

// Runs `calls` with `context` current, and then restores the thread's own. They do not break the
// capture of a graph on some other stream, as a wait or an unmap would by default.
absl::Status InContext(Context context, absl::FunctionRef<absl::Status()> calls);

}  // namespace tensorbroker::cuda

#endif  // TENSORBROKER_SHM_CUDA_DEVICE_H_
