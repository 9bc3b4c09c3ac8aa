// A stream's board: the memory in which the publisher tells subscribers what is where.
//
//   Notices                  changes rarely
//   head, near ring[7]       one cache line, which is all that a subscriber who keeps up reads
//   loan marks[slots]        read by the daemon and the next publisher
//   far ring                 the same entries, for as long a window as there can be
//   headers[slots]           a FrameHeader each
//   extras[slots]            user data and short notes
//   the posted layout        that of the next loan
//
// The parts that frames change start on lines of their own. Most of it never gets pages.
// Subscribers map it read-only, and trust none of it.

#ifndef TENSORBROKER_SHM_STREAM_BOARD_H_
#define TENSORBROKER_SHM_STREAM_BOARD_H_

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "shm/os/region.h"
#include "shm/stream/geometry.h"

namespace tensorbroker::stream {

static_assert(std::atomic<uint64_t>::is_always_lock_free, "a private lock guards nothing shared");

inline constexpr size_t kUserBytes = 256;
inline constexpr size_t kInlineNotesBytes = 128;
inline constexpr size_t kLayoutBytes = 8192;

// How a frame's "notes" are divided; see client/src/stream/notes.h. Notes that are too long for its
// FrameExtras are in the slot's part of another block, the "annex".
struct NoteSizes {
  uint64_t metadata_bytes : 24 = 0;
  uint64_t layout_bytes : 24 = 0;
  uint64_t more_sources : 8 = 0;
  uint64_t carried_buffers : 8 = 0;
};

// The publisher writes it while the slot is on loan.
struct FrameHeader {
  std::atomic<uint64_t> sequence;  // 0 once the slot may be written again; see Writer::Reclaim.
  std::atomic<int64_t> timestamp_ns;
  std::atomic<uint64_t> source_stream;
  std::atomic<uint64_t> source_sequence;
  std::atomic<uint64_t> block;  // The id of the block that has the frame's bytes.
  std::atomic<uint32_t> user_size;
  std::atomic<uint32_t> notes_size;  // If it is 0, the next two mean nothing.
  std::atomic<uint64_t> annex;       // A block's id, or 0.
  std::atomic<NoteSizes> note_sizes;
  alignas(64) std::array<char, 64> reserved;  // For a service's fields, and the time of publishing.
};
static_assert(offsetof(FrameHeader, reserved) == 64 && sizeof(FrameHeader) == 128);

// These are apart from the headers, so that they get pages only in a stream that uses them.
struct FrameExtras {
  std::array<char, kUserBytes> user;
  std::array<char, kInlineNotesBytes> notes;
};

// The frames that can be taken: the last `length` up to `head`. Neither end ever moves back.
struct Window {
  uint64_t head = 0;  // The sequence number of the newest frame, or 0.
  uint32_t length = 0;

  // The oldest frame; past `head` if there is none.
  uint64_t tail() const { return head + 1 - std::min<uint64_t>(length, head); }
  bool Has(uint64_t sequence) const { return sequence != 0 && head - sequence < length; }
  Window Last(uint32_t count) const { return {head, std::min(length, count)}; }
};

// Whether frames can be expected. Two values are equal only if nothing happened between them.
class Presence {
 public:
  // kSuperseded: the stream goes on, on a board that a later publisher has.
  enum State : uint32_t { kGone, kLive, kEnded, kSuperseded };

  Presence() = default;
  explicit constexpr Presence(uint32_t word) : word_(word) {}

  uint32_t word() const { return word_; }
  bool live() const { return (word_ & kStateMask) == kLive; }
  bool ended() const { return (word_ & kStateMask) == kEnded; }
  bool superseded() const { return (word_ & kStateMask) == kSuperseded; }
  Presence Then(State state) const { return Presence((word_ | kStateMask) + 1 + state); }

  friend bool operator==(Presence, Presence) = default;

 private:
  static constexpr uint32_t kStateMask = 3;

  uint32_t word_ = 0;
};

class Board {
 public:
  static size_t SizeFor(Geometry geometry);
  // `populate` maps its pages at once, and so gives a sparse board all of them.
  static absl::StatusOr<Board> Map(int fd, Geometry geometry, bool writable, bool populate = false);

  const Geometry& geometry() const { return geometry_; }

  // Both ends of the window are in one word, so one load gives a pair that was true at one time.
  Window window() const {
    const uint64_t word = head_word().load(std::memory_order_acquire);  // [publish]
    return {word >> kLowBits, static_cast<uint16_t>(word)};
  }
  void SetWindow(Window window) const {
    head_word().store(window.head << kLowBits | window.length, std::memory_order_release);
  }
  std::atomic<uint64_t>& head_word() const { return near_ring_[-1]; }

  // The publisher writes these. A slot number must be below geometry().slots().
  FrameHeader& header(uint32_t slot) const { return headers_[slot]; }
  FrameExtras& extras(uint32_t slot) const {
    return reinterpret_cast<FrameExtras*>(headers_ + geometry_.slots())[slot];
  }
  std::atomic<uint8_t>& loan_mark(uint32_t slot) const { return loan_marks_[slot]; }
  // Not 0 once a publisher has let a GPU write its loans of shared memory.
  std::atomic<uint32_t>& device_writes() const { return notices_->device_writes; }
  // The last frame whose timestamp is below that of the frame before it, or 0.
  std::atomic<uint64_t>& last_fall() const { return notices_->last_fall; }
  // A publisher has gone, and gives the imported memory of the frames up to this one back to its
  // driver once the seats that it knew have let go. Only those may claim them; see
  // SeatWords::watched_through.
  std::atomic<uint64_t>& closed_through() const { return notices_->closed_through; }

  // The publisher writes it while it is attached, and otherwise the daemon.
  Presence presence() const { return Presence(notices_->presence.load(std::memory_order_acquire)); }
  void Announce(Presence::State state) const {
    notices_->presence.store(presence().Then(state).word(), std::memory_order_release);
  }

  // The encoded layout of the next loan, or nothing if that is its block's. Reading also gives
  // nothing while the publisher is changing it.
  void PostLayout(std::string_view encoded) const;
  std::string PostedLayout() const;

  // The rings map sequence numbers to slots. Each has more entries than the frames that it serves,
  // so that writing the next frame's entry disturbs none of theirs.
  using Entry = std::atomic<uint64_t>;
  static constexpr uint32_t kNearFrames = 6;
  Entry* NearEntry(uint64_t sequence) const { return near_ring_ + sequence % (kNearFrames + 1); }
  Entry* NearEntryAfter(Entry* entry) const {
    return entry == near_ring_ + kNearFrames ? near_ring_ : entry + 1;
  }
  Entry* FarEntry(uint64_t sequence) const { return far_ring_ + (sequence & far_mask_); }
  static void WriteEntry(Entry* entry, uint64_t sequence, uint32_t slot) {
    entry->store(sequence << kLowBits | slot, std::memory_order_release);
  }

  // A frame's slot. Check it with IsSlot, which fails if the entry has been reused for another
  // frame or is corrupt.
  uint64_t SlotOf(uint64_t sequence) const { return SlotOf(sequence, NearEntry(sequence)); }
  uint64_t SlotOf(uint64_t sequence, const Entry* near_entry) const {
    const uint64_t slot = SlotIn(near_entry, sequence);
    return IsSlot(slot) ? slot : SlotIn(FarEntry(sequence), sequence);
  }
  bool IsSlot(uint64_t number) const { return number < geometry_.slots(); }

  // Only a hint, for a frame that may be yet to come.
  uint32_t LikelySlotOf(uint64_t sequence) const {
    const auto slot = static_cast<uint16_t>(SlotIn(NearEntry(sequence), sequence));
    return IsSlot(slot) ? slot : 0;
  }

  // Calls `visit(slot, sequence)` for each frame of the window, oldest first.
  template <typename Visit>
  void ForEachInWindow(Visit visit) const {
    const Window frames = window().Last(far_mask_);
    for (uint64_t sequence = frames.tail(); sequence <= frames.head; ++sequence) {
      if (const uint64_t slot = SlotOf(sequence); IsSlot(slot))
        visit(static_cast<uint32_t>(slot), sequence);
    }
  }

  // Whether this process has locked it in memory, as mlockall does.
  bool IsLocked() const;

 private:
  struct alignas(kLine) Notices {
    std::atomic<uint32_t> presence;
    std::atomic<uint32_t> device_writes;
    std::atomic<uint32_t> layout_version;  // Odd while the posted layout changes.
    std::atomic<uint32_t> layout_size;
    std::atomic<uint64_t> last_fall;
    std::atomic<uint64_t> closed_through;
  };

  // The head and each entry have a sequence number, and under it a length or a slot.
  static constexpr int kLowBits = 16;

  static uint64_t SlotIn(const Entry* entry, uint64_t sequence) {
    return entry->load(std::memory_order_relaxed) ^ sequence << kLowBits;
  }

  Board(Region region, Geometry geometry);

  char* posted_layout() const { return reinterpret_cast<char*>(&extras(0) + geometry_.slots()); }

  Region region_;
  Geometry geometry_;
  Notices* notices_;
  Entry* near_ring_;
  std::atomic<uint8_t>* loan_marks_;
  Entry* far_ring_;
  uint32_t far_mask_;
  FrameHeader* headers_;
};

}  // namespace tensorbroker::stream

#endif  // TENSORBROKER_SHM_STREAM_BOARD_H_
