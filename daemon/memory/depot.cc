#include "daemon/memory/depot.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shm/os/region.h"
#include "shm/status_macros.h"

namespace tensorbroker::daemon {
namespace {

constexpr absl::Duration kSweepPeriod = absl::Seconds(1);

Demand DemandOf(const v1::ObjectRecord& record) {
  const bool is_memory = record.role() != v1::ObjectRecord::DOORBELL;
  return {.uid = record.payer(),
          .memory = record.memory(),
          .bytes = is_memory ? RoundToPages(record.size()) : 0,
          .objects = 1};
}

}  // namespace

absl::Status Depot::Start(EventLoop& loop) {
  return sweep_timer_.Start(loop, [this] {
    const std::lock_guard lock(mutex_);
    Sweep();
    if (!lingering_.empty()) sweep_timer_.Set(Deadline::After(kSweepPeriod));
  });
}

absl::StatusOr<Charge> Depot::Reserve(const Demand& demand) {
  absl::StatusOr<Charge> charge = quota_.Reserve(demand);
  if (charge.ok()) return charge;
  const std::lock_guard lock(mutex_);
  Sweep();
  return quota_.Reserve(demand);
}

absl::StatusOr<std::vector<v1::ObjectRecord>> Depot::Make(const std::vector<Order>& orders) {
  // Refuse a pool that cannot fit before allocating any of it.
  Demand whole{.uid = orders.front().record.payer(), .objects = orders.size()};
  for (const Order& order : orders) whole.bytes += DemandOf(order.record).bytes;
  TB_RETURN_IF_ERROR(Reserve(whole).status());

  std::vector<v1::ObjectRecord> made;
  UniqueFd other_end;
  absl::Status status;
  for (const Order& order : orders) {
    v1::ObjectRecord record = order.record;
    status = record.role() == v1::ObjectRecord::DOORBELL ? MakeDoorbellEnd(record, other_end)
                                                         : MakeMemory(order, record);
    if (!status.ok()) break;
    made.push_back(std::move(record));
  }
  if (status.ok()) status = store_.Barrier();
  if (status.ok()) return made;
  for (const v1::ObjectRecord& record : made) Free(record.id());
  return status;
}

absl::Status Depot::MakeMemory(const Order& order, v1::ObjectRecord& record) {
  absl::Status failures;
  for (const std::string& kind : order.kinds) {
    record.set_memory(kind);
    const absl::Status status = MakeMemoryOfKind(record);
    if (status.ok()) return absl::OkStatus();
    failures = failures.ok()
                   ? status
                   : absl::Status(status.code(),
                                  absl::StrCat(failures.message(), "; then ", status.message()));
  }
  return failures;
}

absl::Status Depot::MakeMemoryOfKind(const v1::ObjectRecord& record) {
  TB_ASSIGN_OR_RETURN(Allocator* const allocator, allocators_.Of(record.memory()));
  TB_ASSIGN_OR_RETURN(Charge charge, Reserve(DemandOf(record)));
  TB_ASSIGN_OR_RETURN(
      UniqueFd fd, allocator->Allocate(charge->bytes, absl::StrCat("tensorbroker:", record.id())));
  return Keep(record.id(), std::move(fd), std::move(charge), allocator);
}

absl::Status Depot::MakeDoorbellEnd(const v1::ObjectRecord& record, UniqueFd& other_end) {
  TB_ASSIGN_OR_RETURN(Charge charge, Reserve(DemandOf(record)));
  UniqueFd end = std::move(other_end);
  if (!end.valid()) {
    std::array<int, 2> pair{};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair.data()) != 0) {
      return SystemError("socketpair");
    }
    end = UniqueFd(pair[0]);
    other_end = UniqueFd(pair[1]);
  }
  return Keep(record.id(), std::move(end), std::move(charge), nullptr);
}

absl::Status Depot::Keep(uint64_t id, UniqueFd fd, Charge charge, Allocator* allocator) {
  TB_ASSIGN_OR_RETURN(StoredFd stored, store_.Put({StoreKey::kObject, id}, std::move(fd)));
  const std::lock_guard lock(mutex_);
  objects_[id] = {std::move(stored), std::move(charge), allocator};
  return absl::OkStatus();
}

void Depot::Restore(const v1::ObjectRecord& record) {
  const std::lock_guard lock(mutex_);
  objects_[record.id()] = {store_.Take({StoreKey::kObject, record.id()}),
                           quota_.Force(DemandOf(record)),
                           allocators_.Of(record.memory()).value_or(nullptr)};
}

int Depot::Borrow(uint64_t id) const {
  const std::lock_guard lock(mutex_);
  return objects_.at(id).fd.get();
}

absl::StatusOr<UniqueFd> Depot::Export(uint64_t id, bool writable) const {
  const std::lock_guard lock(mutex_);
  const Object& object = objects_.at(id);
  if (object.allocator != nullptr) return object.allocator->Export(object.fd.get(), writable);
  return OwnFd(fcntl(object.fd.get(), F_DUPFD_CLOEXEC, 0), "dup");
}

void Depot::Free(uint64_t id) {
  const std::lock_guard lock(mutex_);
  auto node = objects_.extract(id);
  if (node.empty() || TryClose(node.mapped())) return;
  if (lingering_.empty()) sweep_timer_.Set(Deadline::After(kSweepPeriod));
  lingering_.push_back(std::move(node.mapped()));
}

bool Depot::TryClose(Object& object) {
  if (object.allocator != nullptr && object.allocator->InUse(object.fd.get())) return false;
  // The refund comes first, so that whoever released this can allocate again at once.
  const uid_t payer = object.charge->uid;
  object.charge.reset();
  workers_.Discard(payer, std::move(object.fd));
  return true;
}

void Depot::Sweep() {
  lingering_.remove_if([this](Object& object) { return TryClose(object); });
}

uint64_t Depot::lingering_bytes() {
  const std::lock_guard lock(mutex_);
  Sweep();
  uint64_t bytes = 0;
  for (const Object& object : lingering_) bytes += object.charge->bytes;
  return bytes;
}

}  // namespace tensorbroker::daemon
