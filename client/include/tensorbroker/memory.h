// Where a tensor's bytes are, and how to wrap bytes that are somewhere already.

#ifndef TENSORBROKER_MEMORY_H_
#define TENSORBROKER_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tensorbroker/export.h"
#include "tensorbroker/mapping.h"

namespace tensorbroker {

enum class StorageKind {
  kUnknown,       // An empty handle.
  kBroker,        // The daemon's: the only kind that another process can reach.
  kLocal,         // This process's own CPU memory.
  kExternal,      // The caller's CPU memory.
  kGstSample,     // A GStreamer sample, behind a map function.
  kDeviceHandle,  // A device's memory, behind a map function if the CPU can reach it.
};

// "broker", "device_handle".
TENSORBROKER_EXPORT std::string_view StorageKindName(StorageKind kind);

// With kOnFirstUse, the first map, copy, Share or Bind allocates, and may block and fail.
enum class Allocation { kNow, kOnFirstUse };

// Facts about a buffer by name: text, numbers and borrowed handles.
using Parameter = std::variant<std::string, int64_t, void*>;
using Parameters = std::map<std::string, Parameter, std::less<>>;

// For Tensor::CheckParameters: each name that must be present, and the values that it may have. An
// empty list allows any value.
using AllowedParameters = std::map<std::string, std::vector<Parameter>>;

// One CPU access, as a map function opened it.
struct MappedMemory {
  void* data = nullptr;  // The buffer's first byte.
  size_t size = 0;
  std::function<absl::Status()> unmap = {};  // If set, runs once, when the mapping ends.
};

// Called once for each mapping, on the thread that maps. It must not throw.
using MapFunction = std::function<absl::StatusOr<MappedMemory>(MapMode)>;

// One buffer that the library did not allocate.
struct ExternalMemory {
  void* data = nullptr;  // May be null, if there is a map function or the CPU cannot reach it.
  size_t size = 0;

  // Owns the memory, and is kept until the last handle, view and mapping has gone. If it is null,
  // the caller must keep the memory alive for that long.
  std::shared_ptr<void> holder = {};

  bool read_only = false;
  MapFunction map = {};                       // If set, it replaces `data`.
  StorageKind kind = StorageKind::kExternal;  // Or kGstSample, or kDeviceHandle.
  Parameters parameters = {};                 // Added to the tensor's.
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_MEMORY_H_
