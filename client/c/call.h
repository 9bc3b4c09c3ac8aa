// What every function of the C API does on its way in and out: it checks its arguments, and turns
// a status or an exception into a code and this thread's error text.

#ifndef TENSORBROKER_CLIENT_C_CALL_H_
#define TENSORBROKER_CLIENT_C_CALL_H_

#include <cstdint>
#include <exception>
#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "tensorbroker/c.h"

namespace tensorbroker::c {

// Each sets this thread's error text, and returns the error's code. None allocates.
[[gnu::cold]] tb_status Fail(const absl::Status& status);
[[gnu::cold]] tb_status Fail(const std::exception& exception);
[[gnu::cold]] tb_status NullArgument(const char* function, const char* argument);
[[gnu::cold]] tb_status BadArgument(const char* function, const char* argument, int64_t value,
                                    const char* wanted);

// Runs `body`, which returns an absl::Status or nothing. The library throws only where the standard
// library does, such as when it is out of memory.
template <typename Body>
tb_status Run(const Body& body) {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return TB_OK;
    } else {
      const absl::Status status = body();
      return status.ok() ? TB_OK : Fail(status);
    }
  } catch (const std::exception& exception) {
    return Fail(exception);
  }
}

// Runs `make`, which returns an absl::StatusOr, and writes its value to `out` unless that is null.
template <typename Value, typename Make>
tb_status GiveValue(Value* out, const Make& make) {
  return Run([&] {
    const auto result = make();
    if (result.ok() && out != nullptr) *out = *result;
    return result.status();
  });
}

// Like GiveValue, but writes a new handle to `out`. `new` allocates before `make` runs, so a
// process that is out of memory does not use up a ticket or a frame that it then cannot hand over.
template <typename Handle, typename Make>
tb_status GiveHandle(Handle** out, const Make& make) {
  return Run([&] {
    // NOLINTNEXTLINE(modernize-make-unique): that would allocate afterwards.
    std::unique_ptr<Handle> handle(new Handle{make()});
    if (!handle->value.ok()) return handle->value.status();
    *out = handle.release();
    return absl::OkStatus();
  });
}

// Like GiveHandle for a vector, whose items go to the array `out`.
template <typename Handle, typename Make>
tb_status GiveHandles(Handle** out, size_t* count, const Make& make) {
  return Run([&] {
    auto items = make();
    if (!items.ok()) return items.status();
    std::vector<std::unique_ptr<Handle>> handles;
    handles.reserve(items->size());
    for (auto& item : *items) handles.emplace_back(new Handle{std::move(item)});
    for (std::unique_ptr<Handle>& handle : handles) out[(*count)++] = handle.release();
    return absl::OkStatus();
  });
}

// Like GiveValue, for a span of borrowed bytes. `size` may be null.
template <typename Void, typename Borrow>
tb_status GiveBytes(Void** data, size_t* size, const Borrow& borrow) {
  return Run([&] {
    const auto bytes = borrow();
    if (!bytes.ok()) return bytes.status();
    *data = bytes->data();
    if (size != nullptr) *size = bytes->size();
    return absl::OkStatus();
  });
}

// Writes `value` to `out` unless that is null.
template <typename Value>
void Give(Value* out, Value value) {
  if (out != nullptr) *out = value;
}

// A copy for tb_string_free to free.
char* NewString(std::string_view text);

}  // namespace tensorbroker::c

// Each of these returns TB_INVALID_ARGUMENT from a function of the API, and names the argument.

#define TB_REQUIRE(pointer) \
  if ((pointer) == nullptr) return ::tensorbroker::c::NullArgument(__func__, #pointer)

// Put this first in a function, so that `*out` is null after any error.
#define TB_REQUIRE_OUT(out) \
  TB_REQUIRE(out);          \
  *(out) = nullptr

// The same for a call that gives a batch.
#define TB_REQUIRE_BATCH(out, count, wait_ns, timeout_ns) \
  TB_REQUIRE(count);                                      \
  *(count) = 0;                                           \
  TB_REQUIRE(out);                                        \
  TB_REQUIRE_TIME(wait_ns);                               \
  TB_REQUIRE_TIME(timeout_ns)

#define TB_REQUIRE_ARRAY(pointer, count)    \
  if ((pointer) == nullptr && (count) != 0) \
  return ::tensorbroker::c::NullArgument(__func__, #pointer)

#define TB_REQUIRE_THAT(condition, number, wanted) \
  if (!(condition))                                \
  return ::tensorbroker::c::BadArgument(__func__, #number, static_cast<int64_t>(number), wanted)

#define TB_REQUIRE_PARTS(parts, count)                                         \
  TB_REQUIRE_ARRAY(parts, count);                                              \
  TB_REQUIRE_THAT((count) <= ::tensorbroker::kMaxParts, count, "at most 256"); \
  for (size_t index = 0; index < (count); ++index)                             \
    if ((parts)[index] == nullptr)                                             \
  return ::tensorbroker::c::NullArgument(__func__, #parts "[index]")

// Refuses a negative time: in other APIs -1 often means for ever, but the C++ library would take it
// for 0.
#define TB_REQUIRE_TIME(nanos) TB_REQUIRE_THAT((nanos) >= 0, nanos, "from 0 to TB_FOREVER")

// TB_REQUIRE for a function that returns a plain value. It returns `otherwise`.
#define TB_REQUIRE_OR(pointer, otherwise) \
  if ((pointer) == nullptr) return ::tensorbroker::c::NullArgument(__func__, #pointer), (otherwise)

// The same for an index into `list`.
#define TB_REQUIRE_INDEX_OR(index, list, otherwise)                                    \
  if ((index) >= (list).size())                                                        \
  return ::tensorbroker::c::BadArgument(__func__, #index, static_cast<int64_t>(index), \
                                        "below their count"),                          \
         (otherwise)

#endif  // TENSORBROKER_CLIENT_C_CALL_H_
