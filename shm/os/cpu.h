// Single instructions of the processor. A prefetch is only a hint, and any address will do.

#ifndef TENSORBROKER_SHM_OS_CPU_H_
#define TENSORBROKER_SHM_OS_CPU_H_

namespace tensorbroker {

// No other living thread has the same. Unlike pthread_self or a thread_local, it makes no call.
inline const void* ThreadPointer() {
#if defined(__x86_64__)
  const void* pointer = nullptr;
  asm("mov %%fs:0, %0" : "=r"(pointer));  // The builtin needs GCC 11.
  return pointer;
#else
  return __builtin_thread_pointer();
#endif
}

// This is a spin loop.
inline void CpuRelax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

inline void PrefetchToRead(const void* line) {
  __builtin_prefetch(line);
  asm volatile("");  // Or GCC may find that a function which only prefetches does nothing.
}

inline void PrefetchToWrite(const void* line) {
#if defined(__x86_64__)
  asm volatile("prefetchw (%0)" : : "r"(line));  // The builtin gives this only with -mprfchw.
#else
  __builtin_prefetch(line, /*rw=*/1);
  asm volatile("");
#endif
}

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHM_OS_CPU_H_
