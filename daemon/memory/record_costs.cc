#include "daemon/memory/record_costs.h"

#include "absl/strings/str_cat.h"
#include "daemon/ledger/records.h"
#include "daemon/memory/shortage.h"

namespace tensorbroker::daemon {
namespace {

// A layout is in the ledger once and in the journal up to three times. Compacting the journal or
// recovering from it makes up to four more copies for a moment.
constexpr uint64_t kCopiesOfALayout = 8;
constexpr uint64_t kUnitOfCharge = 4096;
// A generous figure for a record with its indexes and entries in the journal, or a small layout.
constexpr uint64_t kRecordBytes = 4096;

}  // namespace

uint64_t LayoutCost(uint64_t encoded_bytes) {
  return kCopiesOfALayout * encoded_bytes / kUnitOfCharge * kUnitOfCharge;
}

absl::Status RecordCosts::CheckRoom(uid_t payer, uint64_t layout_bytes) {
  const uint64_t cost = LayoutCost(layout_bytes);
  if (cost != 0) {
    const absl::Status room = object_manager_.CheckRoom({payer, kLayoutMemory, cost});
    if (!room.ok()) return Reworded(room, absl::StrCat("keeping its layout: ", room.message()));
  }
  return object_manager_.headroom().ClaimForDaemon(kRecordBytes + cost);
}

void RecordCosts::Add(const v1::ViewRecord& view) {
  if (const uint64_t cost = LayoutCost(DescriptionBytes(view)); cost != 0) {
    charges_[view.id()] = quota_.Force({view.payer(), kLayoutMemory, cost});
  }
}

}  // namespace tensorbroker::daemon
