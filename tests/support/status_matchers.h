// GoogleTest assertions for absl::Status and absl::StatusOr.

#ifndef TENSORBROKER_TESTS_SUPPORT_STATUS_MATCHERS_H_
#define TENSORBROKER_TESTS_SUPPORT_STATUS_MATCHERS_H_

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/must.h"

namespace tensorbroker::test {

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

inline testing::AssertionResult IsError(const absl::Status& status, absl::StatusCode code,
                                        const std::string& text) {
  if (status.code() == code && std::string(status.message()).find(text) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "wanted " << code << " with \"" << text << "\", got " << status;
}

}  // namespace tensorbroker::test

#define EXPECT_OK(result) EXPECT_EQ(::tensorbroker::test::StatusOf(result), ::absl::OkStatus())
#define ASSERT_OK(result) ASSERT_EQ(::tensorbroker::test::StatusOf(result), ::absl::OkStatus())

// EXPECT_ERROR(client.Open("x"), kNotFound, "part of the message")
#define EXPECT_ERROR(result, code, text)                                            \
  EXPECT_TRUE(::tensorbroker::test::IsError(::tensorbroker::test::StatusOf(result), \
                                            ::absl::StatusCode::code, text))

#endif  // TENSORBROKER_TESTS_SUPPORT_STATUS_MATCHERS_H_
