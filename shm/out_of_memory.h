// A process that has no mapping to spare cannot grow its heap either, so any allocation can fail.
// That must end a call, and not the process.

#ifndef TENSORBROKER_SHM_OUT_OF_MEMORY_H_
#define TENSORBROKER_SHM_OUT_OF_MEMORY_H_

#include <exception>
#include <new>

#include "absl/status/status.h"

namespace tensorbroker::internal {

// Made as the library loads. A copy allocates nothing.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): later there may be no memory for it.
inline const absl::Status& kOutOfMemory = *new absl::Status(absl::ResourceExhaustedError(
    "this process is out of memory; it may have reached vm.max_map_count, RLIMIT_AS or, after "
    "mlockall, RLIMIT_MEMLOCK"));

// Where libstdc++ came in through dlopen, as under Python, glibc allocates a thread's exception
// state at its first use, and aborts if it cannot. A thread calls this while there is memory.
inline void PrepareToThrow() { const std::exception_ptr none = std::current_exception(); }

// `call` gives a Status or a StatusOr. Public calls get this from Guard, in client/src/guard.h.
template <typename Call>
[[gnu::always_inline]] inline auto CatchOutOfMemory(const Call& call) -> decltype(call()) {
  try {
    return call();
  } catch (const std::bad_alloc&) {
    return kOutOfMemory;
  }
}

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_SHM_OUT_OF_MEMORY_H_
