// Which objects a call needs made.

#ifndef TENSORBROKER_DAEMON_SERVICES_ORDERS_H_
#define TENSORBROKER_DAEMON_SERVICES_ORDERS_H_

#include <optional>
#include <string>
#include <vector>

#include "daemon/ledger/ledger.h"
#include "daemon/memory/allocators.h"
#include "daemon/services/pending_calls.h"

namespace tensorbroker::daemon {

// An order for one object, with a new id. It is of shared memory, unless it is a doorbell.
Order OrderOne(Ledger& ledger, uid_t payer, v1::ObjectRecord::Role role, uint64_t size);

// The layout of a request that allocates.
absl::StatusOr<Layout> LayoutToAllocate(const v1::Layout& message);

// What the buffers of one set, or of one slot, are made from.
class Recipe {
 public:
  // `memory` is the kinds that the caller accepts.
  static absl::StatusOr<Recipe> Of(const Allocators& allocators, const Layout& layout,
                                   const google::protobuf::RepeatedPtrField<std::string>& memory);
  // For another slot of a stream's newest pool.
  static absl::StatusOr<Recipe> Of(const Tables& tables, const v1::StreamRecord& stream);

  // Makes each buffer big enough for all the slots of a packed pool.
  absl::Status Pack(const Layout& layout, uint32_t slots);

  size_t buffers() const { return orders_.size(); }
  std::vector<Order> Orders(Ledger& ledger, uid_t payer, size_t copies) const;

 private:
  std::vector<Order> orders_;  // With no id or payer.
};

// Makes `orders` import the descriptors of a client's offer, if there is one.
void TakeFromOffer(ClientId client, uint64_t offer, std::vector<Order>& orders);

// Keeps track of the buffers that one pending call has ordered for new slots. They are made outside
// the lock, so meanwhile the pool may come to need more, or be replaced by one that they do not
// suit.
class SlotStock {
 public:
  // The pool that buffers were ordered for: its stream's id and its origin, or zeros for a new
  // pool.
  using Purpose = std::pair<uint64_t, uint32_t>;
  // If `made` has the buffers of `count` slots, gives the result of `use` on them. Otherwise orders
  // the rest. Buffers that were ordered for another `purpose` do not count.
  Step With(Ledger& ledger, uid_t payer, const Recipe& recipe, Purpose purpose, size_t count,
            NewObjects made, absl::FunctionRef<Step(NewObjects)> use);

  // The same, for slots like those of the stream's newest pool.
  Step With(Ledger& ledger, uid_t payer, const v1::StreamRecord& stream, size_t count,
            NewObjects made, absl::FunctionRef<Step(NewObjects)> use);

 private:
  std::optional<Purpose> purpose_;
  size_t start_ = 0;  // In `made`, of the first buffer for that purpose.
};

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SERVICES_ORDERS_H_
