#include "client/src/service/peer.h"

#include <algorithm>
#include <utility>

#include "client/src/service/membership.h"
#include "shm/out_of_memory.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::internal {

namespace {

constexpr uint32_t kMostChunksAdded = 64;
// Other workers can take the chunks that this one adds.
constexpr int kMostAdditions = service::kMaxWorkers;
constexpr absl::Duration kRightStands = absl::Seconds(30);

}  // namespace

class Peer::ReplyLoan final : public MessageLoan {
 public:
  ReplyLoan(std::shared_ptr<Peer> peer, Block::Shared block, uint32_t chunk, const Layout& layout)
      : MessageLoan(peer.get(), std::move(block), chunk, layout), peer_(std::move(peer)) {}
  ~ReplyLoan() override {
    if (holds_) holder_word().ReleaseAsWorker(block().id);
  }

  HoldRef attachment() const override { return peer_->membership().attachment(); }

  void HandOver() {
    holds_ = !unique();
    holder_word().Send(peer_->membership().worker(), holds_);
  }

 private:
  service::ReplyHolder& holder_word() const { return peer_->board().reply_holders[slot()]; }

  const std::shared_ptr<Peer> peer_;
  bool holds_ = true;
};

absl::Status Peer::Update(v1::UpdateServiceRequest request) {
  const HoldRef& hold = membership_->attachment();
  request.set_hold(hold.id);
  request.set_channel(id_);
  std::unique_lock lock(mutex_);
  request.set_since(described_before_);
  lock.unlock();
  TB_ASSIGN_OR_RETURN(const v1::ServiceTable table,
                      hold.session->Call(request, hold.session->UsualTimes()));
  if (table.channels_size() != 1) return absl::DataLossError("tensorbrokerd gave no channel");
  TB_RETURN_IF_ERROR(Apply(table.channels(0), table.version()));
  lock.lock();
  described_before_ = std::max(described_before_, table.version());
  return absl::OkStatus();
}

absl::Status Peer::Apply(const v1::ServiceTable::Channel& channel, uint64_t version) {
  const std::lock_guard lock(mutex_);
  for (const v1::Block& message : channel.blocks()) {
    TB_ASSIGN_OR_RETURN(ChannelBlock block, ChannelBlock::From(message));
    blocks_.emplace(message.id(), std::move(block));
  }
  if (version >= listed_version_) {
    listed_.assign(channel.block_ids().begin(), channel.block_ids().end());
    listed_version_ = version;
  }
  std::erase_if(blocks_, [this](const auto& each) {
    return !std::ranges::binary_search(listed_, each.first);
  });
  return absl::OkStatus();
}

void Peer::Shed() {
  const std::lock_guard lock(mutex_);
  for (auto& [id, block] : blocks_) {
    if (block.mapped.use_count() == 1) block.mapped.reset();
  }
}

absl::StatusOr<Block::Shared> Peer::Map(uint64_t block, v1::BlockUse use) {
  std::unique_lock lock(mutex_);
  auto found = blocks_.find(block);
  if (found == blocks_.end() || found->second.message.use() != use) return nullptr;
  if (found->second.mapped != nullptr) return found->second.mapped;
  const ChannelBlock unmapped = found->second;
  lock.unlock();
  const auto map = [&] {
    return unmapped.Map(membership_->attachment(), use == v1::BLOCK_REPLIES);
  };
  absl::StatusOr<Block::Shared> mapped = map();
  if (absl::IsResourceExhausted(mapped.status())) {  // Other callers' blocks may be the cause.
    membership_->Shed();
    mapped = map();
  }
  lock.lock();
  found = blocks_.find(block);
  if (found != blocks_.end() && mapped.ok()) found->second.mapped = *mapped;
  return mapped;
}

absl::StatusOr<Block::Shared> Peer::RequestBlock(uint64_t block, uint32_t chunk) {
  TB_ASSIGN_OR_RETURN(Block::Shared mapped, Map(block, v1::BLOCK_REGULAR));
  if (mapped == nullptr) {
    TB_RETURN_IF_ERROR(Update({}));
    TB_ASSIGN_OR_RETURN(mapped, Map(block, v1::BLOCK_REGULAR));
  }
  if (mapped == nullptr || !mapped->Has(chunk)) return BadMessage("it names no chunk for requests");
  last_call.NoteRequest(*mapped, chunk);
  return mapped;
}

absl::StatusOr<StorageRef> Peer::LendForReply(const ChunkNeeds& needs) {
  for (int tries = 0; tries < kMostAdditions; ++tries) {
    uint32_t existing = 0;
    TB_ASSIGN_OR_RETURN(StorageRef loan, TakeReplyChunk(needs, existing));
    if (loan) return loan;
    v1::UpdateServiceRequest request;
    // At first it only looks for blocks that other workers have added.
    if (tries > 0) *request.mutable_add() = needs.BlockToAdd(existing, kMostChunksAdded);
    absl::Status updated = Update(request);
    if (absl::IsResourceExhausted(updated)) {
      request.MergeFrom(RetireFreeBlocks());
      if (!request.drop().empty()) updated = Update(request);
    }
    TB_RETURN_IF_ERROR(updated);
  }
  return absl::ResourceExhaustedError("the caller's chunks for replies are all in use");
}

absl::StatusOr<StorageRef> Peer::TakeReplyChunk(const ChunkNeeds& needs, uint32_t& existing) {
  const auto take = [&]() -> std::optional<std::pair<uint64_t, uint32_t>> {
    const std::lock_guard lock(mutex_);
    for (const auto& [id, block] : blocks_) {
      if (block.message.use() != v1::BLOCK_REPLIES || !block.Meets(needs)) continue;
      if (block.mapped == nullptr && membership_->orphaned()) continue;
      existing += block.message.count();
      for (uint32_t index = 0; index < block.message.count(); ++index) {
        const uint32_t chunk = block.message.first_slot() + index;
        if (board().reply_holders[chunk].TryTake(id, membership_->worker()))
          return std::pair(id, chunk);
      }
    }
    return std::nullopt;
  };
  const auto taken = take();
  if (!taken) return StorageRef();
  StorageRef loan;
  const ScopeExit give_back([&] {
    if (!loan) board().reply_holders[taken->second].ReleaseAsWorker(taken->first);
  });
  TB_ASSIGN_OR_RETURN(Block::Shared block, Map(taken->first, v1::BLOCK_REPLIES));
  if (block == nullptr) return StorageRef();
  last_call.NoteReply(*block, taken->second);
  loan =
      StorageRef(new ReplyLoan(shared_from_this(), std::move(block), taken->second, needs.layout));
  return StorageRef(loan);
}

v1::UpdateServiceRequest Peer::RetireFreeBlocks() {
  v1::UpdateServiceRequest request;
  const std::lock_guard lock(mutex_);
  for (const auto& [id, block] : blocks_) {
    if (block.message.use() == v1::BLOCK_REPLIES && block.message.count() == 1 &&
        board().reply_holders[block.message.first_slot()].Retire(id))
      request.add_drop(id);
  }
  return request;
}

void Peer::HandOver(const StorageRef& loan) {
  if (loan) loan.get<ReplyLoan>()->HandOver();
}

bool Peer::CanReplyWithNoDaemon() {
  const std::lock_guard lock(mutex_);
  return !starved && std::ranges::any_of(blocks_, [](const auto& each) {
    return each.second.message.use() == v1::BLOCK_REPLIES && each.second.mapped != nullptr;
  });
}

absl::Status Peer::CheckItReads(uint64_t stream) {
  std::unique_lock lock(mutex_);
  const auto known = reads_.find(stream);
  if (known != reads_.end() && (!known->second.passed() || membership_->orphaned()))
    return absl::OkStatus();
  lock.unlock();
  v1::UpdateServiceRequest request;
  request.set_forwards(stream);
  TB_RETURN_IF_ERROR(Update(request));
  lock.lock();
  std::erase_if(reads_, [](const auto& each) { return each.second.passed(); });
  reads_.insert_or_assign(stream, Deadline::After(kRightStands));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const Frame>> Peer::ClaimUpstream(const CarriedBuffer& buffer) {
  const absl::Status reads = CheckItReads(buffer.frame.stream);
  if (absl::IsNotFound(reads) && membership_->others_may_heal()) return nullptr;
  TB_RETURN_IF_ERROR(Annotate(reads, "the request is a forwarded frame"));
  return membership_->ClaimUpstream(buffer);
}

}  // namespace tensorbroker::internal
