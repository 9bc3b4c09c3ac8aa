// What a forked child does with the library's objects.
//
// A child has its parent's objects but only one of its threads, so it may find any lock held and
// what that lock guards half changed. It therefore never touches state that its parent could
// change: it abandons that, and starts its own. So a fork does not wait for calls that are under
// way, which may be waiting for a stopped daemon. It takes one lock, that of the ForkCleanups.
// guard.h keeps the child's calls away from that state.
//
// State for the whole process is made without a lock (shm/singleton.h), or as the library loads
// (proto/ready_messages.cc.in).

#ifndef TENSORBROKER_CLIENT_SRC_FORK_H_
#define TENSORBROKER_CLIENT_SRC_FORK_H_

#include <boost/intrusive/list_hook.hpp>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "shm/os/pages.h"
#include "shm/os/per_process.h"

namespace tensorbroker::internal {

// How often this process and its ancestors have begun a fork.
uint64_t ForkCount();

// While it lives, a forked child cleans up after one resource as it starts. Declare it after the
// resource, so that it goes first, in an object that a child never destroys.
class ForkCleanup : public boost::intrusive::list_base_hook<
                        boost::intrusive::link_mode<boost::intrusive::normal_link>> {
 public:
  // The child runs this, which may take no lock and allocate nothing.
  explicit ForkCleanup(std::function<void()> run);

  // The child closes this descriptor.
  explicit ForkCleanup(int fd);

  // A mapping that is MADV_DONTFORK leaves a hole in the child. The child reserves that range for
  // good, or its own new mappings could appear under the pointers that it has inherited.
  ForkCleanup(void* address, size_t size);

  ForkCleanup(const ForkCleanup&) = delete;
  ForkCleanup& operator=(const ForkCleanup&) = delete;
  ~ForkCleanup();

  void Run() const { run_(); }

 private:
  const std::function<void()> run_;
};

// While it lives, a forked child gets a copy of some bytes of a mapping that is MADV_DONTFORK, at
// their own address. The parent makes that copy as it forks, when they cannot yet have been reused.
class ForkCopy : public boost::intrusive::list_base_hook<
                     boost::intrusive::link_mode<boost::intrusive::normal_link>> {
 public:
  ForkCopy(std::byte* start, size_t size);
  ForkCopy(const ForkCopy&) = delete;
  ForkCopy& operator=(const ForkCopy&) = delete;
  ~ForkCopy();

 private:
  friend struct ForkHandlers;

  const Creator creator_;
  std::byte* begin_;  // A fork widens the range to whole pages.
  std::byte* end_;
  Pages copy_;  // During a fork. It includes the later ranges that overlap this one.
};

}  // namespace tensorbroker::internal

#endif  // TENSORBROKER_CLIENT_SRC_FORK_H_
