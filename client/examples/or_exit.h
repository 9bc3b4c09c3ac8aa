// The examples' error handling: say what went wrong, and stop.

#ifndef TENSORBROKER_CLIENT_EXAMPLES_OR_EXIT_H_
#define TENSORBROKER_CLIENT_EXAMPLES_OR_EXIT_H_

#include <cstdlib>
#include <iostream>
#include <utility>

#include "absl/status/statusor.h"

namespace examples {

inline void OrExit(const absl::Status& status) {
  if (status.ok()) return;
  std::cerr << status << '\n';
  std::exit(1);
}

template <typename T>
T OrExit(absl::StatusOr<T> result) {
  OrExit(result.status());
  return *std::move(result);
}

}  // namespace examples

#endif  // TENSORBROKER_CLIENT_EXAMPLES_OR_EXIT_H_
