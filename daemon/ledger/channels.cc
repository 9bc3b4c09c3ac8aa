// The blocks that a channel's requests and replies are in.

#include <algorithm>
#include <vector>

#include "absl/strings/str_format.h"
#include "daemon/ledger/ledger.h"
#include "shm/service/boards.h"
#include "shm/status_macros.h"
#include "shm/text.h"

namespace tensorbroker::daemon {

absl::StatusOr<v1::BlockRecord> Ledger::DraftChunks(const v1::HoldRecord& channel, v1::BlockUse use,
                                                    uint32_t count) const {
  std::vector<std::pair<uint32_t, uint32_t>> taken;  // Ranges of the holders of replies.
  uint32_t alike = 0;  // Blocks that are packed, or not, as this one is.
  for (const v1::BlockRecord& block : BlocksOf(tables(), channel.caller().channel())) {
    if (block.use() != use) continue;
    taken.emplace_back(block.first_slot(), block.count());
    alike += (block.count() > 1) == (count > 1) ? 1 : 0;
  }
  v1::BlockRecord draft;
  draft.set_stream(channel.caller().channel());
  draft.set_use(use);
  draft.set_count(count);
  bool fits = alike < service::kMaxLargeMessages;
  if (use == v1::BLOCK_REPLIES) {
    std::ranges::sort(taken);
    for (const auto& [first, length] : taken) {
      if (first - draft.first_slot() >= count) break;
      draft.set_first_slot(first + length);
    }
    fits &= uint64_t{draft.first_slot()} + count <= service::kReplyChunks;
  }
  if (fits) return draft;
  return absl::ResourceExhaustedError(absl::StrFormat(
      "a caller of service %s has memory for %d large %s, which is the limit; it must drop some",
      Quote(ServiceOf(channel)), service::kMaxLargeMessages,
      use == v1::BLOCK_REPLIES ? "replies" : "requests"));
}

absl::StatusOr<uint64_t> Ledger::AddChunks(v1::BlockRecord draft, const Layout& layout,
                                           NewObjects buffers) {
  TB_ASSIGN_OR_RETURN(v1::ViewRecord view, NewView(buffers.front().payer(), layout));
  draft.set_view(PutView(std::move(view), buffers));
  const uint64_t id = NewId();
  draft.set_id(id);
  Put(std::move(draft));
  return id;
}

void Ledger::DropChunks(const v1::HoldRecord& channel, absl::Span<const uint64_t> blocks,
                        bool only_replies) {
  v1::HoldRecord hold = channel;
  const size_t before = tables().blocks.size();
  for (const uint64_t id : blocks) {
    const v1::BlockRecord* const block =
        Find(tables().blocks, std::pair(hold.caller().channel(), id));
    if (block != nullptr && (!only_replies || block->use() == v1::BLOCK_REPLIES)) Erase(*block);
  }
  if (tables().blocks.size() == before) return;
  hold.mutable_caller()->set_version(NewId());
  Update(std::move(hold));
}

absl::StatusOr<const v1::BlockRecord*> Ledger::CheckKeepMessage(
    ClientId client, const v1::KeepFrameRequest& request) const {
  TB_RETURN_IF_ERROR(ChannelFor({client, request.attachment()}, request.channel()).status());
  const v1::BlockRecord* const block =
      Find(tables().blocks, std::pair(request.channel(), request.block()));
  if (block != nullptr && block->count() == 1) return block;
  return absl::FailedPreconditionError(
      "this message has no memory of its own in the daemon, so it cannot be shared or bound; Clone "
      "it first");
}

void Ledger::KeepMessage(HoldKey hold, const v1::BlockRecord& block) {
  SetPayer(block, ProcessOf(hold.client).uid());
  PutHandle(hold, block.view(), v1::ACCESS_READ, 0);
}

}  // namespace tensorbroker::daemon
