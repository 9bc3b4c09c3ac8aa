// Python with the sanitizers' runtime linked in, so that it can load a sanitized binding.
// Preloading that runtime would not do: the daemon and tbctl would inherit it beside their own.

#include <Python.h>

// Python and NumPy leave memory behind at exit.
// NOLINTNEXTLINE(bugprone-reserved-identifier): LeakSanitizer calls it.
extern "C" int __lsan_is_turned_off() { return 1; }

int main(int argc, char** argv) { return Py_BytesMain(argc, argv); }
