// Turns an error into an exception, which ends a test or a program with the error's text.

#ifndef TENSORBROKER_TESTS_SUPPORT_MUST_H_
#define TENSORBROKER_TESTS_SUPPORT_MUST_H_

#include <stdexcept>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace tensorbroker::test {

inline void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

template <typename T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) Must(result.status());
  return *std::move(result);
}

}  // namespace tensorbroker::test

#endif  // TENSORBROKER_TESTS_SUPPORT_MUST_H_
