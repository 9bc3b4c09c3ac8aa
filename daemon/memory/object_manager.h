// The descriptors behind the ledger's objects: making them, lending them out and freeing them.

#ifndef TENSORBROKER_DAEMON_MEMORY_OBJECT_MANAGER_H_
#define TENSORBROKER_DAEMON_MEMORY_OBJECT_MANAGER_H_

#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "daemon/io/event_loop.h"
#include "daemon/io/workers.h"
#include "daemon/memory/allocators.h"
#include "daemon/memory/headroom.h"
#include "daemon/memory/imports.h"
#include "daemon/memory/quota.h"
#include "daemon/state/object_store.h"
#include "tensorbroker/v1/state.pb.h"

namespace tensorbroker::daemon {

// An object to make. The two ends of a doorbell are two orders in a row.
struct Order {
  v1::ObjectRecord record = {};           // All but its memory.
  std::vector<std::string> kinds;         // To try in turn.
  uint32_t gpu = 0;                       // Whose memory, if it is a GPU's.
  std::optional<OfferedFd> offered = {};  // To import instead, or to adopt if the record says so.
  std::optional<uid_t> first_payer = {};  // Pays instead of the record's payer, if it has the room.
  bool sparse = false;                    // As in Wanted.
  bool commit = false;  // The record is that of a sparse object, which is to get its pages.
};

// Thread-safe.
class ObjectManager {
 public:
  ObjectManager(Allocators& allocators, Quota& quota, FdStore& store, Workers& workers)
      : allocators_(allocators), quota_(quota), store_(store), workers_(workers) {}

  uint64_t RoomFor(uid_t uid) const { return quota_.RoomFor(uid); }

  absl::Status Start(EventLoop& loop);

  const Allocators& allocators() const { return allocators_; }
  Offers& offers() { return offers_; }
  Headroom& headroom() { return headroom_; }

  // Charges for, makes and stores the objects of `orders`: all of them, or none. The orders have
  // one payer. It may take long. The caller gives each record to the ledger, or its id to Free.
  absl::StatusOr<std::vector<v1::ObjectRecord>> Make(const std::vector<Order>& orders);

  // Takes back an object that an earlier daemon stored.
  void Restore(const v1::ObjectRecord& record);

  // Whether the user's limits would allow that much more.
  absl::Status CheckRoom(const Demand& demand) { return Reserve(demand).status(); }

  // Moves an object's charge to the record's payer, whatever that user's limits.
  void Recharge(const v1::ObjectRecord& record);

  // The daemon's own descriptor, good until Free.
  int Borrow(uint64_t id) const;

  // A descriptor for a client.
  absl::StatusOr<UniqueFd> Export(uint64_t id, bool writable) const;

  // Closes an object and refunds its charge. If a process still maps it, the object "lingers": it
  // stays open and charged until that process lets go.
  void Free(uint64_t id);

  uint64_t lingering_bytes();

  // How many bytes of a sparse object have no pages yet, or 0.
  uint64_t AbsentBytes(const v1::ObjectRecord& record) const;

 private:
  struct Object {
    ObjectStore::Entry fd;
    Charge charge;
    Allocator* allocator = nullptr;  // Null for a doorbell or an import.
    std::optional<v1::Backing::Type> imported = {};
    bool adopted = false;
    std::shared_ptr<void> lease = nullptr;
    Registration promise = {};  // Of its pages, while it is sparse.
  };

  absl::StatusOr<Charge> Reserve(const Demand& demand);
  absl::StatusOr<Registration> ClaimHostMemory(v1::ObjectRecord::Role role, uint64_t bytes);
  // What an object costs if it is in shared memory, and is rounded up for huge pages.
  Demand RoundedDemandOf(const v1::ObjectRecord& record) const;
  // What an order costs if it gets its first choice of memory.
  Demand LikelyDemandOf(const Order& order);
  absl::Status MakeMemory(const Order& order, bool round_up, v1::ObjectRecord& record);
  absl::Status MakeMemoryOfKind(const Order& order, bool round_up, v1::ObjectRecord& record);
  absl::StatusOr<std::vector<v1::ObjectRecord>> Commit(const std::vector<Order>& orders);
  absl::Status Import(const OfferedFd& offered, v1::ObjectRecord& record);
  absl::Status MakeDoorbellEnd(v1::ObjectRecord& record, UniqueFd& other_end);
  absl::Status MakeEvent(v1::ObjectRecord& record);
  absl::Status Keep(v1::ObjectRecord& record, UniqueFd fd, Charge charge);
  Object ObjectOf(const v1::ObjectRecord& record, ObjectStore::Entry fd, Charge charge);
  // These two need the lock.
  bool TryClose(Object& object);
  void Sweep();

  Allocators& allocators_;
  Quota& quota_;
  FdStore& store_;
  Workers& workers_;
  Headroom headroom_{quota_.limits().keep_free_bytes};
  ObjectStore object_store_{store_};
  Offers offers_{quota_, workers_};
  Timer sweep_timer_;
  mutable std::mutex mutex_;
  absl::flat_hash_map<uint64_t, Object> objects_;
  std::list<Object> lingering_;
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_MEMORY_OBJECT_MANAGER_H_
