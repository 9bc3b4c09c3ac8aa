// These are here and not in shm, which programs may link too. Their scopes must reach the library's
// own innermost_scope, and not a copy of it.

#include "tensorbroker/interrupt.h"

#include <utility>

#include "shm/os/interruption.h"

namespace tensorbroker {

InterruptScope::InterruptScope(bool (*ask)(void*), void* context)
    : ask_(ask), context_(context), outer_(std::exchange(innermost_scope, this)) {}

InterruptScope::~InterruptScope() { innermost_scope = outer_; }

}  // namespace tensorbroker
