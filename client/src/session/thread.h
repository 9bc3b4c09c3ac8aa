// The library's own threads.

#ifndef TENSORBROKER_CLIENT_SRC_SESSION_THREAD_H_
#define TENSORBROKER_CLIENT_SRC_SESSION_THREAD_H_

#include <functional>
#include <thread>

namespace tensorbroker::internal {

// Starts a thread that takes no signal. It has ordinary priority and the system's default cores,
// whatever its creator has: a real-time creator that polls would otherwise starve it. Throws
// std::system_error.
std::thread StartThread(const char* name, std::function<void()> body);

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_SESSION_THREAD_H_
