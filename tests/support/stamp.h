// Frames that show whether they are whole: every word is a function of one number.

#ifndef TENSORBROKER_TESTS_SUPPORT_STAMP_H_
#define TENSORBROKER_TESTS_SUPPORT_STAMP_H_

#include <cstdint>
#include <cstring>

#include "tensorbroker/client.h"
#include "tests/support/must.h"

namespace tensorbroker::test {

inline constexpr absl::Duration kPatience = absl::Seconds(60);

inline TensorSpec Bytes(int64_t count) { return {.dtype = DType::kUint8, .shape = {count}}; }

inline uint64_t StampWord(uint64_t stamp, size_t index) {
  return stamp + index * (stamp + 1) * 0x9e3779b97f4a7c15;
}

inline TensorSet SetOf(const Tensor& tensor) { return tensor.set(); }
inline TensorSet SetOf(const TensorSet& set) { return set; }

// `target` is a Tensor, a TensorSet or a Loan, of 8 bytes or more.
template <typename Target>
void Stamp(const Target& target, uint64_t stamp) {
  if (target.memory() == "cuda") {
    const TensorSet staged = Must(TensorSet::CreateLocal(target.layout().spec()));
    Stamp(staged, stamp);
    return Must(SetOf(target).CopyFrom(staged));
  }
  const Mapping mapping = Must(target.Map(MapMode::kWrite));
  auto* words = reinterpret_cast<uint64_t*>(mapping.data());
  for (size_t index = 0; index < mapping.size() / 8; ++index)
    words[index] = StampWord(stamp, index);
}

// Throws if the bytes are not all of one stamp.
template <typename Source>
uint64_t StampOf(const Source& source) {
  if (source.memory() == "cuda") {
    const TensorSet staged = Must(TensorSet::CreateLocal(source.layout().spec()));
    Must(staged.CopyFrom(SetOf(source)));
    return StampOf(staged);
  }
  const Mapping mapping = Must(source.Map(MapMode::kRead));
  const auto* words = reinterpret_cast<const uint64_t*>(mapping.data());
  const uint64_t stamp = words[0];
  for (size_t index = 0; index < mapping.size() / 8; ++index) {
    if (words[index] != StampWord(stamp, index)) throw std::runtime_error("these bytes are torn");
  }
  return stamp;
}

// Gives the frame's sequence number.
inline uint64_t PublishStamped(Publisher& publisher, uint64_t stamp) {
  Loan loan = Must(publisher.Acquire());
  Stamp(loan, stamp);
  return Must(publisher.Publish(std::move(loan), {.timeout = kPatience}));
}

}  // namespace tensorbroker::test

#endif  // TENSORBROKER_TESTS_SUPPORT_STAMP_H_
