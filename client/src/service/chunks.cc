#include "client/src/service/chunks.h"

#include <algorithm>
#include <bit>

#include "proto/layout_codec.h"
#include "shm/singleton.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {

namespace {

constexpr uint64_t kSmallestChunk = 256;
constexpr uint64_t kFirstBlockBytes = 16 << 10;

// A power of two if it is small, and else a step of an eighth at most.
uint64_t ChunkBytes(uint64_t size) {
  if (size <= stream::kSmallFrameBytes) return std::bit_ceil(std::max(size, kSmallestChunk));
  const uint64_t step = std::bit_floor(size) / 8;
  return (size + step - 1) / step * step;
}

struct AnnexMemory {
  MemoryKinds kinds = {"shm"};
};

}  // namespace

absl::StatusOr<ChunkNeeds> ChunkNeeds::OfAnnex(size_t bytes) {
  TB_ASSIGN_OR_RETURN(Layout layout, Layout::Create({.buffers = {{.size = bytes}}}));
  return ChunkNeeds{std::move(layout), &Singleton<const AnnexMemory>().kinds};
}

bool ChunkNeeds::MetBy(const Layout& of_chunk, uint32_t count, const MemoryKinds& kinds) const {
  const auto is_snug = [](const BufferSpec& has, const BufferSpec& wants) {
    return has.size <= std::max(2 * wants.size, kSmallestChunk);
  };
  return Block::Fits(of_chunk, count > 1, layout) &&
         std::ranges::equal(of_chunk.buffers(), layout.buffers(), is_snug) && kinds == *memory;
}

NewBlock ChunkNeeds::BlockToAdd(uint32_t existing, uint32_t most) const {
  NewBlock block;
  *block.mutable_layout()->mutable_buffers() = ToProto(layout).buffers();
  uint64_t bytes = 0;
  for (auto& buffer : *block.mutable_layout()->mutable_buffers()) {
    buffer.set_size(ChunkBytes(buffer.size()));
    bytes += buffer.size();
  }
  block.set_count(
      std::clamp<uint64_t>(std::max<uint64_t>(kFirstBlockBytes / bytes, existing), 2, most));
  block.mutable_memory()->Add(memory->begin(), memory->end());
  return block;
}

absl::StatusOr<ChannelBlock> ChannelBlock::From(const v1::Block& message) {
  TB_ASSIGN_OR_RETURN(Layout layout, ParseLayout(message.layout()));
  return ChannelBlock{
      message, std::move(layout), {message.memory().begin(), message.memory().end()}};
}

absl::StatusOr<Block::Shared> ChannelBlock::Map(const HoldRef& hold, bool writable) const {
  TB_ASSIGN_OR_RETURN(auto blocks, Block::Map(hold, {&message}, layout, writable, KeepFd::kNo));
  return std::move(blocks.front());
}

bool IdleAllowance::Keeps(const ChannelBlock& block) {
  if (block.bytes() > left_) return false;
  left_ -= block.bytes();
  return true;
}

}  // namespace tensorbroker::internal
