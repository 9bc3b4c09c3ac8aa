// Hints to the processor. None changes what a program does, and any address will do.

#ifndef TENSORBROKER_SHM_OS_CPU_H_
#define TENSORBROKER_SHM_OS_CPU_H_

namespace tensorbroker {

// This is a spin loop.
inline void CpuRelax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

inline void PrefetchToRead(const void* line) { __builtin_prefetch(line); }

// Takes the line from the other cores' caches now, so that a later store need not wait for that.
inline void PrefetchToWrite(const void* line) {
#if defined(__x86_64__)
  asm volatile("prefetchw (%0)" : : "r"(line));  // The builtin needs -mprfchw to emit this.
#else
  __builtin_prefetch(line, 1);
#endif
}

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHM_OS_CPU_H_
