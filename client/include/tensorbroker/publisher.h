// The writing end of a stream.

#ifndef TENSORBROKER_PUBLISHER_H_
#define TENSORBROKER_PUBLISHER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tensorbroker/access.h"
#include "tensorbroker/export.h"
#include "tensorbroker/frame.h"
#include "tensorbroker/layout.h"
#include "tensorbroker/tensor_set.h"

namespace tensorbroker {
namespace internal {
class DeferredPublisher;
class MessageLoan;
class PublisherControl;
class PublisherDataPath;
}  // namespace internal

// The most streams whose frames one stream can have forwarded in the last 30 s.
inline constexpr size_t kMaxUpstreams = 64;

// A publisher that takes a stream over gets these options, whatever the last one had.
struct StreamOptions {
  // Of one frame. A stream that only forwards needs none, and its Acquire then needs one.
  LayoutSpec layout = {};
  // How many of the newest frames subscribers can take. With 0 that is 6 at most, and a frame of
  // over 64 KiB stays only while it is the newest or a subscriber wants it, unless `slots` is
  // given.
  uint32_t depth = 0;

  // How many frames the publisher can write at once.
  uint32_t loans = 2;
  // With 0 the pool follows its subscribers, and has pages only for the slots in use. Any other
  // count, up to 1,024, is fixed and committed: subscribers share what depth and loans leave over.
  uint32_t slots = 0;
  // Lets subscribers ask for Delivery::kLossless, and so stall Publish.
  bool allow_lossless = false;
  Permissions permissions = {};
  // As in AllocateOptions.
  std::vector<std::string> memory = {};
  // Memory to import as the pool, such as a camera's: for each slot, the descriptors that
  // Client::ImportSet would take, and 1,024 at most in all. It replaces `slots` and `memory`.
  std::vector<std::vector<int>> pool = {};
  // How long to wait for an earlier publisher to go, before ALREADY_EXISTS.
  absl::Duration wait = absl::Seconds(2);
  // Room that is made in advance for each frame's Loan::SetMetadata, up to 256 KiB, so that it
  // never waits for the daemon. A region takes about 20 bytes beside its text.
  uint32_t metadata_bytes = 0;
};

struct PublishOptions {
  // By convention MonotonicNanos() at capture. If it is left out, the frame inherits that of its
  // source, or else gets the present time. Give any, such as 0, to save reading the clock.
  std::optional<int64_t> timestamp_ns = {};
  Sources source = {};              // Up to kMaxSources frames that this one was made from.
  std::string_view user_data = {};  // Up to kMaxUserData bytes of any kind; they are copied.
  // A sync_file, borrowed, that signals when a device has written the frame; no Map or Export of
  // it returns sooner. Where the memory cannot carry a fence, Publish waits for it.
  int ready_fence = -1;
  // How long to wait for a lossless subscriber, and for that fence.
  absl::Duration timeout = absl::Seconds(1);
};

// A slot to write one frame in. It holds what an earlier frame left there. Dropping it publishes
// nothing. Share and Bind fail: Clone it first.
class TENSORBROKER_EXPORT Loan : public TensorSet {
 public:
  Loan(Loan&&) = default;
  Loan& operator=(Loan&&) = default;

  // A buffer's bytes with no Mapping, which saves two locked instructions. They are borrowed, until
  // this loan is published, dropped or given another layout. FAILED_PRECONDITION for a device's
  // memory, which needs Map.
  absl::StatusOr<absl::Span<std::byte>> bytes(size_t buffer = 0) const {
    if (buffer == 0 && storage_.IsPlain(/*writes=*/true)) return storage_.plain();
    // Not returned as it is, which would keep the result above out of registers too.
    const absl::StatusOr<absl::Span<std::byte>> borrowed = Borrow(buffer, MapMode::kWrite);
    if (!borrowed.ok()) return borrowed.status();
    return *borrowed;
  }

  // Gives this frame alone another layout, say for its count of detections. The layout must fit
  // the slot (Publisher::Acquire takes any), and no view or mapping of the loan may exist.
  absl::Status SetLayout(const Layout& layout);

  // Gives this frame metadata, in place of any that it had. It waits for the daemon if this is
  // much longer than any that its slot has had. INVALID_ARGUMENT past 256 KiB or
  // kMaxMetadataEntries.
  absl::Status SetMetadata(const FrameMetadata& metadata);

  // Its place in the pool, from 0; for imported memory, its index in StreamOptions::pool. A slot is
  // lent again only after its last holder has let go. UINT32_MAX if this holds no loan.
  uint32_t slot() const;

 private:
  friend class internal::MessageLoan;
  friend class internal::PublisherDataPath;
  explicit Loan(internal::StorageRef storage) : TensorSet(std::move(storage)) {}
};

// Each of the first three that is left out stays as the forwarded frame has it, or the first of
// several. A frame with no source becomes the source itself.
struct ForwardOptions {
  std::optional<int64_t> timestamp_ns = {};
  Sources source = {};
  std::optional<std::string_view> user_data = {};

  // Its regions and timestamps come after the frame's own, and its crop replaces the frame's.
  FrameMetadata metadata = {};
  bool keep_metadata = true;  // If false, the frame's own is left out.

  // A loan of this publisher, which has been written. Its tensors, such as boxes or a mask, come
  // after the frame's, and replace any with their names. It is empty afterwards, as after Publish.
  Loan* tensors = nullptr;
  int ready_fence = -1;  // For that loan. It and `timeout` are as in PublishOptions.
  absl::Duration timeout = absl::Seconds(1);
};

// Threads may share a Publisher. It stays attached until it and its last loan, view and mapping
// have gone. Acquire and Publish make no RPC and allocate nothing, and make no system call unless
// a subscriber sleeps or the pool is dma-bufs. One that was moved from may only be assigned to.
class TENSORBROKER_EXPORT Publisher {
 public:
  Publisher(Publisher&&) = default;
  Publisher& operator=(Publisher&&) = default;

  // Waits only while every loan is out, and then gives RESOURCE_EXHAUSTED; or while a device's
  // fence is on every free slot, and then gives DEADLINE_EXCEEDED.
  absl::StatusOr<Loan> Acquire(absl::Duration timeout = absl::Seconds(1));

  // The same, for one frame with a layout of any size. No other loan is affected. If it does not
  // fit the slots, the daemon makes one larger, which blocks. That is used again by later frames,
  // and goes when none has needed it for some seconds.
  absl::StatusOr<Loan> Acquire(const Layout& layout, absl::Duration timeout = absl::Seconds(1));

  // Lends memory that a driver has picked and filled: one descriptor for each buffer of `layout`,
  // as Client::ImportSet takes them. Memory that is new, or has a new layout, is imported first,
  // which waits for the daemon. The first call replaces the pool, and Acquire then fails until
  // SetLayout.
  //
  // `holder` stands for the driver's buffer. It is kept until the frame has left the window and its
  // last reader has let go. Until then, importing the same memory gives FAILED_PRECONDITION. So the
  // driver needs a buffer for each frame of the window and each that subscribers hold, and its own.
  // If the publisher goes first, a thread of the library keeps the holder until then. The memory
  // of a frame that was received is refused: Forward that frame.
  absl::StatusOr<Loan> Import(const Layout& layout, absl::Span<const int> fds,
                              std::shared_ptr<void> holder);
  // Destroys the holders whose time has come, as each Import does, and gives how many are left.
  size_t ReleaseImports();

  // Gives the frame's sequence number, and empties `loan`. After an error the loan is still the
  // caller's; DEADLINE_EXCEEDED names the lossless subscriber that is behind. Views and mappings
  // that are left keep the slot on loan, and must not be written through any more.
  absl::StatusOr<uint64_t> Publish(Loan&& loan, const PublishOptions& options = {});

  // Publishes a frame that was received, or a view or crop of one, with no copy and no RPC. Its
  // readers need the right to read the stream that has its memory. The frame stays the caller's,
  // who may drop it at once. Buffers of at most 64 KiB in shared memory are copied.
  //
  // It takes a loan for a moment, unless it is given one, and waits as Acquire and Publish do.
  // INVALID_ARGUMENT for large memory that is no stream's, such as a clone or a service's request,
  // and for a frame that has been forwarded 32 times. RESOURCE_EXHAUSTED past kMaxUpstreams.
  absl::StatusOr<uint64_t> Forward(const Frame& frame, const ForwardOptions& options = {});
  absl::StatusOr<uint64_t> Forward(const Tensor& view, const ForwardOptions& options = {});
  // One frame that has these as its parts; see TensorSet::part. There may be none, or kMaxParts, in
  // at most kMaxBuffers buffers. All the crops of one frame share its buffers.
  absl::StatusOr<uint64_t> Forward(absl::Span<const Frame> parts,
                                   const ForwardOptions& options = {});

  // The layout of later loans. One that does not fit the slots makes the daemon allocate a new
  // pool, which blocks. Subscribers follow, and the frames that they hold stay valid. If the
  // layout stays under half of a slot for some seconds, the pool shrinks. With
  // StreamOptions::pool it fails instead. After Import, it always makes a new pool. An empty `spec`
  // leaves the stream with no layout.
  absl::Status SetLayout(const LayoutSpec& spec);
  Layout layout() const;

  // Tells subscribers that no frame follows. Without it, they are told that the publisher is
  // missing once it has gone. Publish fails afterwards.
  absl::Status End();
  // Undoes that, as after a seek. To subscribers it is as if another publisher had taken over.
  absl::Status Resume();

  // Blocks until `count` subscribers are admitted.
  absl::Status WaitForSubscribers(size_t count, absl::Duration timeout);
  size_t subscriber_count() const;

  // A descriptor for epoll and the like. The publisher owns it, so neither read nor close it. It is
  // readable until Acquire, Publish or WaitForSubscribers runs out of time, and again once that
  // call may succeed. It is -1 if the process is out of descriptors.
  int fd();

  // The daemon has gone, without its state, and the stream has not healed yet. Present subscribers
  // still get frames, but no other can join. If it cannot heal, WaitForSubscribers says why.
  bool orphaned() const;

  uint64_t stream_id() const;

 private:
  friend class Client;
  friend class internal::DeferredPublisher;
  explicit Publisher(std::shared_ptr<internal::PublisherControl> core) : core_(std::move(core)) {}

  std::shared_ptr<internal::PublisherControl> core_;
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_PUBLISHER_H_
