#include "daemon/ledger/blocks.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_format.h"
#include "daemon/ledger/ledger.h"
#include "proto/layout_codec.h"
#include "proto/wire.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {

namespace {

// Refuses memory that would be in two slots, even if one block is retired. A claim protects only a
// slot, so the publisher could write through one while a subscriber reads through the other.
absl::Status CheckSlotsApart(const Tables& tables, const v1::StreamRecord& stream,
                             const BlockPlan& blocks) {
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
  for (const v1::BlockRecord& old : BlocksOf(tables, stream)) {
    for (const ObjectId id : BuffersOf(tables, old))
      TB_RETURN_IF_ERROR(place(tables.objects.at(id), old.first_slot()));
  }
  for (const PlannedBlock& block : blocks) {
    for (const v1::ObjectRecord& buffer : block.buffers)
      TB_RETURN_IF_ERROR(place(buffer, block.first_slot));
  }
  return absl::OkStatus();
}

bool IsImported(const Tables& tables, const v1::BlockRecord& block) {
  return FirstBufferOf(tables, block).backing().imported() != 0;
}

}  // namespace

absl::Span<const ObjectId> BuffersOf(const Tables& tables, const v1::BlockRecord& block) {
  if (block.view() == 0) return {};
  return tables.views.at(block.view()).buffers();
}

const v1::ObjectRecord& FirstBufferOf(const Tables& tables, const v1::BlockRecord& block) {
  if (block.view() == 0) return v1::ObjectRecord::default_instance();
  return tables.objects.at(BuffersOf(tables, block).front());
}

std::vector<v1::StreamRecord::Board> BoardsOf(const v1::StreamRecord& stream) {
  std::vector boards(stream.old_boards().begin(), stream.old_boards().end());
  v1::StreamRecord::Board& present = boards.emplace_back();
  present.set_epoch(stream.epoch());
  present.set_id(stream.board());
  *present.mutable_geometry() = stream.geometry();
  return boards;
}

v1::StreamRecord Ledger::Revise(v1::StreamRecord stream) {
  stream.set_version(NewId());
  return stream;
}

absl::StatusOr<v1::ViewRecord> Ledger::CheckBlocks(const v1::StreamRecord& stream,
                                                   const std::string& layout,
                                                   const BlockPlan& blocks) const {
  if (blocks.empty()) return v1::ViewRecord();
  TB_ASSIGN_OR_RETURN(const Layout parsed, ParseLayout(layout));
  TB_ASSIGN_OR_RETURN(v1::ViewRecord view, DraftView(stream.payer(), parsed));
  std::map<uid_t, uint64_t> layout_bytes;
  for (const PlannedBlock& block : blocks)
    layout_bytes[block.buffers.front().payer()] += layout.size();
  for (const auto& [payer, bytes] : layout_bytes) TB_RETURN_IF_ERROR(CheckLayoutRoom(payer, bytes));
  const size_t limit = kMaxBlockRecords / (layout_bytes.contains(stream.payer()) ? 1 : 2);
  if (std::ranges::distance(BlocksOf(tables(), stream)) + blocks.size() > limit) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "stream %s has %d blocks of memory, which is the limit; its publisher may be stopped",
        Quote(stream.name()), limit));
  }
  if (blocks.front().buffers.front().backing().imported() != 0)
    TB_RETURN_IF_ERROR(CheckSlotsApart(tables(), stream, blocks));
  return view;
}

void Ledger::PutBlocks(v1::StreamRecord& stream, const v1::ViewRecord& view,
                       const BlockPlan& blocks) {
  for (const PlannedBlock& planned : blocks) {
    v1::ViewRecord own = view;
    own.set_payer(planned.buffers.front().payer());
    v1::BlockRecord block;
    block.set_stream(stream.id());
    block.set_id(NewId());
    block.set_view(PutView(std::move(own), planned.buffers));
    block.set_first_slot(planned.first_slot);
    block.set_count(planned.count);
    block.set_use(planned.use);
    block.set_epoch(stream.epoch());
    block.set_version(stream.version());
    Put(std::move(block));
    stream.set_mappings_version(stream.version());
  }
}

void Ledger::RetireIf(const v1::StreamRecord& stream,
                      absl::FunctionRef<bool(const v1::BlockRecord&)> which) {
  for (const v1::BlockRecord& block : BlocksOf(tables(), stream)) {
    if (block.retired() || !which(block)) continue;
    v1::BlockRecord retired = block;
    retired.set_retired(true);
    retired.set_version(stream.version());
    Put(std::move(retired));
  }
}

void Ledger::DropIf(v1::StreamRecord& stream,
                    absl::FunctionRef<bool(const v1::BlockRecord&)> which) {
  std::vector<v1::BlockRecord> dropped;
  std::ranges::copy_if(BlocksOf(tables(), stream), std::back_inserter(dropped), which);
  for (v1::BlockRecord& block : dropped) {
    Erase(std::move(block));
    stream.set_mappings_version(stream.version());
  }
}

void Ledger::RetireAndDrop(const v1::StreamRecord& stream, const v1::UpdateTableRequest& request) {
  const absl::flat_hash_set<uint64_t> retire(request.retire().begin(), request.retire().end());
  const absl::flat_hash_set<uint64_t> drop(request.drop().begin(), request.drop().end());
  const auto to_retire = [&](const v1::BlockRecord& block) {
    return retire.contains(block.id()) && !block.retired() &&
           (!IsActive(block) || IsImported(tables(), block));
  };
  const auto to_drop = [&](const v1::BlockRecord& block) {
    return drop.contains(block.id()) && block.retired() && block.epoch() == stream.epoch();
  };
  const auto blocks = BlocksOf(tables(), stream);
  if (std::ranges::none_of(blocks, to_retire) && std::ranges::none_of(blocks, to_drop)) return;
  v1::StreamRecord revised = Revise(stream);
  DropIf(revised, to_drop);
  RetireIf(revised, to_retire);
  Put(std::move(revised));
}

absl::Status Ledger::AddBlocks(const v1::StreamRecord& stream, const BlockPlan& blocks) {
  if (blocks.empty()) return absl::OkStatus();
  TB_ASSIGN_OR_RETURN(const v1::ViewRecord view, CheckBlocks(stream, stream.layout(), blocks));
  absl::flat_hash_set<uint32_t> slots;
  for (const PlannedBlock& block : blocks) slots.insert(block.first_slot);
  v1::StreamRecord revised = Revise(stream);
  RetireIf(revised, [&](const v1::BlockRecord& block) {
    return IsActive(block) && slots.contains(block.first_slot());
  });
  PutBlocks(revised, view, blocks);
  Put(std::move(revised));
  return absl::OkStatus();
}

absl::Status Ledger::ReplaceBlocks(const v1::StreamRecord& stream, const BlockPlan& blocks,
                                   uid_t caller) {
  std::map<uint32_t, v1::BlockRecord> before;
  for (const v1::BlockRecord& block : BlocksOf(tables(), stream)) {
    if (IsActive(block)) before[block.first_slot()] = block;
  }
  TB_RETURN_IF_ERROR(AddBlocks(stream, blocks));
  for (const PlannedBlock& added : blocks) {
    const v1::BlockRecord* const old = Find(before, added.first_slot);
    if (old == nullptr) continue;
    const uid_t earlier_payer = FirstBufferOf(tables(), *old).payer();
    for (const v1::ObjectRecord& buffer : added.buffers) SetPayer(buffer.id(), earlier_payer);
    SetPayer(*old, caller);
  }
  return absl::OkStatus();
}

absl::Status Ledger::Resize(const v1::StreamRecord& stream, const Layout& layout, PoolShape shape,
                            const BlockPlan& blocks) {
  TB_ASSIGN_OR_RETURN(const v1::ViewRecord view,
                      CheckBlocks(stream, ToProto(layout).SerializeAsString(), blocks));
  v1::StreamRecord revised = Revise(stream);
  revised.set_layout(view.layout());
  revised.set_sparse(shape.sparse);
  revised.set_imported(shape.imported);
  RetireIf(revised, IsActive);
  PutBlocks(revised, view, blocks);
  Put(std::move(revised));
  return absl::OkStatus();
}

absl::StatusOr<BlockPlan> Ledger::PlanBlock(const v1::StreamRecord& stream,
                                            const v1::UpdateTableRequest::NewBlock& wanted) const {
  const bool regular = wanted.use() == v1::BLOCK_REGULAR;
  if (!v1::BlockUse_IsValid(wanted.use()) || wanted.count() == 0 ||
      (regular && wanted.count() != 1) ||
      uint64_t{wanted.first_slot()} + wanted.count() > stream.geometry().slots()) {
    return absl::InvalidArgumentError("the stream has no such slots for a block");
  }
  PlannedBlock block{.first_slot = wanted.first_slot(),
                     .count = wanted.count(),
                     .payer = stream.payer(),
                     .sparse = stream.geometry().elastic() &&
                               (wanted.count() > 1 || wanted.use() == v1::BLOCK_ANNEX),
                     .use = wanted.use()};
  if (block.use != v1::BLOCK_OVERSIZE || block.count > 1) return BlockPlan{block};

  // The publisher needs only so many for itself. The rest are for frames that subscribers hold.
  std::map<uid_t, int64_t> unpaid = {
      {stream.payer(), stream.geometry().depth() + stream.geometry().loans()}};
  for (const HoldKey key : SeatsOf(stream))
    unpaid[ProcessOf(key.client).uid()] += tables().holds.at(key).subscriber().room();
  int64_t own = stream.geometry().depth() + stream.geometry().loans();
  for (const v1::BlockRecord& other : BlocksOf(tables(), stream)) {
    if (other.retired() || other.use() != v1::BLOCK_OVERSIZE) continue;
    --unpaid[FirstBufferOf(tables(), other).payer()];
    --own;
  }
  const auto& [uid, slots] =
      *std::ranges::max_element(unpaid, {}, [](const auto& each) { return each.second; });
  if (own <= 0 && slots > 0) block.payer = uid;
  return BlockPlan{block};
}

absl::Status Ledger::AddBlock(const v1::StreamRecord& stream, const Layout& layout,
                              const BlockPlan& block) {
  TB_ASSIGN_OR_RETURN(const v1::ViewRecord view,
                      CheckBlocks(stream, ToProto(layout).SerializeAsString(), block));
  const PlannedBlock& added = block.front();
  const bool regular = added.use == v1::BLOCK_REGULAR;
  v1::StreamRecord revised = Revise(stream);
  RetireIf(revised, [&](const v1::BlockRecord& old) {
    const bool inside = old.first_slot() >= added.first_slot &&
                        old.first_slot() + old.count() <= added.first_slot + added.count;
    return old.use() == added.use && (inside || (regular && !IsImported(tables(), old)));
  });
  if (regular) {
    revised.set_layout(view.layout());
    revised.set_sparse(false);
    revised.set_imported(true);
  }
  PutBlocks(revised, view, block);
  Put(std::move(revised));
  return absl::OkStatus();
}

void Ledger::NoteCommitted(const v1::StreamRecord& stream, absl::Span<const uint64_t> blocks,
                           NewObjects buffers) {
  for (const v1::ObjectRecord& buffer : buffers) {
    const v1::ObjectRecord* const present = Find(tables().objects, buffer.id());
    if (present == nullptr) continue;
    v1::ObjectRecord object = *present;
    *object.mutable_backing() = buffer.backing();
    Update(std::move(object));
  }
  v1::StreamRecord revised = Revise(stream);
  for (const uint64_t id : blocks) {
    if (FindBlock(revised, id) == nullptr) continue;
    v1::BlockRecord block = *FindBlock(revised, id);
    block.set_version(revised.version());
    Put(std::move(block));
  }
  Put(std::move(revised));
}

absl::StatusOr<const v1::BlockRecord*> Ledger::CheckKeepFrame(
    ClientId client, const v1::KeepFrameRequest& request) const {
  TB_RETURN_IF_ERROR(CheckNewHold({client, request.hold()}));
  const HoldKey attachment{client, request.attachment()};
  TB_ASSIGN_OR_RETURN(const v1::StreamRecord* stream, AttachedStream(attachment));
  const auto only_a_copy = [stream](const char* why) {
    return absl::FailedPreconditionError(
        absl::StrFormat("a frame of stream %s cannot be shared or bound, since %s; Clone it first",
                        Quote(stream->name()), why));
  };
  const v1::BlockRecord* const block = FindBlock(*stream, request.block());
  if (block == nullptr || block->view() == 0 || block->use() == v1::BLOCK_ANNEX ||
      block->epoch() < OldestEpochOf(*stream, tables().holds.at(attachment))) {
    return only_a_copy("the daemon does not have its memory");
  }
  if (block->count() != 1) return only_a_copy("it shares its buffer with other frames");
  if (IsImported(tables(), *block)) return only_a_copy("its pool is imported");
  return block;
}

absl::Status Ledger::KeepFrame(ClientId client, const v1::KeepFrameRequest& request,
                               const BlockPlan& replacement) {
  TB_ASSIGN_OR_RETURN(const v1::BlockRecord* const found, CheckKeepFrame(client, request));
  const v1::StreamRecord& stream = **AttachedStream({client, request.attachment()});
  TB_RETURN_IF_ERROR(ReplaceBlocks(stream, replacement, ProcessOf(client).uid()));
  SetPayer(*found, ProcessOf(client).uid());

  v1::StreamRecord revised = Revise(stream);
  v1::BlockRecord block = *found;
  block.set_retired(true);
  block.set_kept(true);
  block.set_version(revised.version());
  PutHandle({client, request.hold()}, block.view(), v1::ACCESS_READ, block.version());
  Put(std::move(block));
  Put(std::move(revised));
  return absl::OkStatus();
}

void Ledger::SetPayer(const v1::BlockRecord& block, uid_t payer) {
  for (const ObjectId id : BuffersOf(tables(), block)) SetPayer(id, payer);
}

void Ledger::SetPayer(ObjectId id, uid_t payer) {
  v1::ObjectRecord object = tables().objects.at(id);
  if (object.payer() == payer) return;
  object.set_payer(payer);
  Update(std::move(object));
}

}  // namespace tensorbroker::daemon
