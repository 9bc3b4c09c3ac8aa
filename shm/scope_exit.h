#ifndef TENSORBROKER_SHM_SCOPE_EXIT_H_
#define TENSORBROKER_SHM_SCOPE_EXIT_H_

#include <utility>

namespace tensorbroker {

// Calls a function when it goes out of scope. The oldest Abseil that we support has no Cleanup.
template <typename Function>
class ScopeExit {
 public:
  explicit ScopeExit(Function function) : function_(std::move(function)) {}
  ScopeExit(const ScopeExit&) = delete;
  ScopeExit& operator=(const ScopeExit&) = delete;
  ~ScopeExit() { function_(); }

 private:
  Function function_;
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHM_SCOPE_EXIT_H_
