// The publisher that a sink shares with its buffer pools.

#ifndef TENSORBROKER_CLIENT_GSTREAMER_SINK_STREAM_H_
#define TENSORBROKER_CLIENT_GSTREAMER_SINK_STREAM_H_

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "client/gstreamer/memory.h"
#include "tensorbroker/client.h"

namespace tensorbroker::gst {

class SinkStream;

// The most frames that a window has if no depth is given.
inline constexpr uint32_t kUsualDepth = 6;

// A loan as a Slot, which a GstMemory can refer to. Threads may share it.
class LoanSlot final : public Slot {
 public:
  LoanSlot(std::shared_ptr<SinkStream> stream, std::shared_ptr<Publisher> publisher, Loan loan,
           bool for_upstream);
  ~LoanSlot() override;

  TensorSet set() const override;

  // Gives the loan `layout`. False if that fails, or if the loan is another stream's or has been
  // published.
  bool Prepare(const SinkStream& stream, const Layout& layout);

  absl::Status SetMetadata(const FrameMetadata& metadata);

  // The slot stays readable afterwards, since upstream may still have the buffer.
  absl::Status Publish(const PublishOptions& options);

 private:
  const std::shared_ptr<SinkStream> stream_;
  const std::shared_ptr<Publisher> publisher_;
  const bool for_upstream_;

  mutable std::mutex mutex_;
  Loan loan_;
  TensorSet published_;
};

// It creates the stream when first used, and resumes it after its end.
// Threads may share it.
class SinkStream : public std::enable_shared_from_this<SinkStream> {
 public:
  SinkStream(Client client, std::string name, StreamOptions options)
      : client_(std::move(client)), name_(std::move(name)), options_(std::move(options)) {}

  // One loan is kept for the sink's copies, or a full queue upstream would stop them for good.
  uint32_t upstream_loans() const { return options_.loans - 1; }

  uint32_t depth() const { return options_.depth != 0 ? options_.depth : kUsualDepth; }

  // How many extra buffers to ask upstream to allocate, for the stream to hold as imported frames.
  uint32_t BuffersToAsk(size_t frame_bytes) const;

  // Changes the stream's options. It does nothing once the stream has been created.
  void Resize(uint32_t depth, uint32_t metadata_bytes);

  // The publisher, with this layout. With an empty one, it is for forwarding.
  absl::StatusOr<std::shared_ptr<Publisher>> Open(const Layout& layout);

  // These two make `layout` the stream's. The first waits for one of upstream's loans to come back,
  // until WakeUpstream finds `gives_up` true, and then gives DEADLINE_EXCEEDED.
  absl::StatusOr<std::shared_ptr<LoanSlot>> LendToUpstream(const Layout& layout,
                                                           absl::FunctionRef<bool()> gives_up);
  absl::StatusOr<std::shared_ptr<LoanSlot>> LendForCopy(const Layout& layout);
  void WakeUpstream();

  // This has `layout` for one frame alone, as packets need, which differ in size.
  absl::StatusOr<std::shared_ptr<LoanSlot>> LendForOne(const Layout& layout);

  // As Publisher::Import and Publisher::ReleaseImports.
  absl::StatusOr<std::shared_ptr<LoanSlot>> Import(const Layout& layout, absl::Span<const int> fds,
                                                   std::shared_ptr<void> holder);
  size_t ReleaseImports();

  absl::Status End();

  // Lets go of the stream for good, though upstream may keep its pool for longer.
  void Close();

 private:
  friend class LoanSlot;

  absl::Status CreateOrResume(const Layout& layout);  // Needs mutex_.
  void Return();

  const Client client_;
  const std::string name_;
  StreamOptions options_;

  std::mutex mutex_;
  std::shared_ptr<Publisher> publisher_;
  std::optional<Layout> layout_;  // None if the pool may be imported.
  bool ended_ = false;
  bool closed_ = false;

  std::mutex lent_mutex_;  // Separate, since mutex_ is held during calls to the daemon.
  std::condition_variable returned_;
  uint32_t lent_upstream_ = 0;
};

// A pool whose buffers are loans. `asked` is the BuffersToAsk that the sink put in the allocation
// query. Upstream adds it to the minimum of whichever pool it uses, but it is meant only for
// upstream's own, so this pool discounts it.
Ref<GstBufferPool> NewLoanPool(std::shared_ptr<SinkStream> stream, GstElement* sink, guint asked);

}  // namespace tensorbroker::gst

#endif  // TENSORBROKER_CLIENT_GSTREAMER_SINK_STREAM_H_
