// The edge of the C++ API. Each public call on a client, a handle or an end of a stream runs its
// body in Guard, which does two things that the code behind it then need not:
//
// - In a forked child, it refuses what the child cannot use. guard.cc has those rules.
// - It turns std::bad_alloc into RESOURCE_EXHAUSTED. Code behind it lets that exception pass, and
//   tidies up in destructors. It formats with Sprintf; see shm/format.h.
//
// What no public call leads to cannot be guarded here:
//
//   a child's clean-up as it starts    ForkCleanup, in fork.h
//   dropping a handle in a child       MakeUninheritable and OnLastUse, in shm/os/per_process.h;
//                                      Hold and Session::Close; the ReturnAny of each end
//   state that a child makes afresh    PerProcess, in shm/os/per_process.h
//   no memory on the library's         CatchOutOfMemory, in session/ and cuda/deferred.cc
//   threads, or inside nghttp2
//
// The fast paths of frames come before the guard. They allocate nothing, and a child's
// clean-up closes them; see SlotStorage::Disinherit.

#ifndef TENSORBROKER_CLIENT_SRC_GUARD_H_
#define TENSORBROKER_CLIENT_SRC_GUARD_H_

#include <cstddef>
#include <new>
#include <type_traits>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/src/tensor/storage.h"
#include "shm/os/per_process.h"
#include "shm/out_of_memory.h"
#include "tensorbroker/tensor_set.h"

namespace tensorbroker::internal {

// A call names what it uses: an Uninheritable, the bytes of a Tensor, a TensorSet or a
// MappedBuffer, or one of these three.

// The bytes of one buffer. The index need not be valid.
struct BufferOf {
  const StorageRef& storage;
  size_t index;
};

// The right to ask the daemon about a storage.
struct HoldOf {
  const StorageRef& storage;
};

struct DescriptorOf {
  const MappedBuffer& buffer;
};

// Each RefusalOf says why this process cannot use something, with the cure, or gives null.

extern const char kInheritedStream[];
[[gnu::cold]] const char* RefusalInChild(const Tensor& tensor);
[[gnu::cold]] const char* RefusalInChild(const TensorSet& set);
[[gnu::cold]] const char* RefusalInChild(BufferOf buffer);

inline bool IsInherited(const StorageRef& storage) { return storage && storage->inherited(); }

inline const char* RefusalOf(const Uninheritable& end) {
  return end.inherited() ? kInheritedStream : nullptr;
}
inline const char* RefusalOf(const Uninheritable* end) {
  return end != nullptr ? RefusalOf(*end) : nullptr;
}
inline const char* RefusalOf(const Tensor& tensor) {
  return IsInherited(tensor.storage()) ? RefusalInChild(tensor) : nullptr;
}
inline const char* RefusalOf(const TensorSet& set) {
  return IsInherited(set.storage()) ? RefusalInChild(set) : nullptr;
}
inline const char* RefusalOf(BufferOf buffer) {
  return IsInherited(buffer.storage) ? RefusalInChild(buffer) : nullptr;
}
const char* RefusalOf(const MappedBuffer& buffer);
const char* RefusalOf(HoldOf hold);
const char* RefusalOf(DescriptorOf descriptor);

// FAILED_PRECONDITION.
[[gnu::cold]] absl::Status Refuse(const char* refusal);

// Runs `body`, which gives a Status or a StatusOr, unless this process cannot use what is named.
template <typename Body>
[[gnu::always_inline]] inline auto Guard(const Body& body) -> decltype(body()) {
  return CatchOutOfMemory(body);
}

template <typename Used, typename Body>
[[gnu::always_inline]] inline auto Guard(const Used& used, const Body& body) -> decltype(body()) {
  if (const char* const refusal = RefusalOf(used)) [[unlikely]]
    return Refuse(refusal);
  return Guard(body);
}

template <typename Used, typename Other, typename Body>
[[gnu::always_inline]] inline auto Guard(const Used& used, const Other& other, const Body& body)
    -> decltype(body()) {
  if (const char* const refusal = RefusalOf(used)) [[unlikely]]
    return Refuse(refusal);
  return Guard(other, body);
}

// For a call that has no status to give: `otherwise` stands for either error.
template <typename Used, typename Body>
auto GuardOr(std::invoke_result_t<Body> otherwise, const Used& used, const Body& body)
    -> decltype(body()) {
  if (RefusalOf(used) != nullptr) return otherwise;
  try {
    return body();
  } catch (const std::bad_alloc&) {
    return otherwise;
  }
}

// For a call that uses a list of things: its body admits each.
template <typename Used>
absl::Status Admit(const Used& used) {
  return Guard(used, absl::OkStatus);
}

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_GUARD_H_
