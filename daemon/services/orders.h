// Which objects a call needs made.

#ifndef TENSORBROKER_DAEMON_SERVICES_ORDERS_H_
#define TENSORBROKER_DAEMON_SERVICES_ORDERS_H_

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "daemon/ledger/ledger.h"
#include "daemon/memory/allocators.h"
#include "daemon/services/pending_calls.h"

namespace tensorbroker::daemon {

// An order for one object, with a new id. It is of shared memory, unless it is a doorbell.
Order OrderOne(Ledger& ledger, uid_t payer, v1::ObjectRecord::Role role, uint64_t size);

// The layout of a request that allocates.
absl::StatusOr<Layout> LayoutToAllocate(const v1::Layout& message);

// An order for a stream's board.
Order OrderBoard(Ledger& ledger, uid_t payer, const v1::Geometry& geometry);

// What the buffers of one set, or of one slot, are made from.
class SlotSpec {
 public:
  // `memory` is the kinds that the caller accepts.
  static absl::StatusOr<SlotSpec> Of(const Allocators& allocators, const Layout& layout,
                                     const google::protobuf::RepeatedPtrField<std::string>& memory);

  // For another slot of a stream's pool, in the kinds of memory that it has.
  static absl::StatusOr<SlotSpec> Of(const Allocators& allocators, const Tables& tables,
                                     const v1::StreamRecord& stream);

  const Layout& layout() const { return layout_; }
  PoolShape ShapeFor(const v1::Geometry& geometry, bool imported = false) const;

  // Whether each buffer of a block is in a kind of memory that this allows.
  bool Allows(const Tables& tables, const v1::BlockRecord& block) const;

  // For one block. A block of several slots is in shared memory.
  std::vector<Order> Orders(Ledger& ledger, uid_t payer, const PlannedBlock& block) const;
  std::vector<Order> Orders(Ledger& ledger, uid_t payer) const {
    return Orders(ledger, payer, {.payer = payer});
  }

  friend bool operator==(const SlotSpec&, const SlotSpec&) = default;

 private:
  Layout layout_;
  std::vector<std::vector<std::string>> kinds_;  // For each buffer, best first.
};

// Makes `orders` import the descriptors of a client's offer, if there is one.
void TakeFromOffer(ClientId client, uint64_t offer, std::vector<Order>& orders);

// The buffers that one pending call has ordered for new blocks. They are made outside the lock, so
// the plan of its next attempt may be another, and they may suit only some of its blocks.
class PendingBlockAllocations {
 public:
  // Gives each block of `plan` its buffers, from `made`. If some lack them, it gives the orders for
  // those, which the call must place. `payer` pays where a block's own payer cannot.
  std::vector<Order> Supply(Ledger& ledger, uid_t payer, const SlotSpec& spec, NewObjects made,
                            BlockPlan& plan);

 private:
  using Kind = std::tuple<uint32_t, uid_t, bool>;  // A block's count, payer and sparseness.

  SlotSpec spec_;
  std::multimap<Kind, size_t>
      ordered_;  // For that spec: where each block's buffers start in `made`.
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SERVICES_ORDERS_H_
