// The kernel's devices, for tests. Errors throw.

#ifndef TENSORBROKER_TESTS_GUEST_DEVICES_H_
#define TENSORBROKER_TESTS_GUEST_DEVICES_H_

#include <cstdint>
#include <string>

#include "shm/os/unique_fd.h"
#include "tests/support/stamp.h"
#include "tests/support/test_daemon.h"

// In the guest, where every device must be there, a missing one fails the test instead.
#define SKIP_WITHOUT(path)                                                                        \
  if (access(path, R_OK | W_OK) != 0) {                                                           \
    ASSERT_EQ(getenv("TENSORBROKER_GUEST"), nullptr) << (path) << " is missing";                  \
    GTEST_SKIP() << "this needs " << (path) << "; scripts/test-guest runs it where there is one"; \
  }

// The nodes that the guest gives vivid: never a real camera.
#define SKIP_WITHOUT_VIVID() SKIP_WITHOUT("/sys/devices/platform/vivid.0/video4linux/video1")

namespace tensorbroker::test {

inline constexpr char kSystemHeap[] = "/dev/dma_heap/system";
inline constexpr const char* kVivid = "/dev/video0";
inline constexpr const char* kMultiPlanarVivid = "/dev/video1";

void Control(int fd, unsigned long request, void* argument);
UniqueFd HeapBuffer(uint64_t size);
UniqueFd SealedMemfd(uint64_t size, int seals);
uint64_t InodeOf(int fd);

// A real sync_file, from vgem. The kernel signals it after 10 s if nobody has.
class Fence {
 public:
  Fence();
  ~Fence();
  int fd() const { return sync_file_.get(); }
  void Signal() const;
  // vgem cannot fail a fence, so this program's ioctl puts the error in the kernel's answer.
  void SignalAnError() const;

 private:
  UniqueFd device_;
  uint32_t id_ = 0;
  UniqueFd sync_file_;
};

// This program stands between the library and ioctl. Gives the DMA_BUF_IOCTL_SYNC calls since the
// last time, as "(" for a start and ")" for an end.
std::string TakeSyncs();

// The next such `request` fails with `error`, and does not reach the kernel.
void FailNext(unsigned long request, int error);

// The daemon's own nodes are root's.
class DeviceTest : public DaemonTest {
 protected:
  explicit DeviceTest(const std::string& config = "")
      : DaemonTest({.config = config, .store_size = 256, .as_root = true}) {}

  void Restart() {
    daemon_.Kill();
    daemon_.Start();
  }

  const Client client_ = Connect();
};

}  // namespace tensorbroker::test

#endif  // TENSORBROKER_TESTS_GUEST_DEVICES_H_
