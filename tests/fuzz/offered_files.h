// The descriptors that a request to import or adopt needs beside it, as a client would make them,
// or with a flaw.

#ifndef TENSORBROKER_TESTS_FUZZ_OFFERED_FILES_H_
#define TENSORBROKER_TESTS_FUZZ_OFFERED_FILES_H_

#include <cstdint>
#include <vector>

#include "shm/os/unique_fd.h"
#include "tensorbroker/v1/broker.pb.h"

namespace tensorbroker::fuzz {

// What is wrong with the last descriptor, or with the offer as a whole.
enum class Flaw : uint8_t {
  kNone,
  kMissing,
  kOneTooMany,
  kRepeated,
  kTooSmall,
  kUnsealed,
  kReadOnly,
  kSocket,
  kHungUp,  // The doorbells have nobody at their other ends.
  kCount
};

class OfferedFiles {
 public:
  std::vector<UniqueFd> For(const v1::AllocateRequest& request, Flaw flaw);
  std::vector<UniqueFd> For(const v1::CreateStreamRequest& request, Flaw flaw);
  // A new layout is for the slots of a stream that has this many.
  std::vector<UniqueFd> For(const v1::UpdateTableRequest& request, uint32_t slots, Flaw flaw);
  // The Nth seat has the key N, from 1.
  std::vector<UniqueFd> For(const v1::AdoptStreamRequest& request, Flaw flaw);

 private:
  std::vector<UniqueFd> doorbell_ears_;
};

}  // namespace tensorbroker::fuzz

#endif  // TENSORBROKER_TESTS_FUZZ_OFFERED_FILES_H_
