// Who holds which frame, read from a stream's board and seats.

#include <utility>

#include "daemon/services/forwarding.h"
#include "daemon/services/reports.h"
#include "daemon/services/stream_keeper.h"
#include "proto/layout_codec.h"
#include "shm/status_macros.h"

namespace tensorbroker::daemon {
namespace {

void DescribePool(const Tables& tables, const ObjectManager& object_manager,
                  const v1::StreamRecord& stream, v1::StreamInfo& info) {
  info.set_description(
      ParseLayout(ShownLayout(object_manager, stream)).value_or(Layout()).ToString());
  for (const v1::BlockRecord& block : BlocksOf(tables, stream)) {
    if (IsActive(block)) {
      info.set_slots(info.slots() + block.count());
      info.set_memory(FirstBufferOf(tables, block).memory());
    }
    for (const ObjectId id : BuffersOf(tables, block)) {
      const v1::ObjectRecord& buffer = tables.objects.at(id);
      info.set_bytes(info.bytes() + buffer.size());
      info.set_resident_bytes(info.resident_bytes() + buffer.size() -
                              object_manager.AbsentBytes(buffer));
      info.set_huge_page_bytes(info.huge_page_bytes() + HugePageBytes(buffer));
      if (block.retired()) info.set_retired_bytes(info.retired_bytes() + buffer.size());
    }
  }
}

void DescribeFrames(const Ledger& ledger, const v1::StreamRecord& stream,
                    const MappedStream& mapped, v1::StreamInfo& info) {
  const stream::Board& board = mapped.board();
  const uint32_t slots = board.geometry().slots();
  const auto block_in = [&](uint32_t slot) {
    return ledger.FindBlock(stream, board.header(slot).block.load());
  };
  std::map<uint32_t, v1::FrameInfo> frames;
  for (size_t index = 0; index < mapped.holds.size(); ++index) {
    const stream::SubscriberEntry& entry = mapped.subscribers[index];
    entry.link->seat.ForEachClaim(entry.room, slots, [&](uint32_t slot) {
      *frames[slot].add_holders() = ledger.ProcessOf(mapped.holds[index]->client());
    });
  }
  board.ForEachInWindow([&](uint32_t slot, uint64_t /*sequence*/) {
    const v1::BlockRecord* const block = block_in(slot);
    if (frames.contains(slot) || (block != nullptr && block->count() == 1))
      frames[slot].set_in_window(true);
  });
  for (auto& [slot, frame] : frames) {
    const stream::FrameHeader& header = board.header(slot);
    frame.set_sequence(header.sequence.load());
    if (const int64_t stamp = header.timestamp_ns.load(); stamp > 0)
      frame.set_age_seconds(SecondsSince(stamp));
    if (const v1::BlockRecord* const block = block_in(slot)) {
      for (const ObjectId id : BuffersOf(ledger.tables(), *block)) frame.add_buffers(id);
      frame.set_retired(block->retired());
    }
  }
  for (uint32_t slot = 0; slot < slots && info.has_publisher(); ++slot) {
    if (board.loan_mark(slot).load() != 0) frames[slot].set_on_loan(true);
  }
  for (auto& [slot, frame] : frames) {
    frame.set_slot(slot);
    *info.add_frames() = std::move(frame);
  }
}

v1::SubscriberInfo DescribeSubscriber(const Ledger& ledger, const MappedStream& mapped,
                                      size_t index) {
  const v1::HoldRecord& hold = *mapped.holds[index];
  const v1::HoldRecord::Subscriber& record = hold.subscriber();
  const stream::Seat& seat = mapped.subscribers[index].link->seat;
  v1::SubscriberInfo info;
  uint64_t pending = 0;
  stream::Window window;
  for (const auto& [epoch, board] : mapped.boards) {
    info.set_backlog(record.backlog() != 0 ? record.backlog() : board.geometry().depth());
    window = board.window();
    if (epoch >= record.epoch()) pending += seat.Pending(window.Last(info.backlog()));
  }
  const stream::Tally tally = seat.Count(window.head, pending);
  info.set_id(record.seat());
  *info.mutable_process() = ledger.ProcessOf(hold.client());
  info.set_delivery(record.delivery());
  info.set_max_held(record.room());
  info.set_admitted(seat.words().admitted.load() != 0);
  info.set_delivered(tally.delivered);
  info.set_dropped(tally.dropped);
  info.set_pending(tally.pending);
  const stream::Board& board = mapped.board();
  seat.ForEachClaim(record.room(), board.geometry().slots(),
                    [&](uint32_t slot) { info.add_held(board.header(slot).sequence.load()); });
  std::ranges::sort(*info.mutable_held());
  info.set_age_seconds(SecondsSince(hold.since()));
  info.set_release(ledger.tables().clients.at(hold.client()).release());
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
  info.set_owner(stream.owner());
  *info.mutable_permissions() = stream.permissions();
  *info.mutable_geometry() = stream.geometry();
  info.set_age_seconds(SecondsSince(stream.since()));
  if (const auto publisher = ledger.records().AttachedTo(stream.name()).publisher) {
    *info.mutable_publisher() = ledger.ProcessOf(publisher->client);
  } else {
    info.set_state(v1::StreamInfo::NO_PUBLISHER);
  }
  if (mapped.board().presence().ended()) info.set_state(v1::StreamInfo::ENDED);
  info.set_published(mapped.board().window().head);
  info.set_frames_per_second(
      Rate(ledger, stream.board(), stream.inherited_head(), info.published()));
  DescribePool(ledger.tables(), object_manager_, stream, info);
  DescribeFrames(ledger, stream, mapped, info);
  for (size_t index = 0; index < mapped.holds.size(); ++index) {
    if (mapped.subscribers[index].passive) continue;  // It is among the frames' holders.
    v1::SubscriberInfo& added = *info.add_subscribers() = DescribeSubscriber(ledger, mapped, index);
    added.set_frames_per_second(Rate(ledger, added.id(), 0, added.delivered()));
  }
  return info;
}

double StreamReporter::Rate(const Ledger& ledger, ObjectId counter, uint64_t first_count,
                            uint64_t count) {
  const v1::ObjectRecord& object = ledger.tables().objects.at(counter);
  const Sample first{.time = object.since(),
                     .count = std::max(first_count, object.count_at_adoption())};
  Sample& sample = samples_.try_emplace(counter, first).first->second;
  const double seconds = SecondsSince(sample.time);
  const double rate =
      count < sample.count ? 0 : static_cast<double>(count - sample.count) / seconds;
  if (seconds >= kLeastSampleSeconds) sample = {NowNanos(), count, rate};
  return sample.time == first.time ? rate : sample.rate;
}

void StreamReporter::Prune(const Ledger& ledger) {
  std::erase_if(samples_, [&ledger](const auto& sample) {
    return !ledger.tables().objects.contains(sample.first);
  });
}

}  // namespace tensorbroker::daemon
