#include "shm/os/per_process.h"

#include <pthread.h>

namespace tensorbroker::internal {

std::atomic<uint32_t> fork_depth = 0;

namespace {

// As the library loads, so that no fork can come between a first call and this.
[[maybe_unused]] const int kCountsForks = pthread_atfork(nullptr, nullptr, [] { ++fork_depth; });

}  // namespace
}  // namespace tensorbroker::internal
