#include "client/c/call.h"

#include <cinttypes>
#include <cstdio>
#include <iterator>
#include <new>

#include "shm/out_of_memory.h"

namespace tensorbroker::c {
namespace {

// A plain array can report that memory has run out, and needs no destructor as its thread exits.
// A longer message is cut short.
thread_local char last_error[2048];

void SetLastError(std::string_view text) {
  last_error[text.copy(last_error, sizeof(last_error) - 1)] = '\0';
}

}  // namespace

tb_status Fail(const absl::Status& status) {
  SetLastError({status.message().data(), status.message().size()});
  return static_cast<tb_status>(status.code());
}

tb_status Fail(const std::exception& exception) {
  if (dynamic_cast<const std::bad_alloc*>(&exception) != nullptr)
    return Fail(internal::kOutOfMemory);
  SetLastError(exception.what());
  return TB_INTERNAL;
}

tb_status NullArgument(const char* function, const char* argument) {
  std::snprintf(last_error, sizeof(last_error), "%s: `%s` is NULL", function, argument);
  return TB_INVALID_ARGUMENT;
}

tb_status BadArgument(const char* function, const char* argument, int64_t value,
                      const char* wanted) {
  std::snprintf(last_error, sizeof(last_error), "%s: `%s` is %" PRId64 ", and must be %s", function,
                argument, value, wanted);
  return TB_INVALID_ARGUMENT;
}

char* NewString(std::string_view text) {
  char* const copy = new char[text.size() + 1];
  copy[text.copy(copy, text.size())] = '\0';
  return copy;
}

}  // namespace tensorbroker::c

const char* tb_last_error() { return tensorbroker::c::last_error; }

const char* tb_status_name(tb_status status) {
  static constexpr const char* kNames[] = {"OK",
                                           "CANCELLED",
                                           "UNKNOWN",
                                           "INVALID_ARGUMENT",
                                           "DEADLINE_EXCEEDED",
                                           "NOT_FOUND",
                                           "ALREADY_EXISTS",
                                           "PERMISSION_DENIED",
                                           "RESOURCE_EXHAUSTED",
                                           "FAILED_PRECONDITION",
                                           "ABORTED",
                                           "OUT_OF_RANGE",
                                           "UNIMPLEMENTED",
                                           "INTERNAL",
                                           "UNAVAILABLE",
                                           "DATA_LOSS",
                                           "UNAUTHENTICATED"};
  return kNames[status >= 0 && status < std::ssize(kNames) ? status : TB_UNKNOWN];
}

void tb_string_free(char* string) { delete[] string; }
