// Who holds which frame, read from a stream's board and seats.

#include <utility>

#include "daemon/services/reports.h"
#include "daemon/services/stream_keeper.h"
#include "shm/status_macros.h"

namespace tensorbroker::daemon {
namespace {

// Over a shorter time, a rate would mostly be noise.
constexpr double kLeastSampleSeconds = 0.5;

void DescribePools(const Tables& tables, const v1::StreamRecord& stream, v1::StreamInfo& info) {
  std::set<ObjectId> counted;
  for (auto pool = stream.pools().rbegin(); pool != stream.pools().rend(); ++pool) {
    v1::PoolInfo& added = *info.add_pools();
    added.set_generation(pool->generation());
    added.set_slots(pool->slots().empty() ? stream.geometry().slots() : pool->slots_size());
    for (const ObjectId id : tables.views.at(pool->view()).buffers()) {
      if (!counted.insert(id).second) continue;
      const v1::ObjectRecord& buffer = tables.objects.at(id);
      added.set_bytes(added.bytes() + buffer.size());
      info.set_huge_page_bytes(info.huge_page_bytes() + HugePageBytes(buffer));
    }
    info.set_bytes(info.bytes() + added.bytes());
  }
  std::ranges::reverse(*info.mutable_pools());
  const v1::ViewRecord& newest = tables.views.at(NewestPool(stream).view());
  info.set_generation(NewestPool(stream).generation());
  info.set_description(newest.description());
  info.set_memory(tables.objects.at(newest.buffers(0)).memory());
}

// The description of the pool that has the frames of `generation`, or null.
v1::PoolInfo* PoolInfoOf(const v1::StreamRecord& stream, uint32_t generation,
                         v1::StreamInfo& info) {
  const PoolRecord* pool = PoolServing(stream, generation);
  if (pool == nullptr) return nullptr;
  return &*std::ranges::find(*info.mutable_pools(), pool->generation(), &v1::PoolInfo::generation);
}

void DescribePins(const Ledger& ledger, const v1::StreamRecord& stream, const MappedStream& mapped,
                  v1::StreamInfo& info) {
  const stream::Board& board = mapped.board;
  const auto pool_of = [&](uint32_t slot) {
    return PoolInfoOf(stream, board.header(slot).generation.load(), info);
  };
  const auto name_holder = [](std::set<v1::PoolInfo*> pools, const v1::Process& process) {
    pools.erase(nullptr);
    for (v1::PoolInfo* pool : pools) *pool->add_holders() = process;
  };
  board.ForEachInWindow(info.published(), [&](uint32_t slot) {
    if (v1::PoolInfo* pool = pool_of(slot)) pool->set_in_window(true);
  });
  if (info.has_publisher()) {
    std::set pools = {PoolInfoOf(stream, board.generation().load(), info)};
    for (uint32_t slot = 0; slot < board.geometry().slots(); ++slot) {
      pools.insert(PoolInfoOf(stream, board.loan_mark(slot).load(), info));
    }
    name_holder(std::move(pools), info.publisher());
  }
  for (const auto& [hold, seat] : mapped.subscribers) {
    std::set<v1::PoolInfo*> pools;
    seat.ForEachClaim(board.geometry().slots(),
                      [&](uint32_t slot) { pools.insert(pool_of(slot)); });
    name_holder(std::move(pools), ledger.ProcessOf(hold->client()));
  }
}

void DescribeFrames(const Ledger& ledger, const v1::StreamRecord& stream,
                    const MappedStream& mapped, v1::StreamInfo& info) {
  const stream::Board& board = mapped.board;
  const uint32_t slots = board.geometry().slots();
  std::map<uint32_t, v1::FrameInfo> frames;
  board.ForEachInWindow(info.published(), [&](uint32_t slot) { frames[slot].set_in_window(true); });
  for (const MappedStream::Subscriber& subscriber : mapped.subscribers) {
    subscriber.seat.ForEachClaim(slots, [&](uint32_t slot) {
      *frames[slot].add_holders() = ledger.ProcessOf(subscriber.hold->client());
    });
  }
  const bool packed = board.geometry().packed();
  std::map<const PoolRecord*, Slots> buffers;
  for (const PoolRecord& pool : stream.pools())
    buffers[&pool] = SlotsOf(ledger.tables(), stream, pool);
  for (uint32_t slot = 0; slot < slots; ++slot) {
    const uint32_t loaned = info.has_publisher() ? board.loan_mark(slot).load() : 0;
    const bool published = frames.contains(slot);
    if (loaned == 0 && (!published || (packed && frames[slot].holders().empty()))) continue;
    v1::FrameInfo& frame = *info.add_frames() = std::move(frames[slot]);
    const stream::FrameHeader& header = board.header(slot);
    frame.set_slot(slot);
    frame.set_on_loan(loaned != 0);
    frame.set_sequence(published ? header.sequence.load() : 0);
    const int64_t stamp = published ? header.timestamp_ns.load() : 0;
    if (stamp > 0) frame.set_age_seconds(SecondsSince(stamp));
    const PoolRecord* pool = PoolServing(stream, published ? header.generation.load() : loaned);
    for (const ObjectId id : buffers[pool][packed ? 0 : slot]) frame.add_buffers(id);
  }
}

v1::SubscriberInfo DescribeSubscriber(const Ledger& ledger, const stream::Board& board,
                                      const MappedStream::Subscriber& subscriber, uint64_t head) {
  const auto& [hold, seat] = subscriber;
  const stream::Tally tally = seat.Count(head, board.geometry());
  v1::SubscriberInfo info;
  info.set_id(hold->subscriber().seat());
  *info.mutable_process() = ledger.ProcessOf(hold->client());
  info.set_delivery(hold->subscriber().delivery());
  info.set_max_held(seat.max_held());
  info.set_admitted(seat.words().admitted.load() != 0);
  info.set_delivered(tally.delivered);
  info.set_dropped(tally.dropped);
  info.set_pending(tally.pending);
  seat.ForEachClaim(board.geometry().slots(),
                    [&](uint32_t slot) { info.add_held(board.header(slot).sequence.load()); });
  info.set_age_seconds(SecondsSince(hold->since()));
  info.set_release(ledger.tables().clients.at(hold->client()).release());
  return info;
}

}  // namespace

absl::StatusOr<v1::StreamInfo> StreamReporter::Report(const Ledger& ledger,
                                                      const v1::StreamRecord& stream) {
  TB_ASSIGN_OR_RETURN(const MappedStream mapped,
                      MappedStream::Map(ledger, object_manager_, stream));
  v1::StreamInfo info;
  info.set_name(stream.name());
  info.set_id(stream.id());
  info.set_service(stream.service());
  info.set_owner(stream.owner());
  *info.mutable_permissions() = stream.permissions();
  *info.mutable_geometry() = stream.geometry();
  info.set_age_seconds(SecondsSince(stream.since()));
  if (const auto publisher = ledger.records().AttachedTo(stream.name()).publisher) {
    *info.mutable_publisher() = ledger.ProcessOf(publisher->client);
  } else {
    info.set_state(v1::StreamInfo::NO_PUBLISHER);
  }
  if (mapped.board.presence().ended()) info.set_state(v1::StreamInfo::ENDED);
  info.set_published(mapped.board.head().load());
  info.set_frames_per_second(Rate(ledger, stream.board(), info.published()));
  DescribePools(ledger.tables(), stream, info);
  DescribePins(ledger, stream, mapped, info);
  DescribeFrames(ledger, stream, mapped, info);
  for (const MappedStream::Subscriber& subscriber : mapped.subscribers) {
    v1::SubscriberInfo& added = *info.add_subscribers() =
        DescribeSubscriber(ledger, mapped.board, subscriber, info.published());
    added.set_frames_per_second(
        Rate(ledger, subscriber.hold->subscriber().seat(), added.delivered()));
  }
  return info;
}

double StreamReporter::Rate(const Ledger& ledger, ObjectId counter, uint64_t count) {
  const int64_t made = ledger.tables().objects.at(counter).since();
  Sample& sample = samples_.try_emplace(counter, Sample{.time = made}).first->second;
  const double seconds = SecondsSince(sample.time);
  const double rate =
      count < sample.count ? 0 : static_cast<double>(count - sample.count) / seconds;
  if (seconds >= kLeastSampleSeconds) sample = {NowNanos(), count, rate};
  return sample.time == made ? rate : sample.rate;
}

void StreamReporter::Prune(const Ledger& ledger) {
  std::erase_if(samples_, [&ledger](const auto& sample) {
    return !ledger.tables().objects.contains(sample.first);
  });
}

}  // namespace tensorbroker::daemon
