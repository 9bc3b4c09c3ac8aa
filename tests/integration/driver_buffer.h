// Stands for one of a camera driver's buffers.

#ifndef TENSORBROKER_TESTS_INTEGRATION_DRIVER_BUFFER_H_
#define TENSORBROKER_TESTS_INTEGRATION_DRIVER_BUFFER_H_

#include <fcntl.h>
#include <sys/mman.h>

#include <memory>

#include "gtest/gtest.h"
#include "shm/os/unique_fd.h"
#include "tests/support/stamp.h"

namespace tensorbroker::test {

// A sealed memfd, which says whether the stream still has it.
class DriverBuffer {
 public:
  DriverBuffer() : DriverBuffer(4096) {}
  explicit DriverBuffer(int64_t bytes) {
    EXPECT_EQ(ftruncate(fd_.get(), bytes), 0);
    EXPECT_EQ(fcntl(fd_.get(), F_ADD_SEALS, F_SEAL_SHRINK), 0);
  }

  absl::StatusOr<Loan> LendTo(Publisher& publisher, int64_t bytes = 4096) const {
    return publisher.Import(Must(Layout::Create(LayoutOf(Bytes(bytes)))), {fd_.get()}, holder_);
  }
  void Publish(Publisher& publisher, uint64_t stamp, int64_t bytes = 4096) const {
    Loan loan = Must(LendTo(publisher, bytes));
    Stamp(loan, stamp);
    Must(publisher.Publish(std::move(loan)));
  }
  bool out() const { return holder_.use_count() > 1; }

 private:
  UniqueFd fd_{memfd_create("driver", MFD_CLOEXEC | MFD_ALLOW_SEALING)};
  std::shared_ptr<int> holder_ = std::make_shared<int>();
};

}  // namespace tensorbroker::test

#endif  // TENSORBROKER_TESTS_INTEGRATION_DRIVER_BUFFER_H_
