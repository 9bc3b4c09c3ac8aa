// The publisher that a sink shares with its buffer pools.

#ifndef TENSORBROKER_CLIENT_GSTREAMER_OUTLET_H_
#define TENSORBROKER_CLIENT_GSTREAMER_OUTLET_H_

#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "client/gstreamer/memory.h"
#include "tensorbroker/client.h"

namespace tensorbroker::gst {

class Outlet;

// Threads may share it.
class LoanSlot final : public Slot {
 public:
  LoanSlot(std::shared_ptr<Outlet> outlet, std::shared_ptr<Publisher> publisher, Loan loan,
           bool for_upstream);
  ~LoanSlot() override;

  TensorSet set() const override;

  // Whether `outlet` can publish it as `layout`, which it then has.
  bool Prepare(const Outlet& outlet, const Layout& layout);

  // It stays readable afterwards, for whoever upstream still has the buffer.
  absl::Status Publish(const PublishOptions& options);

 private:
  const std::shared_ptr<Outlet> outlet_;
  const std::shared_ptr<Publisher> publisher_;
  const bool for_upstream_;

  mutable std::mutex mutex_;
  Loan loan_;
  TensorSet published_;
};

// It creates the stream when first used, and again after its end.
// Threads may share it.
class Outlet : public std::enable_shared_from_this<Outlet> {
 public:
  Outlet(Client client, std::string name, StreamOptions options)
      : client_(std::move(client)),

        name_(std::move(name)),
        options_(std::move(options)) {}

  // One loan is kept for the sink's copies, or a full queue upstream would stop them for good.
  uint32_t upstream_loans() const { return options_.loans - 1; }

  // The publisher, with this layout.
  absl::StatusOr<std::shared_ptr<Publisher>> Open(const Layout& layout);

  // DEADLINE_EXCEEDED if no loan comes free within `timeout`.
  absl::StatusOr<std::shared_ptr<LoanSlot>> Lend(const Layout& layout, bool for_upstream,
                                                 absl::Duration timeout);

  absl::Status End();

  // Lets go of the stream for good, though upstream may keep its pool for longer.
  void Close();

 private:
  friend class LoanSlot;

  void Return();

  const Client client_;
  const std::string name_;
  const StreamOptions options_;

  std::mutex mutex_;
  std::shared_ptr<Publisher> publisher_;
  Layout layout_;
  bool ended_ = false;
  bool closed_ = false;

  std::mutex lent_mutex_;  // Apart, since CreateStream may be waiting for loans to come back.
  std::condition_variable returned_;
  uint32_t lent_upstream_ = 0;
};

// A pool whose buffers are loans.
Ref<GstBufferPool> NewLoanPool(std::shared_ptr<Outlet> outlet, GstElement* sink);

}  // namespace tensorbroker::gst

#endif  // TENSORBROKER_CLIENT_GSTREAMER_OUTLET_H_
