// Not API. Stops the build of a program whose C++ or Abseil the library cannot work with. Every
// public C++ header includes this before its own code.

#ifndef TENSORBROKER_INTERNAL_REQUIREMENTS_H_
#define TENSORBROKER_INTERNAL_REQUIREMENTS_H_

// g++ 10 calls C++20 201709.
#if __cplusplus <= 201703L
#error "tensorbroker needs C++20: compile with -std=c++20, or use its C API, <tensorbroker/c.h>"
// A missing file ends the compilation, which would otherwise bury that line under other errors.
#include "tensorbroker needs C++20"
#endif

#include <string_view>

#include "absl/base/config.h"
#include "absl/status/status.h"

#if __has_include("tensorbroker/internal/abseil_release.h")
#include "tensorbroker/internal/abseil_release.h"
#endif

namespace tensorbroker {

// Does nothing. Its symbol has Abseil's inline namespace in it. Most of the API's symbols do not,
// since they have Abseil's types only as results, and so they link against any Abseil.
__attribute__((visibility("default"))) void RequireTheLibrarysAbseil(const absl::Status*);

#ifdef TENSORBROKER_ABSEIL_NAMESPACE

#define TENSORBROKER_QUOTE_(name) #name
#define TENSORBROKER_TEXT_OF_(macro) TENSORBROKER_QUOTE_(macro)
// A macro that an Abseil lacks stands for its own name, here and in abseil_release.h.
static_assert(std::string_view(TENSORBROKER_TEXT_OF_(ABSL_OPTION_INLINE_NAMESPACE_NAME)) ==
                      TENSORBROKER_ABSEIL_NAMESPACE &&
                  std::string_view(TENSORBROKER_TEXT_OF_(ABSL_LTS_RELEASE_VERSION)) ==
                      TENSORBROKER_ABSEIL_RELEASE,
              "this program finds the headers of another Abseil than tensorbroker was built "
              "with, " TENSORBROKER_ABSEIL_RELEASE " (" TENSORBROKER_ABSEIL_NAMESPACE
              "), and would crash: take the other off the include path, build tensorbroker "
              "against it, or use the C API, <tensorbroker/c.h>");
#undef TENSORBROKER_TEXT_OF_
#undef TENSORBROKER_QUOTE_

#else

// These headers come straight from the source tree, so only the linker can tell.
[[gnu::used]] static constexpr auto kAbseilLinkCheck = &RequireTheLibrarysAbseil;

#endif

}  // namespace tensorbroker

#endif  // TENSORBROKER_INTERNAL_REQUIREMENTS_H_
