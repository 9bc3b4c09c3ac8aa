// Functions that read a stream's records of its pools. Each change to a pool makes a new
// generation, and older ones are kept while they have frames.

#ifndef TENSORBROKER_DAEMON_LEDGER_POOLS_H_
#define TENSORBROKER_DAEMON_LEDGER_POOLS_H_

#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "daemon/ledger/records.h"
#include "tensorbroker/v1/broker.pb.h"

namespace tensorbroker::daemon {

inline constexpr size_t kMaxOrigins = 16;
inline constexpr int kMaxPools = 256;

using PoolRecord = v1::StreamRecord::Pool;

// The buffers of each slot that has any. A packed pool lists only slot 0, since all its slots share
// those buffers.
using Slots = std::map<uint32_t, std::vector<ObjectId>>;

// What a stream's shared memory says of its pools.
struct PoolUse {
  uint32_t next_loan = 0;  // The publisher may yet lend from this generation, or any later one.
  std::set<std::pair<uint32_t, uint32_t>> frames =
      {};  // The generation and slot of each, and of loans.
};

inline const PoolRecord& NewestPool(const v1::StreamRecord& stream) {
  return *stream.pools().rbegin();
}

inline uint32_t FirstGenerationOf(const PoolRecord& pool) {
  return pool.first_generation() != 0 ? pool.first_generation() : pool.generation();
}

// The generation that the publisher made and that this one was derived from. Pools with one origin
// have one layout, and differ only in some of their slots.
inline uint32_t OriginOf(const PoolRecord& pool) {
  return pool.origin() != 0 ? pool.origin() : pool.generation();
}

// The pool that has the frames of `generation`, or null.
const PoolRecord* PoolServing(const v1::StreamRecord& stream, uint32_t generation);

// Whether `slots` rise and are within `geometry`, and `buffers` divides evenly among them.
bool IsWellFormed(const v1::Geometry& geometry,
                  const google::protobuf::RepeatedField<uint32_t>& slots, size_t buffers);

Slots SlotsOf(const Tables& tables, const v1::StreamRecord& stream, const PoolRecord& pool);

inline bool AsksForNewPool(const v1::AdoptStreamRequest& request) {
  return request.pools_size() == 1 && request.pools(0).buffers().empty();
}

// How many slots the adopted stream's window, loans and seats need.
uint64_t SlotsToAdopt(const v1::AdoptStreamRequest& request);

// How many slots an elastic pool has even with no subscriber. Its publisher pays for them.
uint32_t LeastSlots(const v1::Geometry& geometry, uint64_t frame_bytes, uint32_t awaited_room = 0);

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_LEDGER_POOLS_H_
