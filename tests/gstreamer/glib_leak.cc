// GLib allocates its table of quarks as it is loaded, and leaks that on purpose when it outgrows
// it. Whether it does depends on how many plugins are installed. A suppression would have to name
// g_malloc, and so hide our own leaks. This keeps that one block in LeakSanitizer's sight instead.

#include <cstddef>

namespace {

constexpr size_t kQuarkTableBytes = 2048 * sizeof(char*);

const volatile void* volatile quark_table = nullptr;

}  // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier): the sanitizers call it by this name.
extern "C" void __sanitizer_malloc_hook(const volatile void* block, size_t size) {
  if (size == kQuarkTableBytes && quark_table == nullptr) quark_table = block;
}
