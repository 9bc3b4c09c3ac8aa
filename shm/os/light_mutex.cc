#include "shm/os/light_mutex.h"

#include <pthread.h>
#include <unistd.h>

namespace tensorbroker {

const int LightMutex::kForgetsAtFork = pthread_atfork(nullptr, nullptr, [] { thread_id_ = 0; });

uint32_t LightMutex::LearnThreadId() { return thread_id_ = gettid(); }

}  // namespace tensorbroker
