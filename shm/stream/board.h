// A stream's board: the memory in which the publisher tells subscribers what is where.
//
//   Notices                      changes rarely
//   head, ring[depth + 1]        together, so that with the default depth a frame costs one line
//   loan marks[slots]            read by the daemon alone
//   headers[slots]               a FrameHeader, then 8 KiB for a layout unless the pool is packed
//   LayoutNotice                 the layout of the next loan
//   metadata[slots]              Geometry::metadata_bytes each
//
// The parts that frames change start on lines of their own. Subscribers map it read-only, and trust
// none of it.

#ifndef TENSORBROKER_SHM_STREAM_BOARD_H_
#define TENSORBROKER_SHM_STREAM_BOARD_H_

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shm/os/region.h"
#include "shm/stream/geometry.h"

namespace tensorbroker::stream {

static_assert(std::atomic<uint64_t>::is_always_lock_free, "a private lock guards nothing shared");

inline constexpr size_t kUserBytes = 256;
inline constexpr size_t kLayoutBytes = 8192;

// The publisher writes it while the slot is on loan.
struct FrameHeader {
  std::atomic<uint64_t> sequence;
  std::atomic<int64_t> timestamp_ns;
  std::atomic<uint64_t> source_stream;
  std::atomic<uint64_t> source_sequence;
  std::atomic<uint32_t> generation;   // Of the pool that has this frame's bytes.
  std::atomic<uint32_t> layout_size;  // 0: the frame has that pool's layout.
  std::atomic<uint32_t> user_size;
  // Only a frame that has metadata writes these two, so they are valid only if `metadata_sequence`
  // equals `sequence`.
  std::atomic<uint32_t> metadata_size;
  std::atomic<uint64_t> metadata_sequence;
  alignas(64) std::array<char, kUserBytes> user;
};
static_assert(offsetof(FrameHeader, user) == 64 && sizeof(FrameHeader) == 320);

// Whether frames can be expected. Two values are equal only if nothing happened between them.
class Presence {
 public:
  enum State : uint32_t { kGone, kLive, kEnded };

  Presence() = default;
  explicit constexpr Presence(uint32_t word) : word_(word) {}

  uint32_t word() const { return word_; }
  bool live() const { return (word_ & kStateMask) == kLive; }
  bool ended() const { return (word_ & kStateMask) == kEnded; }
  Presence Then(State state) const { return Presence((word_ | kStateMask) + 1 + state); }

  friend bool operator==(Presence, Presence) = default;

 private:
  static constexpr uint32_t kStateMask = 3;

  uint32_t word_ = 0;
};

class Board {
 public:
  static size_t SizeFor(Geometry geometry);
  static absl::StatusOr<Board> Map(int fd, Geometry geometry, bool writable);

  const Geometry& geometry() const { return geometry_; }

  // The publisher writes these. A slot number must be below geometry().slots().
  std::atomic<uint64_t>& head() const { return ring_[-1]; }
  FrameHeader& header(uint32_t slot) const {
    return *reinterpret_cast<FrameHeader*>(headers_ + slot * header_stride_);
  }
  // Where a frame's encoded tensorbroker.v1.Layout is, whose `size` is at most layout_room(). In a
  // short header it takes the last of the user bytes.
  char* layout_bytes(uint32_t slot, size_t size) const {
    return reinterpret_cast<char*>(&header(slot) + 1) - (geometry_.packed() ? size : 0);
  }
  size_t layout_room() const { return geometry_.packed() ? kUserBytes : kLayoutBytes; }
  // The layout that a slot's header has now. It is untrusted, and may be malformed.
  std::string_view EncodedLayout(uint32_t slot) const {
    const size_t said = header(slot).layout_size.load(std::memory_order_relaxed);
    if (said == 0) return {};
    const size_t size = std::min(said, layout_room());
    return {layout_bytes(slot, size), size};
  }
  // The room for a slot's encoded tensorbroker.v1.FrameMetadata.
  absl::Span<char> metadata(uint32_t slot) const {
    const size_t room = geometry_.metadata_bytes();
    return {reinterpret_cast<char*>(layout_notice_ + 1) + slot * room, room};
  }
  // The pool generation that a slot is on loan in, or 0.
  std::atomic<uint32_t>& loan_mark(uint32_t slot) const { return loan_marks_[slot]; }
  // The pool generation that the next loan will be in.
  std::atomic<uint32_t>& generation() const { return notices_->generation; }
  // Not 0 once a publisher has let a GPU write its loans of shared memory.
  std::atomic<uint32_t>& device_writes() const { return notices_->device_writes; }

  // The publisher writes it while it is attached, and otherwise the daemon.
  Presence presence() const { return Presence(notices_->presence.load(std::memory_order_acquire)); }
  void Announce(Presence::State state) const {
    notices_->presence.store(presence().Then(state).word(), std::memory_order_release);
  }

  // The encoded layout of the next loan. Post it after storing generation(). Reading gives nothing
  // if the publisher has posted none, or is changing it.
  void PostLayout(std::string_view encoded) const;
  std::optional<std::string> PostedLayout() const;

  // The ring maps sequence numbers to slots. It has one more entry than the window has frames, so
  // that writing the next frame's entry disturbs none of theirs.
  using Entry = std::atomic<uint64_t>;
  Entry* EntryOf(uint64_t sequence) const { return ring_ + sequence % (geometry_.depth() + 1); }
  Entry* EntryAfter(Entry* entry) const { return entry == last_entry_ ? ring_ : entry + 1; }
  static void WriteEntry(Entry* entry, uint64_t sequence, uint32_t slot) {
    entry->store(sequence << kSlotBits | slot, std::memory_order_release);
  }

  // Only a hint, for a frame that may be yet to come.
  uint32_t LikelySlotOf(uint64_t sequence) const {
    const auto slot = static_cast<uint16_t>(SlotOf(sequence));
    return IsSlot(slot) ? slot : 0;
  }

  // A frame's slot. Check it with IsSlot, which fails if the entry has been reused for another
  // frame or is corrupt.
  uint64_t SlotOf(uint64_t sequence) const { return SlotIn(EntryOf(sequence), sequence); }
  static uint64_t SlotIn(const Entry* entry, uint64_t sequence) {
    return entry->load(std::memory_order_relaxed) ^ sequence << kSlotBits;
  }
  bool IsSlot(uint64_t number) const { return number < geometry_.slots(); }

  // Calls `visit(slot)` for each frame of the window that ends at `newest`.
  template <typename Visit>
  void ForEachInWindow(uint64_t newest, Visit visit) const {
    for (uint64_t age = 0; age < geometry_.depth() && age < newest; ++age) {
      if (const uint64_t slot = SlotOf(newest - age); IsSlot(slot))
        visit(static_cast<uint32_t>(slot));
    }
  }

 private:
  struct alignas(kLine) Notices {
    std::atomic<uint32_t> presence;
    std::atomic<uint32_t> generation;
    std::atomic<uint32_t> device_writes;
  };

  struct LayoutNotice {
    std::atomic<uint32_t> version;  // Odd while it changes.
    std::atomic<uint32_t> generation;
    std::atomic<uint32_t> size;
    std::array<char, kLayoutBytes> bytes;
  };

  // An entry is the low 48 bits of a sequence number, then its slot.
  static constexpr int kSlotBits = 16;

  Board(Region region, Geometry geometry);

  Region region_;
  Geometry geometry_;
  Notices* notices_;
  Entry* ring_;
  Entry* last_entry_;
  std::atomic<uint32_t>* loan_marks_;
  std::byte* headers_;
  size_t header_stride_;
  LayoutNotice* layout_notice_;
};

}  // namespace tensorbroker::stream

#endif  // TENSORBROKER_SHM_STREAM_BOARD_H_
