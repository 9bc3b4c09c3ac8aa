// A process's connection to tensorbrokerd. This is the only header that most programs need.

#ifndef TENSORBROKER_CLIENT_H_
#define TENSORBROKER_CLIENT_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "tensorbroker/access.h"
#include "tensorbroker/export.h"
#include "tensorbroker/image.h"
#include "tensorbroker/layout.h"
#include "tensorbroker/prefix_subscriber.h"
#include "tensorbroker/publisher.h"
#include "tensorbroker/service.h"
#include "tensorbroker/subscriber.h"
#include "tensorbroker/tensor.h"
#include "tensorbroker/tensor_set.h"
#include "tensorbroker/time_join.h"

namespace tensorbroker {
namespace internal {
class Connector;
}  // namespace internal

struct ConnectOptions {
  // The daemon's directory. Empty means $TENSORBROKER_DIR, else /run/tensorbroker.
  std::string runtime_dir = {};
  // How long Connect, and each later call, waits for the daemon. A call's own `wait` is added.
  absl::Duration timeout = absl::Seconds(10);
  // This client's name in listings and errors, up to 64 bytes. Empty means the program's name.
  std::string name = {};
};

struct AllocateOptions {
  // The acceptable kinds of memory, best first: "shm", "udmabuf", "heap:NAME", "vulkan", "cuda" or
  // "cuda:N". If it is empty, the daemon's config chooses by each buffer's device and flags.
  std::vector<std::string> memory = {};
  // Allocate when the memory is first used, not now. Errors then come from that use.
  bool lazy = false;
};

struct OpenOptions {
  Access access = Access::kRead;
  // Accept only a generation later than this. To get the name's next binding, pass the generation()
  // of the tensor that you have.
  uint64_t newer_than = 0;
  // How long to wait for the name, or for that later generation, before NOT_FOUND.
  absl::Duration wait = absl::ZeroDuration();
};

// A name or a stream that this process may read.
struct ListEntry {
  std::string name = {};
  uint64_t generation = 0;        // A name's generation, or a stream's id.
  Access access = Access::kRead;  // The most that this process may ask for.
  // The client that bound the name or publishes the stream, as listings call it. Empty if a stream
  // has no publisher.
  std::string writer = {};
};

// A stream's present settings. The fields mean what they do in StreamOptions.
struct StreamDescription {
  uint64_t id = 0;
  Layout layout =
      {};  // Of its pool, or else of the last frame that it forwarded. A frame may have its own.
  uint32_t depth = 0;
  uint32_t metadata_bytes = 0;
  bool allow_lossless = false;
};

// Copies share one connection, and threads may share a Client. Every call blocks for at most the
// connection's timeout plus its own `wait`, and reconnects if the daemon was restarted. What a
// Client gives out stays valid after the Client has gone.
//
// In a forked child, a Client makes a connection of its own at its first call. docs/api.md says
// what the child can do with the other handles that it inherits.
class TENSORBROKER_EXPORT Client {
 public:
  // Waits up to `options.timeout` for the daemon, and gives UNAVAILABLE if there is none by then.
  static absl::StatusOr<Client> Connect(const ConnectOptions& options = {});

  // Allocates memory that can be shared. It is zeroed and fully committed.
  absl::StatusOr<Tensor> CreateTensor(TensorSpec spec, const AllocateOptions& options = {}) const;
  absl::StatusOr<TensorSet> CreateSet(LayoutSpec spec, const AllocateOptions& options = {}) const;

  // Gives the daemon memory that exists already, with no copy: a dma-buf, or a memfd with
  // F_SEAL_SHRINK. There is one descriptor for each buffer of the layout, and they are borrowed.
  // The result is read-only if one of them is.
  absl::StatusOr<Tensor> Import(TensorSpec spec, int fd) const;
  absl::StatusOr<TensorSet> ImportSet(LayoutSpec spec, absl::Span<const int> fds) const;

  // Copies any tensor or set into new memory of the daemon's, from where it can be shared.
  absl::StatusOr<Tensor> Clone(const Tensor& tensor, const AllocateOptions& options = {}) const;
  absl::StatusOr<TensorSet> Clone(const TensorSet& set, const AllocateOptions& options = {}) const;

  // Trades a ticket from Share for what it grants. Redeem refuses a set of several tensors, and
  // the ticket stays good; RedeemSet takes either.
  absl::StatusOr<Tensor> Redeem(std::string_view ticket) const;
  absl::StatusOr<TensorSet> RedeemSet(std::string_view ticket) const;

  // What `name` is bound to now. Open refuses a set of several tensors; OpenSet takes either.
  absl::StatusOr<Tensor> Open(std::string_view name, const OpenOptions& options = {}) const;
  absl::StatusOr<TensorSet> OpenSet(std::string_view name, const OpenOptions& options = {}) const;

  // Removes a name. Whoever has opened it keeps what they have.
  absl::Status Unbind(std::string_view name) const;

  // The names or streams that start with `prefix` and that this process may read, sorted bytewise.
  absl::StatusOr<std::vector<ListEntry>> ListNames(std::string_view prefix = {}) const;
  absl::StatusOr<std::vector<ListEntry>> ListStreams(std::string_view prefix = {}) const;

  // Describes a stream without subscribing, so its publisher notices nothing. NOT_FOUND if
  // ListStreams would not list it.
  absl::StatusOr<StreamDescription> DescribeStream(std::string_view name) const;

  // Creates a stream, or takes over one whose publisher has gone and continues its sequence. Its
  // subscribers follow, unless `options` shut them out.
  absl::StatusOr<Publisher> CreateStream(std::string_view name,
                                         const StreamOptions& options = {}) const;

  // Subscribes to a stream, and waits until its publisher has admitted the subscriber. Every frame
  // published from then on is either delivered or counted as dropped.
  absl::StatusOr<Subscriber> Subscribe(std::string_view name,
                                       const SubscribeOptions& options = {}) const;
  // Subscribes to every stream whose name starts with `prefix`, now or later. There may be none
  // yet, so `wait` is not used. `history` applies to the streams that exist now; a later stream
  // starts with every frame in its window.
  absl::StatusOr<PrefixSubscriber> SubscribeAll(std::string_view prefix,
                                                const SubscribeOptions& options = {}) const;

  // Becomes one of the workers of a service.
  absl::StatusOr<Server> Serve(std::string_view name, const ServeOptions& options = {}) const;
  // Makes a Caller for a service. It does not wait for a worker; Caller::Acquire does.
  absl::StatusOr<Caller> CreateCaller(std::string_view name,
                                      const CallerOptions& options = {}) const;

 private:
  TENSORBROKER_NO_EXPORT explicit Client(std::shared_ptr<internal::Connector> connector);

  std::shared_ptr<internal::Connector> connector_;
};

}  // namespace tensorbroker

#endif  // TENSORBROKER_CLIENT_H_
