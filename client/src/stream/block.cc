#include "client/src/stream/block.h"

#include <algorithm>
#include <utility>

#include "proto/layout_codec.h"
#include "proto/wire.h"
#include "shm/format.h"
#include "shm/os/unix_socket.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {

namespace {

bool Suits(const BufferSpec& has, const BufferSpec& wants, bool packed) {
  const uint64_t least_alignment = packed ? stream::PackedStride(1, 0) : RoundToPages(1);
  return wants.alignment <= std::max(has.alignment, least_alignment) &&
         wants.device == has.device && wants.target_flags == has.target_flags &&
         wants.memory_flags == has.memory_flags;
}

bool IsSparse(const v1::Block& block) { return block.buffers(0).backing().sparse(); }

}  // namespace

Block::Block(const v1::Block& message, Layout of_slot, std::vector<MappedBuffer> mapped)
    : id(message.id()),
      first_slot(message.first_slot()),
      count(message.count()),
      plain(mapped.front().plain()),
      layout(std::move(of_slot)),
      buffers(std::move(mapped)),
      has_dma_bufs(std::ranges::any_of(buffers, &MappedBuffer::is_dma_buf)) {
  for (const BufferSpec& spec : layout.buffers())
    strides.push_back(packed() ? stream::PackedStride(spec.size, spec.alignment) : 0);
  stride = strides.front();
}

absl::StatusOr<std::vector<Block::Shared>> Block::Map(const HoldRef& hold,
                                                      absl::Span<const v1::Block* const> messages,
                                                      const Layout& layout, bool writable,
                                                      KeepFd keep_fd) {
  google::protobuf::RepeatedPtrField<v1::Buffer> buffers;
  for (const v1::Block* block : messages) {
    const auto holds_its_slots = [block](const BufferSpec& spec, const v1::Buffer& buffer) {
      return buffer.size() >= stream::BlockBytes(spec.size, spec.alignment, block->count()) &&
             (block->count() == 1 || buffer.backing().type() == v1::Backing::MEMFD);
    };
    if (!std::ranges::equal(layout.buffers(), block->buffers(), holds_its_slots))
      return absl::DataLossError("tensorbrokerd's block does not match its layout");
    buffers.MergeFrom(block->buffers());
  }
  // To populate a sparse buffer would be to give it pages.
  const RegionOptions options{
      .writable = writable, .populate = !IsSparse(*messages.front()), .dont_fork = true};
  TB_ASSIGN_OR_RETURN(const std::vector<MappedBuffer> mapped,
                      MapBuffers(hold, buffers, layout, options, keep_fd));
  std::vector<Shared> blocks;
  auto next = mapped.begin();
  for (const v1::Block* block : messages) {
    const auto own = std::exchange(next, next + block->buffers_size());
    blocks.push_back(std::make_shared<Block>(*block, layout, std::vector(own, next)));
  }
  return blocks;
}

bool Block::Fits(const Layout& of_slot, bool packed, const Layout& other) {
  return std::ranges::equal(of_slot.buffers(), other.buffers(),
                            [packed](const BufferSpec& has, const BufferSpec& wants) {
                              return wants.size <= has.size && Suits(has, wants, packed);
                            });
}

absl::Status Block::CheckFit(const Layout& other) const {
  if (Fits(other)) return absl::OkStatus();
  if (other.buffers().size() != buffers.size()) {
    return absl::InvalidArgumentError(Sprintf("the layout has %d buffers and a slot has %d",
                                              other.buffers().size(), buffers.size()));
  }
  for (size_t index = 0; index < buffers.size(); ++index) {
    const uint64_t has = layout.buffers()[index].size;
    if (const uint64_t wants = other.buffers()[index].size; wants > has) {
      return absl::InvalidArgumentError(
          Sprintf("buffers[%d].size is %d and a slot's is %d", index, wants, has));
    }
  }
  return absl::InvalidArgumentError(
      "the layout asks for an alignment, device or flags that a slot does not have");
}

bool Block::IsFenced() const {
  return has_dma_bufs && std::ranges::any_of(buffers, [](const MappedBuffer& each) {
           return !each.AwaitFences(MapMode::kWrite, Deadline::At(0)).ok();
         });
}

absl::Status Block::AddFence(int sync_file, MapMode mode, absl::Duration timeout) const {
  const Deadline deadline = Deadline::After(timeout);
  for (const MappedBuffer& each : buffers)
    TB_RETURN_IF_ERROR(each.AddFence(sync_file, mode, deadline));
  return absl::OkStatus();
}

absl::Status BlockTable::Update(const HoldRef& hold, const v1::Table& table) {
  std::erase_if(entries_, [&](const auto& entry) {
    return !std::ranges::binary_search(table.block_ids(), entry.first);
  });
  std::vector<const v1::Block*> batch;
  for (const v1::Block& block : table.blocks()) {
    // After healing, the buffers have other ids. A subscriber needs those to fetch descriptors by.
    const Block* const known =
        entries_.contains(block.id()) ? entries_.at(block.id()).mapped.get() : nullptr;
    if (block.buffers().empty() ||
        (known != nullptr && (writable_ || known->buffers.front().id() == block.buffers(0).id()))) {
      entries_[block.id()].message = block;
      continue;
    }
    if (!batch.empty() &&
        (block.layout() != batch.front()->layout() || IsSparse(block) != IsSparse(*batch.front()) ||
         (batch.size() + 1) * block.buffers_size() > kMaxPacketFds)) {
      TB_RETURN_IF_ERROR(Map(hold, std::exchange(batch, {})));
    }
    batch.push_back(&block);
  }
  if (!batch.empty()) TB_RETURN_IF_ERROR(Map(hold, batch));
  for (const v1::Block& block : table.blocks()) {
    const auto found = entries_.find(block.id());
    if (found != entries_.end() && found->second.mapped != nullptr)
      found->second.mapped->retired = block.retired();
  }
  version_ = table.version();
  return absl::OkStatus();
}

absl::Status BlockTable::Map(const HoldRef& hold, absl::Span<const v1::Block* const> blocks) {
  TB_ASSIGN_OR_RETURN(Layout layout, ParseLayout(blocks.front()->layout()));
  if (layout != last_layout_) last_layout_ = std::move(layout);
  const absl::StatusOr<std::vector<Block::Shared>> mapped =
      Block::Map(hold, blocks, last_layout_, writable_, keep_fd_);
  if (absl::IsNotFound(mapped.status())) {  // One of them has been dropped since.
    for (size_t index = 0; index < blocks.size() && blocks.size() > 1; ++index)
      TB_RETURN_IF_ERROR(Map(hold, blocks.subspan(index, 1)));
    return absl::OkStatus();
  }
  TB_RETURN_IF_ERROR(mapped.status());
  for (size_t index = 0; index < blocks.size(); ++index)
    entries_.insert_or_assign(blocks[index]->id(), Entry{*blocks[index], (*mapped)[index]});
  return absl::OkStatus();
}

absl::StatusOr<std::pair<stream::Board, UniqueFd>> MapBoard(const HoldRef& hold,
                                                            const v1::Table::Board& board,
                                                            bool writable) {
  TB_ASSIGN_OR_RETURN(const stream::Geometry geometry, wire::ToGeometry(board.geometry()));
  TB_ASSIGN_OR_RETURN(auto fds, hold.session->Fetch(hold.id, {board.id()}));
  TB_ASSIGN_OR_RETURN(stream::Board mapped,
                      stream::Board::Map(fds[0].get(), geometry, writable,
                                         /*populate=*/!board.geometry().elastic()));
  return std::pair(std::move(mapped), std::move(fds[0]));
}

}  // namespace tensorbroker::internal
