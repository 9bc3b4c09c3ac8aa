#include "daemon/memory/object_manager.h"

#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "daemon/memory/shortage.h"
#include "shm/os/region.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

constexpr absl::Duration kSweepPeriod = absl::Seconds(1);

Demand DemandOf(const v1::ObjectRecord& record) {
  const bool is_memory =
      record.role() != v1::ObjectRecord::DOORBELL && record.role() != v1::ObjectRecord::EVENT;
  const uint64_t bytes =
      std::max<uint64_t>({RoundToPages(record.size()), record.backing().huge_page_bytes(),
                          record.backing().cuda().allocation_size()});
  return {.uid = record.payer(),
          .memory = record.memory(),
          .bytes = is_memory ? bytes : 0,
          .objects = 1,
          .gpu_size = record.backing().cuda().gpu_bytes()};
}

bool IsNewSharedBuffer(const Order& order) {
  return order.record.role() == v1::ObjectRecord::BUFFER && !order.offered &&
         order.kinds.size() == 1 && order.kinds.front() == kSharedMemory;
}

}  // namespace

absl::Status ObjectManager::Start(EventLoop& loop) {
  return sweep_timer_.Start(loop, [this] {
    const std::lock_guard lock(mutex_);
    Sweep();
    if (!lingering_.empty()) sweep_timer_.Set(Deadline::After(kSweepPeriod));
  });
}

absl::StatusOr<Charge> ObjectManager::Reserve(const Demand& demand) {
  absl::StatusOr<Charge> charge = quota_.Reserve(demand);
  if (charge.ok()) return charge;
  const std::lock_guard lock(mutex_);
  Sweep();
  return quota_.Reserve(demand);
}

absl::StatusOr<Registration> ObjectManager::ClaimHostMemory(v1::ObjectRecord::Role role,
                                                            uint64_t bytes) {
  if (role == v1::ObjectRecord::SEAT) {  // To subscribe is to use what exists.
    TB_RETURN_IF_ERROR(headroom_.ClaimForDaemon(bytes));
    return Registration();
  }
  if (absl::StatusOr<Registration> claim = headroom_.Claim(bytes); claim.ok()) return claim;
  // What was released a moment ago is free only once this daemon and the store have closed it.
  workers_.AwaitDiscardedMemory();
  TB_RETURN_IF_ERROR(store_.Barrier());
  return headroom_.Claim(bytes);
}

Demand ObjectManager::RoundedDemandOf(const v1::ObjectRecord& record) const {
  Demand demand = DemandOf(record);
  demand.memory = kSharedMemory;
  if (record.role() == v1::ObjectRecord::BUFFER) {
    demand.bytes = allocators_.huge_pages().RoundUp(demand.bytes);
  }
  return demand;
}

Demand ObjectManager::LikelyDemandOf(const Order& order) {
  Demand demand = DemandOf(order.record);
  if (order.offered || order.kinds.empty()) return demand;
  const std::string kind = Allocators::Canonical(order.kinds.front(), order.gpu);
  if (const absl::StatusOr<Allocator*> allocator = allocators_.Of(kind); allocator.ok()) {
    demand.gpu_size = (*allocator)->GpuSize(kind);
  }
  if (demand.gpu_size != 0) demand.memory = kind;
  return demand;
}

absl::StatusOr<std::vector<v1::ObjectRecord>> ObjectManager::Make(
    const std::vector<Order>& orders) {
  if (orders.front().commit) return Commit(orders);

  // Refuse a pool that cannot fit before allocating any of it.
  Demand whole{.uid = orders.front().record.payer()};
  Demand rounded{.uid = whole.uid, .memory = kSharedMemory};
  uint64_t shared_bytes = 0;
  for (const Order& order : orders) {
    const uint64_t rounded_bytes = RoundedDemandOf(order.record).bytes;
    rounded.bytes += rounded_bytes;
    if (IsNewSharedBuffer(order)) shared_bytes += rounded_bytes;
    if (order.first_payer) continue;
    if (const Demand likely = LikelyDemandOf(order); likely.gpu_size == 0)
      whole.bytes += likely.bytes;
    ++whole.objects;
  }
  TB_RETURN_IF_ERROR(CheckRoom(whole));
  if (orders.size() > 1 && shared_bytes != 0) {
    TB_RETURN_IF_ERROR(ClaimHostMemory(v1::ObjectRecord::BUFFER, shared_bytes).status());
  }
  // For all or none, so that rounding the first slots up takes no room from the last.
  const bool round_up = quota_.HasRoom(rounded);

  std::vector<v1::ObjectRecord> made;
  UniqueFd other_end;
  absl::Status status;
  for (const Order& order : orders) {
    v1::ObjectRecord record = order.record;
    if (order.first_payer) {
      Demand demand = LikelyDemandOf(order);
      demand.uid = *order.first_payer;
      if (CheckRoom(demand).ok()) record.set_payer(demand.uid);
    }
    if (record.role() == v1::ObjectRecord::DOORBELL && !order.offered) {
      status = MakeDoorbellEnd(record, other_end);
    } else if (record.role() == v1::ObjectRecord::EVENT) {
      status = MakeEvent(record);
    } else {
      status = MakeMemory(order, round_up, record);
    }
    if (!status.ok()) break;
    made.push_back(std::move(record));
  }
  if (status.ok()) status = store_.Barrier();
  if (status.ok()) return made;
  for (const v1::ObjectRecord& record : made) Free(record.id());
  return status;
}

absl::Status ObjectManager::MakeMemory(const Order& order, bool round_up,
                                       v1::ObjectRecord& record) {
  if (order.offered) return Import(*order.offered, record);
  absl::Status failures;
  for (const std::string& kind : order.kinds) {
    record.set_memory(Allocators::Canonical(kind, order.gpu));
    const absl::Status status = MakeMemoryOfKind(order, round_up, record);
    if (status.ok()) return absl::OkStatus();
    failures =
        failures.ok()
            ? status
            : Reworded(status, absl::StrCat(failures.message(), "; then ", status.message()));
  }
  return failures;
}

absl::Status ObjectManager::MakeMemoryOfKind(const Order& order, bool round_up,
                                             v1::ObjectRecord& record) {
  TB_ASSIGN_OR_RETURN(Allocator* const allocator, allocators_.Of(record.memory()));
  Demand demand = DemandOf(record);
  TB_ASSIGN_OR_RETURN(demand.bytes, allocator->Footprint(record.memory(), record.size()));
  demand.gpu_size = allocator->GpuSize(record.memory());
  Charge charge;
  if (round_up && record.memory() == kSharedMemory) {
    charge = quota_.Reserve(RoundedDemandOf(record)).value_or(nullptr);
  }
  if (charge == nullptr) {
    TB_ASSIGN_OR_RETURN(charge, Reserve(demand));
  }
  Registration claim;
  if (allocator->TakesHostMemory(record.memory())) {
    TB_ASSIGN_OR_RETURN(claim, ClaimHostMemory(record.role(), charge->bytes));
  }
  const bool is_buffer = record.role() == v1::ObjectRecord::BUFFER;
  TB_ASSIGN_OR_RETURN(Memory memory,
                      allocator->Allocate({.kind = record.memory(),
                                           .size = demand.bytes,
                                           .label = absl::StrCat("tensorbroker:", record.id()),
                                           .gpu = order.gpu,
                                           .huge_page_bytes = is_buffer ? charge->bytes : 0,
                                           .sparse = order.sparse}));
  *record.mutable_backing() = std::move(memory.backing);
  quota_.Lower(charge, DemandOf(record).bytes);
  TB_RETURN_IF_ERROR(Keep(record, std::move(memory.fd), std::move(charge)));
  const std::lock_guard lock(mutex_);
  objects_.at(record.id()).lease = std::move(memory.lease);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<v1::ObjectRecord>> ObjectManager::Commit(
    const std::vector<Order>& orders) {
  std::vector<v1::ObjectRecord> committed;
  for (const Order& order : orders) {
    v1::ObjectRecord record = order.record;
    std::unique_lock lock(mutex_);
    if (!objects_.contains(record.id())) continue;
    const ObjectStore::Entry fd = objects_.at(record.id()).fd;
    lock.unlock();
    TB_RETURN_IF_ERROR(
        allocators_.shared_memory().Commit(fd->get(), record.size(), *record.mutable_backing()));
    lock.lock();
    if (objects_.contains(record.id())) objects_.at(record.id()).promise = {};
    committed.push_back(std::move(record));
  }
  return committed;
}

absl::Status ObjectManager::Import(const OfferedFd& offered, v1::ObjectRecord& record) {
  // A file on a dead mount can hang the check, so its thread and descriptor are paid for meanwhile.
  TB_ASSIGN_OR_RETURN(Charge checking, Reserve({.uid = record.payer(), .objects = 1}));
  TB_ASSIGN_OR_RETURN(UniqueFd copy, offers_.Copy(offered));
  absl::StatusOr<UniqueFd> fd = record.adopted() ? AdmitAdopted(std::move(copy), record)
                                                 : AdmitImport(std::move(copy), record);
  checking.reset();
  if (!fd.ok()) return Annotate(fd.status(), absl::StrCat("importing buffer ", offered.index));
  TB_ASSIGN_OR_RETURN(Charge charge, Reserve(DemandOf(record)));
  return Keep(record, *std::move(fd), std::move(charge));
}

absl::Status ObjectManager::MakeDoorbellEnd(v1::ObjectRecord& record, UniqueFd& other_end) {
  TB_ASSIGN_OR_RETURN(Charge charge, Reserve(DemandOf(record)));
  UniqueFd end = std::move(other_end);
  if (!end.valid()) {
    std::array<int, 2> pair{};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair.data()) != 0) {
      return SystemError("socketpair");
    }
    end = UniqueFd(pair[0]);
    other_end = UniqueFd(pair[1]);
    // Or a subscriber could queue a descriptor there that blocks the publisher when it closes it.
    if (shutdown(end.get(), SHUT_RD) != 0) return SystemError("shutdown");
  }
  return Keep(record, std::move(end), std::move(charge));
}

absl::Status ObjectManager::MakeEvent(v1::ObjectRecord& record) {
  TB_ASSIGN_OR_RETURN(Charge charge, Reserve(DemandOf(record)));
  TB_ASSIGN_OR_RETURN(UniqueFd fd, OwnFd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd"));
  return Keep(record, std::move(fd), std::move(charge));
}

absl::Status ObjectManager::Keep(v1::ObjectRecord& record, UniqueFd fd, Charge charge) {
  TB_ASSIGN_OR_RETURN(ObjectStore::Entry stored, object_store_.Put(record, std::move(fd)));
  const std::lock_guard lock(mutex_);
  objects_[record.id()] = ObjectOf(record, std::move(stored), std::move(charge));
  return absl::OkStatus();
}

void ObjectManager::Restore(const v1::ObjectRecord& record) {
  const std::lock_guard lock(mutex_);
  objects_[record.id()] =
      ObjectOf(record, object_store_.Take(record), quota_.Force(DemandOf(record)));
}

ObjectManager::Object ObjectManager::ObjectOf(const v1::ObjectRecord& record, ObjectStore::Entry fd,
                                              Charge charge) {
  Object object{std::move(fd), std::move(charge),
                allocators_.Of(record.memory()).value_or(nullptr)};
  if (record.backing().imported() != 0) object.imported = record.backing().type();
  object.adopted = record.adopted();
  if (record.backing().sparse()) object.promise = headroom_.Promise(object.charge->bytes);
  return object;
}

void ObjectManager::Recharge(const v1::ObjectRecord& record) {
  const std::lock_guard lock(mutex_);
  const auto found = objects_.find(record.id());
  if (found != objects_.end()) found->second.charge = quota_.Force(DemandOf(record));
}

int ObjectManager::Borrow(uint64_t id) const {
  const std::lock_guard lock(mutex_);
  return objects_.at(id).fd->get();
}

absl::StatusOr<UniqueFd> ObjectManager::Export(uint64_t id, bool writable) const {
  const std::lock_guard lock(mutex_);
  const Object& object = objects_.at(id);
  if (object.allocator != nullptr) return object.allocator->Export(object.fd->get(), writable);
  if (object.imported) return ExportImport(object.fd->get(), *object.imported, writable);
  return Duplicate(object.fd->get());
}

void ObjectManager::Free(uint64_t id) {
  const std::lock_guard lock(mutex_);
  auto node = objects_.extract(id);
  if (node.empty() || TryClose(node.mapped())) return;
  if (lingering_.empty()) sweep_timer_.Set(Deadline::After(kSweepPeriod));
  lingering_.push_back(std::move(node.mapped()));
}

bool ObjectManager::TryClose(Object& object) {
  if (object.charge->memory.empty()) {  // A doorbell stays charged until it is really closed.
    const uid_t payer = object.charge->uid;
    workers_.Discard(payer, std::pair(std::move(object.charge), std::move(object.fd)));
    return true;
  }
  // An import of our own dma-buf shares its descriptor, so the kernel's count does not show it.
  const auto imported_back = [&] {
    return object.charge->memory != kSharedMemory &&
           std::ranges::any_of(objects_,
                               [&](const auto& other) { return other.second.fd == object.fd; });
  };
  // The same memory may have been adopted twice, and each copy would wait for the other.
  if (object.allocator != nullptr && !object.adopted &&
      (object.allocator->InUse(object.fd->get()) || imported_back())) {
    return false;
  }
  object.promise = {};
  // The refund comes first, so that whoever released this can allocate again at once.
  object.charge.reset();
  workers_.DiscardMemory(std::move(object.fd));
  return true;
}

void ObjectManager::Sweep() {
  lingering_.remove_if([this](Object& object) { return TryClose(object); });
}

uint64_t ObjectManager::AbsentBytes(const v1::ObjectRecord& record) const {
  constexpr uint64_t kStatBlockBytes = 512;
  struct stat file{};
  if (!record.backing().sparse() || fstat(Borrow(record.id()), &file) != 0) return 0;
  return record.size() - std::min<uint64_t>(record.size(), file.st_blocks * kStatBlockBytes);
}

uint64_t ObjectManager::lingering_bytes() {
  const std::lock_guard lock(mutex_);
  Sweep();
  uint64_t bytes = 0;
  for (const Object& object : lingering_) bytes += object.charge->bytes;
  return bytes;
}

}  // namespace tensorbroker::daemon
