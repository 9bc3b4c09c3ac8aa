// Streams that a publisher brings back to a daemon that has no saved state. Each seat is kept for
// its subscriber by an absent client, until the subscriber reclaims it or its doorbell hangs up.

#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "daemon/ledger/ledger.h"
#include "proto/wire.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {
namespace {

constexpr uint64_t kAbsentHold = 1;

// Whether a pool's buffers fill its slots, and are all imported or all the daemon's.
bool FillsItsSlots(const v1::Geometry& geometry, const v1::Pool& pool, size_t each) {
  const size_t slots = pool.slots().empty() ? geometry.slots() : pool.slots_size();
  const auto imported = [](const v1::Buffer& buffer) { return buffer.backing().imported() != 0; };
  return IsWellFormed(geometry, pool.slots(), pool.buffers_size()) &&
         std::cmp_equal(pool.buffers_size(), each * (geometry.packed() ? 1 : slots)) &&
         (absl::c_all_of(pool.buffers(), imported) || absl::c_none_of(pool.buffers(), imported));
}

// Whether the pools follow each other, and share only whole slots, in one place of one layout.
bool AreWellFormed(const v1::AdoptStreamRequest& request, absl::Span<const Layout> layouts) {
  // For each distinct slot, by the id of its first buffer: its origin, number and kind.
  std::map<uint64_t, std::tuple<size_t, uint32_t, bool>> places;
  uint64_t next_id = 0;
  size_t origins = 0;
  uint32_t last_generation = 0;
  for (int number = 0; number < request.pools_size(); ++number) {
    const v1::Pool& pool = request.pools(number);
    const int each = static_cast<int>(layouts[number].buffers().size());
    origins += number == 0 || layouts[number] != layouts[number - 1];
    if (!FillsItsSlots(request.stream().geometry(), pool, each) ||
        pool.first_generation() <= std::exchange(last_generation, pool.generation()) ||
        pool.first_generation() > pool.generation()) {
      return false;
    }
    for (int listed = 0; listed * each < pool.buffers_size(); ++listed) {
      const auto slot = pool.buffers().begin() + static_cast<ptrdiff_t>(listed) * each;
      const std::tuple place(
          origins, pool.slots().empty() ? static_cast<uint32_t>(listed) : pool.slots(listed),
          slot->backing().imported() != 0);
      if (slot->id() == next_id) places.emplace(std::exchange(next_id, next_id + each), place);
      const auto* const known = Find(places, slot->id());
      if (known == nullptr || *known != place) return false;
      for (int index = 1; index < each; ++index) {
        if (slot[index].id() != slot->id() + index) return false;
      }
    }
  }
  return origins <= kMaxOrigins && request.pools_size() <= kMaxPools;
}

}  // namespace

absl::Status Ledger::CheckAdoption(ClientId client, const v1::AdoptStreamRequest& request,
                                   absl::Span<const Layout> layouts) const {
  const v1::CreateStreamRequest& stream = request.stream();
  if (stream.hold() != request.hold()) return absl::InvalidArgumentError("the holds differ");
  TB_RETURN_IF_ERROR(CheckStreamRequest(client, stream));
  const auto clashes = [&](const auto& other) {
    return other.first == stream.name() || other.second.id() == request.id();
  };
  if (absl::c_any_of(tables().streams, clashes)) {
    return absl::AlreadyExistsError(
        absl::StrFormat("stream %s has been created again meanwhile", Quote(stream.name())));
  }
  if (request.id() == 0 || request.id() >= first_id_) {
    return absl::InvalidArgumentError("the stream's id is not an earlier daemon's");
  }
  if (request.pools().empty() ||
      request.pools().rbegin()->generation() > UINT32_MAX - wire::kGenerationsSkipped ||
      !(AsksForNewPool(request) || AreWellFormed(request, layouts))) {
    return absl::InvalidArgumentError("the pools do not match their layouts and geometry");
  }
  for (const v1::Seat& seat : request.seats()) {
    TB_RETURN_IF_ERROR(stream::CheckMaxHeld(seat.max_held()));
    if (!v1::Delivery_IsValid(seat.delivery())) {
      return absl::InvalidArgumentError("a seat's delivery is unknown");
    }
  }
  const v1::Pool& newest = *request.pools().rbegin();
  const size_t listed = newest.slots_size();
  // An imported pool has only the slots that its driver has filled so far.
  const bool all =
      listed == 0 || AsksForNewPool(request) || newest.buffers(0).backing().imported() != 0;
  if (SlotsToAdopt(request) > (all ? stream.geometry().slots() : listed))
    return absl::InvalidArgumentError("the pool has no room for the seats");
  return absl::OkStatus();
}

absl::Status Ledger::AdoptPools(v1::StreamRecord& stream, const v1::AdoptStreamRequest& request,
                                absl::Span<const Layout> layouts, NewObjects buffers) {
  const uint32_t newest = request.pools().rbegin()->generation() + wire::kGenerationsSkipped;
  if (AsksForNewPool(request))
    return AppendPool(stream, newest, stream.owner(), layouts[0], buffers);

  std::vector<v1::ViewRecord> views;
  uint64_t layout_bytes = 0;
  for (const Layout& layout : layouts) {
    TB_ASSIGN_OR_RETURN(views.emplace_back(), DraftView(stream.owner(), layout));
    layout_bytes += views.back().layout().size();
  }
  TB_RETURN_IF_ERROR(CheckLayoutRoom(stream.owner(), layout_bytes));
  PutObjects(buffers);
  uint32_t origin = 0;
  for (int number = 0; number < request.pools_size(); ++number) {
    const v1::Pool& offered = request.pools(number);
    for (const v1::Buffer& buffer : offered.buffers())
      views[number].add_buffers(buffers[buffer.id()].id());
    PoolRecord& pool = *stream.add_pools();
    pool.set_view(PutView(std::move(views[number]), {}));
    pool.set_first_generation(offered.first_generation());
    pool.set_generation(number + 1 == request.pools_size() ? newest : offered.generation());
    if (number == 0 || layouts[number] != layouts[number - 1]) origin = pool.generation();
    pool.set_origin(origin);
    *pool.mutable_slots() = offered.slots();
  }
  stream.set_pools_version(1);
  return absl::OkStatus();
}

absl::Status Ledger::AdoptStream(ClientId client, const v1::AdoptStreamRequest& request,
                                 absl::Span<const Layout> layouts, NewObjects objects) {
  TB_RETURN_IF_ERROR(CheckAdoption(client, request, layouts));
  v1::StreamRecord stream = DraftStream(client, request.stream());
  TB_RETURN_IF_ERROR(
      AdoptPools(stream, request, layouts, objects.subspan(1 + 2 * request.seats().size())));
  stream.set_id(request.id());
  stream.set_board(objects.front().id());
  PutObjects(objects);
  Put(std::move(stream));
  PutPublisher({client, request.hold()}, request.stream().name());

  objects.remove_prefix(1);
  for (const v1::Seat& seat : request.seats()) {
    v1::ClientRecord absent;
    absent.set_id(NewId());
    absent.set_absent(true);
    absent.set_since(Now());
    absent.mutable_process()->set_name("(absent)");
    absent.mutable_process()->set_uid(ProcessOf(client).uid());
    v1::HoldRecord hold = NewHold({absent.id(), kAbsentHold});
    v1::HoldRecord::Subscriber& subscriber = *hold.mutable_subscriber();
    subscriber.set_stream(request.stream().name());
    subscriber.set_seat(objects[0].id());
    subscriber.set_doorbell(objects[1].id());
    subscriber.set_delivery(seat.delivery());
    subscriber.set_max_held(seat.max_held());
    Put(std::move(absent));
    Put(std::move(hold));
    objects.remove_prefix(2);
  }
  return absl::OkStatus();
}

absl::Status Ledger::ReclaimSeat(ClientId client, const v1::ReclaimSeatRequest& request,
                                 absl::FunctionRef<uint64_t(ObjectId)> key_of) {
  TB_RETURN_IF_ERROR(CheckNewHold({client, request.hold()}));
  TB_RETURN_IF_ERROR(wire::CheckName(request.name()));
  const v1::StreamRecord* stream = Find(tables().streams, request.name());
  if (stream == nullptr) {
    return absl::NotFoundError(absl::StrFormat("there is no stream %s", Quote(request.name())));
  }
  TB_RETURN_IF_ERROR(RequireReader(*stream, client));
  for (const HoldKey key : records_.AttachedTo(request.name()).subscribers) {
    v1::HoldRecord hold = tables().holds.at(key);
    if (stream->id() != request.stream() || !tables().clients.at(key.client).absent() ||
        request.key() == 0 || key_of(hold.subscriber().seat()) != request.key()) {
      continue;
    }
    hold.set_client(client);
    hold.set_id(request.hold());
    for (const ObjectId id : {hold.subscriber().seat(), hold.subscriber().doorbell()}) {
      SetPayer(id, ProcessOf(client).uid());
    }
    Put(std::move(hold));
    Disconnect(key.client);
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(absl::StrFormat(
      "stream %s keeps no seat for this subscriber; subscribe again", Quote(request.name())));
}

}  // namespace tensorbroker::daemon
