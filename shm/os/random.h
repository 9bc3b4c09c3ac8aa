#ifndef TENSORBROKER_SHM_OS_RANDOM_H_
#define TENSORBROKER_SHM_OS_RANDOM_H_

#include <sys/random.h>

#include <cstdint>

namespace tensorbroker {

// Unguessable, and never 0.
inline uint64_t RandomId() {
  uint64_t id = 0;
  while (getrandom(&id, sizeof(id), 0) != sizeof(id) || id == 0) {
  }
  return id;
}

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHM_OS_RANDOM_H_
