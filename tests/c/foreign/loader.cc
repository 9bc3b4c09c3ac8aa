// Loads libtensorbroker_c, then host.cc as a shared object, and runs the host's `main`. So the
// library is in the process before Protobuf is, and comes first in the search for every symbol.
//
// usage: loader LIBRARY HOST [ARGUMENT...]

#include <dlfcn.h>

#include <cstdio>

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  void* const library = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL);
  void* const host = library != nullptr ? dlopen(argv[2], RTLD_NOW | RTLD_GLOBAL) : nullptr;
  void* const host_main = host != nullptr ? dlsym(host, "main") : nullptr;
  if (host_main == nullptr) {
    std::fprintf(stderr, "loader: %s\n", dlerror());
    return 1;
  }
  return reinterpret_cast<int (*)(int, char**)>(host_main)(argc - 2, argv + 2);
}
