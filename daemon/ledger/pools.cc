// The ledger's pools: their generations, and how they grow and shrink.

#include "daemon/ledger/pools.h"

#include <algorithm>
#include <tuple>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "daemon/ledger/ledger.h"
#include "proto/layout_codec.h"
#include "proto/wire.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

// Slots that the publisher pays for on its subscribers' behalf: enough for four subscribers that
// hold two frames each, or for one if frames are big.
constexpr uint32_t kFreeRoom = 8;
constexpr uint32_t kFreeRoomForBigFrames = 2;
constexpr uint64_t kBigFrameBytes = 4'000'000;

size_t SlotCount(const v1::Geometry& geometry, size_t listed) {
  if (geometry.packed()) return 1;
  return listed != 0 ? listed : geometry.slots();
}

// Refuses memory that would be in two slots, even of different generations. A claim protects only a
// slot, so the publisher could write through one while a subscriber reads through the other.
absl::Status CheckSlotsApart(const Tables& tables, const v1::StreamRecord& stream, NewObjects pool,
                             size_t each, size_t first_slot = 0) {
  std::map<std::pair<int, uint64_t>, size_t> slot_of;
  const auto place = [&](const v1::ObjectRecord& object, size_t slot) {
    const uint64_t inode = object.dma_buf() != 0 ? object.dma_buf() : object.backing().imported();
    if (inode == 0) return absl::OkStatus();
    const size_t other = slot_of.try_emplace({object.backing().type(), inode}, slot).first->second;
    if (other == slot) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrFormat(
        "slot %d of stream %s would have the memory of slot %d; give each slot its own, in the "
        "same order as any earlier publisher",
        slot, Quote(stream.name()), other));
  };
  for (const PoolRecord& old : stream.pools()) {
    for (const auto& [slot, ids] : SlotsOf(tables, stream, old)) {
      for (const ObjectId id : ids) TB_RETURN_IF_ERROR(place(tables.objects.at(id), slot));
    }
  }
  for (size_t index = 0; index < pool.size(); ++index) {
    TB_RETURN_IF_ERROR(place(pool[index], first_slot + index / each));
  }
  return absl::OkStatus();
}

absl::Status CheckAnotherGeneration(const v1::StreamRecord& stream) {
  if (NewestPool(stream).generation() == UINT32_MAX) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "the pool of stream %s has changed %d times, which is the limit; create the stream again",
        Quote(stream.name()), UINT32_MAX));
  }
  if (stream.pools_size() < kMaxPools) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "stream %s has frames in %d generations of its pool, which is the limit; try again when "
      "some of them have left its window",
      Quote(stream.name()), kMaxPools));
}

// The first generation after the last that has `buffer`. No loan of that generation or a later one
// is in the buffer.
uint32_t FirstGenerationWithout(const Tables& tables, const v1::StreamRecord& stream,
                                ObjectId buffer) {
  const auto last_with =
      std::find_if(stream.pools().rbegin(), stream.pools().rend(), [&](const PoolRecord& pool) {
        return absl::c_linear_search(tables.views.at(pool.view()).buffers(), buffer);
      });
  if (last_with == stream.pools().rbegin()) return NewestPool(stream).generation() + 1;
  return FirstGenerationOf(*last_with.base());
}

bool IsImported(const Tables& tables, const PoolRecord& pool) {
  return tables.objects.at(tables.views.at(pool.view()).buffers(0)).backing().imported() != 0;
}

std::vector<ObjectId> IdsOf(NewObjects objects) {
  std::vector<ObjectId> ids;
  for (const v1::ObjectRecord& object : objects) ids.push_back(object.id());
  return ids;
}

}  // namespace

const PoolRecord* PoolServing(const v1::StreamRecord& stream, uint32_t generation) {
  for (const PoolRecord& pool : stream.pools()) {
    if (FirstGenerationOf(pool) <= generation && generation <= pool.generation()) return &pool;
  }
  return nullptr;
}

bool IsWellFormed(const v1::Geometry& geometry,
                  const google::protobuf::RepeatedField<uint32_t>& slots, size_t buffers) {
  const bool listed_well =
      slots.empty() || (!geometry.packed() && *slots.rbegin() < geometry.slots() &&
                        absl::c_adjacent_find(slots, std::greater_equal()) == slots.end());
  return listed_well && buffers != 0 && buffers % SlotCount(geometry, slots.size()) == 0;
}

Slots SlotsOf(const Tables& tables, const v1::StreamRecord& stream, const PoolRecord& pool) {
  const auto& buffers = tables.views.at(pool.view()).buffers();
  const size_t each = buffers.size() / SlotCount(stream.geometry(), pool.slots_size());
  Slots slots;
  for (int index = 0; index < buffers.size(); ++index) {
    const int place = index / static_cast<int>(each);
    slots[pool.slots().empty() ? place : pool.slots(place)].push_back(buffers[index]);
  }
  return slots;
}

uint64_t SlotsToAdopt(const v1::AdoptStreamRequest& request) {
  const v1::Geometry& geometry = request.stream().geometry();
  uint64_t needed = geometry.depth() + geometry.loans();
  for (const v1::Seat& seat : request.seats()) needed += seat.max_held();
  return needed;
}

uint32_t LeastSlots(const v1::Geometry& geometry, uint64_t frame_bytes, uint32_t awaited_room) {
  const uint32_t room = frame_bytes > kBigFrameBytes
                            ? std::clamp(awaited_room, kFreeRoomForBigFrames, kFreeRoom)
                            : kFreeRoom;
  return std::min(geometry.slots(), geometry.depth() + geometry.loans() + room);
}

uint64_t Ledger::NeededSlots(const v1::StreamRecord& stream) const {
  uint64_t needed = stream.geometry().depth() + stream.geometry().loans();
  for (const HoldKey key : records_.AttachedTo(stream.name()).subscribers) {
    needed += tables().holds.at(key).subscriber().max_held();
  }
  return needed;
}

std::vector<uid_t> Ledger::PayersOfSlots(const v1::StreamRecord& stream, uid_t publisher,
                                         uint64_t frame_bytes) const {
  std::vector<uid_t> payers(stream.geometry().depth() + stream.geometry().loans(), publisher);
  for (const HoldKey key : records_.AttachedTo(stream.name()).subscribers) {
    payers.insert(payers.end(), tables().holds.at(key).subscriber().max_held(),
                  ProcessOf(key.client).uid());
  }
  const size_t least = LeastSlots(stream.geometry(), frame_bytes);
  payers.resize(std::max(least, payers.size()));
  std::fill_n(payers.begin(), least, publisher);
  return payers;
}

absl::Status Ledger::CheckDerivable(const v1::StreamRecord& stream) const {
  TB_RETURN_IF_ERROR(CheckAnotherGeneration(stream));
  const v1::ViewRecord& newest = tables().views.at(NewestPool(stream).view());
  return CheckLayoutRoom(newest.payer(), newest.layout().size());
}

absl::StatusOr<uint32_t> Ledger::MissingSlots(const v1::StreamRecord& stream,
                                              uint32_t wanted) const {
  const uint32_t has = NewestPool(stream).slots_size();
  if (has == 0 || has >= wanted || IsImported(tables(), NewestPool(stream))) return 0;
  TB_RETURN_IF_ERROR(CheckDerivable(stream));
  return wanted - has;
}

absl::Status Ledger::AppendPool(v1::StreamRecord& stream, uint32_t generation, uid_t payer,
                                const Layout& layout, NewObjects buffers) {
  TB_ASSIGN_OR_RETURN(v1::ViewRecord view, NewView(payer, layout));
  const size_t each = layout.buffers().size();
  TB_RETURN_IF_ERROR(CheckSlotsApart(tables(), stream, buffers, each));
  PoolRecord& pool = *stream.add_pools();
  pool.set_generation(generation);
  pool.set_view(PutView(std::move(view), buffers));
  const size_t count = buffers.size() / each;
  if (stream.geometry().elastic() && count < stream.geometry().slots()) {
    for (uint32_t slot = 0; slot < count; ++slot) pool.add_slots(slot);
  }
  stream.set_pools_version(stream.pools_version() + 1);
  return absl::OkStatus();
}

void Ledger::PutNextPool(v1::StreamRecord stream, v1::ViewRecord view, const Slots& slots,
                         uint32_t origin) {
  const uint32_t generation = NewestPool(stream).generation() + 1;
  PoolRecord& pool = *stream.add_pools();
  for (const auto& [slot, ids] : slots) {
    view.mutable_buffers()->Add(ids.begin(), ids.end());
    if (slots.size() < stream.geometry().slots()) pool.add_slots(slot);
  }
  pool.set_generation(generation);
  pool.set_origin(origin);
  pool.set_view(PutView(std::move(view), {}));
  stream.set_pools_version(stream.pools_version() + 1);
  Put(std::move(stream));
}

void Ledger::DerivePool(const std::string& name, const Slots& slots) {
  const v1::StreamRecord& stream = tables().streams.at(name);
  v1::ViewRecord view = tables().views.at(NewestPool(stream).view());
  view.clear_id();
  view.clear_buffers();
  PutNextPool(stream, std::move(view), slots, OriginOf(NewestPool(stream)));
}

void Ledger::GrowPool(const v1::StreamRecord& stream, NewObjects buffers) {
  if (buffers.empty()) return;
  PutObjects(buffers);
  Slots slots = SlotsOf(tables(), stream, NewestPool(stream));
  const size_t each = slots.begin()->second.size();
  for (uint32_t slot = 0; !buffers.empty(); ++slot) {
    if (slots.try_emplace(slot, IdsOf(buffers.first(each))).second) buffers.remove_prefix(each);
  }
  DerivePool(stream.name(), slots);
}

uint32_t Ledger::SpareSlots(const v1::StreamRecord& stream) const {
  if (!stream.geometry().elastic() || IsImported(tables(), NewestPool(stream))) return 0;
  const Slots slots = SlotsOf(tables(), stream, NewestPool(stream));
  uint64_t frame_bytes = 0;
  for (const ObjectId id : slots.begin()->second) frame_bytes += tables().objects.at(id).size();
  const uint64_t wanted =
      std::max<uint64_t>(LeastSlots(stream.geometry(), frame_bytes), NeededSlots(stream));
  return slots.size() - std::min<uint64_t>(slots.size(), wanted);
}

void Ledger::ShrinkPool(const std::string& name, const PoolUse& use) {
  const v1::StreamRecord& stream = tables().streams.at(name);
  const uint32_t spare = SpareSlots(stream);
  if (spare == 0 || !CheckAnotherGeneration(stream).ok()) return;
  Slots slots = SlotsOf(tables(), stream, NewestPool(stream));
  const auto payer = [this](const Slots::value_type& slot) {
    return tables().objects.at(slot.second.front()).payer();
  };
  // By user, how many more slots it pays for than its share.
  std::map<uid_t, int64_t> excess;
  for (const auto& slot : slots) ++excess[payer(slot)];
  for (const HoldKey key : records_.AttachedTo(name).subscribers) {
    excess[ProcessOf(key.client).uid()] -= tables().holds.at(key).subscriber().max_held();
  }
  excess[tables().views.at(NewestPool(stream).view()).payer()] -=
      static_cast<int64_t>(slots.size() - spare);
  std::set<uint32_t> busy;  // Their memory would come back only later.
  for (const auto& [generation, slot] : use.frames) busy.insert(slot);
  for (uint32_t count = 0; count < spare; ++count) {
    const auto dropped = std::ranges::max_element(slots, {}, [&](const Slots::value_type& slot) {
      return std::tuple(excess[payer(slot)], !busy.contains(slot.first), slot.first);
    });
    --excess[payer(*dropped)];
    slots.erase(dropped);
  }
  DerivePool(name, slots);
}

absl::Status Ledger::CheckNewPool(HoldKey hold) const {
  TB_ASSIGN_OR_RETURN(const v1::StreamRecord* stream, PublishedStream(hold));
  TB_RETURN_IF_ERROR(CheckDerivable(*stream));
  std::set<uint32_t> origins;
  for (const PoolRecord& pool : stream->pools()) origins.insert(OriginOf(pool));
  if (origins.size() < kMaxOrigins) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "stream %s has frames in %d generations of its pool, which is the limit; create it with "
      "its largest layout",
      Quote(stream->name()), kMaxOrigins));
}

absl::Status Ledger::AddPool(HoldKey hold, const Layout& layout, NewObjects buffers,
                             uint64_t serial) {
  TB_RETURN_IF_ERROR(CheckNewPool(hold));
  v1::StreamRecord stream = **PublishedStream(hold);
  const uint32_t generation = NewestPool(stream).generation() + 1;
  TB_RETURN_IF_ERROR(AppendPool(stream, generation, ProcessOf(hold.client).uid(), layout, buffers));
  stream.set_pool_serial(serial);
  Put(std::move(stream));
  return absl::OkStatus();
}

absl::Status Ledger::ImportSlot(HoldKey hold, const v1::ReplacePoolRequest& request,
                                const Layout& layout, NewObjects buffers) {
  TB_ASSIGN_OR_RETURN(const v1::StreamRecord* present, PublishedStream(hold));
  v1::StreamRecord stream = *present;
  const PoolRecord last = NewestPool(stream);
  const uint32_t slot = request.import().slot();
  if (stream.geometry().packed() || slot >= stream.geometry().slots()) {
    return absl::InvalidArgumentError("the stream has no such slot to import into");
  }
  TB_ASSIGN_OR_RETURN(v1::ViewRecord view, NewView(ProcessOf(hold.client).uid(), layout));
  TB_RETURN_IF_ERROR(CheckSlotsApart(tables(), stream, buffers, buffers.size(), slot));
  const bool continues =
      IsImported(tables(), last) && tables().views.at(last.view()).layout() == view.layout();
  TB_RETURN_IF_ERROR(continues ? CheckAnotherGeneration(stream) : CheckNewPool(hold));
  Slots slots;
  if (continues) slots = SlotsOf(tables(), stream, last);
  std::erase_if(slots, [&request](const Slots::value_type& each) {
    return !absl::c_linear_search(request.import().kept(), each.first);
  });
  slots[slot] = IdsOf(buffers);
  PutObjects(buffers);
  stream.set_pool_serial(request.serial());
  PutNextPool(std::move(stream), std::move(view), slots, continues ? OriginOf(last) : 0);
  return absl::OkStatus();
}

void Ledger::RenewSlots(const std::string& name, const std::set<uint32_t>& renewed,
                        NewObjects buffers, uint64_t serial) {
  v1::StreamRecord stream = tables().streams.at(name);
  Slots slots = SlotsOf(tables(), stream, NewestPool(stream));
  PutObjects(buffers);
  for (const uint32_t slot : renewed) {
    const size_t each = slots.at(slot).size();
    slots.at(slot) = IdsOf(buffers.first(each));
    buffers.remove_prefix(each);
  }
  stream.set_pool_serial(serial);
  Put(std::move(stream));
  DerivePool(name, slots);
}

absl::StatusOr<uint32_t> Ledger::CheckKeepFrame(ClientId client,
                                                const v1::KeepFrameRequest& request) const {
  TB_RETURN_IF_ERROR(CheckNewHold({client, request.hold()}));
  TB_ASSIGN_OR_RETURN(const v1::StreamRecord* stream,
                      AttachedStream({client, request.attachment()}));
  const auto only_a_copy = [stream](std::string_view why) {
    return absl::FailedPreconditionError(
        absl::StrFormat("a frame of stream %s cannot be shared or bound, since %s; Clone it first",
                        Quote(stream->name()), std::string(why)));
  };
  if (stream->geometry().packed()) return only_a_copy("its slots share one buffer");
  const PoolRecord* pool = PoolServing(*stream, request.generation());
  const Slots slots = pool == nullptr ? Slots() : SlotsOf(tables(), *stream, *pool);
  const std::vector<ObjectId>* kept = Find(slots, request.slot());
  if (kept == nullptr) return only_a_copy("the daemon does not have its pool");
  if (tables().objects.at(kept->front()).backing().imported() != 0) {
    return only_a_copy("its pool is imported");
  }
  const Slots newest = SlotsOf(tables(), *stream, NewestPool(*stream));
  const std::vector<ObjectId>* present = Find(newest, request.slot());
  if (present == nullptr || *present != *kept) return 0;
  TB_RETURN_IF_ERROR(CheckDerivable(*stream));
  return 1;
}

absl::Status Ledger::KeepFrame(ClientId client, const v1::KeepFrameRequest& request,
                               NewObjects buffers) {
  TB_RETURN_IF_ERROR(CheckKeepFrame(client, request).status());
  const v1::StreamRecord stream = **AttachedStream({client, request.attachment()});
  const PoolRecord& pool = *PoolServing(stream, request.generation());
  const std::vector<ObjectId> kept = SlotsOf(tables(), stream, pool).at(request.slot());
  TB_ASSIGN_OR_RETURN(const Layout layout, ParseLayout(tables().views.at(pool.view()).layout()));
  TB_ASSIGN_OR_RETURN(v1::ViewRecord view, NewView(ProcessOf(client).uid(), layout));
  view.mutable_buffers()->Add(kept.begin(), kept.end());
  if (!buffers.empty()) RenewSlots(stream.name(), {request.slot()}, buffers, stream.pool_serial());
  // The caller pays for the frame that it keeps, and the pool costs everyone what it did.
  for (size_t index = 0; index < kept.size(); ++index) {
    if (!buffers.empty()) SetPayer(buffers[index].id(), tables().objects.at(kept[index]).payer());
    SetPayer(kept[index], ProcessOf(client).uid());
  }
  PutHandle({client, request.hold()}, PutView(std::move(view), {}), v1::ACCESS_READ,
            FirstGenerationWithout(tables(), tables().streams.at(stream.name()), kept.front()));
  return absl::OkStatus();
}

void Ledger::SetPayer(ObjectId id, uid_t payer) {
  v1::ObjectRecord object = tables().objects.at(id);
  if (object.payer() == payer) return;
  object.set_payer(payer);
  v1::Change change = ChangeOf(std::move(object));
  change.set_update(true);
  Note(std::move(change));
}

void Ledger::TrimPools(const std::string& name, const PoolUse& use) {
  const v1::StreamRecord& old = tables().streams.at(name);
  v1::StreamRecord trimmed = old;
  trimmed.clear_pools();
  PoolRecord pool = old.pools(0);
  for (int index = 1; index < old.pools_size(); ++index) {
    PoolRecord next = old.pools(index);
    std::set<uint32_t> used;
    for (auto frame = use.frames.lower_bound({FirstGenerationOf(pool), 0});
         frame != use.frames.end() && frame->first <= pool.generation(); ++frame) {
      used.insert(frame->second);
    }
    const bool lendable = pool.generation() >= use.next_loan;
    const auto next_serves = [&] {
      const Slots later = SlotsOf(tables(), old, next);
      return absl::c_all_of(SlotsOf(tables(), old, pool), [&](const Slots::value_type& slot) {
        const std::vector<ObjectId>* same = Find(later, slot.first);
        return (same != nullptr && *same == slot.second) ||
               (!lendable && !used.contains(slot.first));
      });
    };
    if (lendable || !used.empty()) {
      if (OriginOf(pool) == OriginOf(next) && next_serves()) {
        next.set_first_generation(FirstGenerationOf(pool));
      } else {
        *trimmed.add_pools() = pool;
      }
    }
    pool = std::move(next);
  }
  *trimmed.add_pools() = std::move(pool);
  trimmed.set_pools_version(old.pools_version() + 1);
  if (trimmed.pools_size() < old.pools_size()) Put(std::move(trimmed));
}

}  // namespace tensorbroker::daemon
