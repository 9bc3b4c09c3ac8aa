// Large tensors, beside POSIX shared memory with its default pages, and private huge pages.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/statvfs.h>

#include <cstring>

#include "absl/strings/str_cat.h"
#include "shm/os/clock.h"
#include "shm/os/region.h"
#include "tests/bench/servers.h"
#include "tests/bench/team.h"

namespace tensorbroker::bench {
namespace {

constexpr int64_t kFrameBytes = 12'000'000;
constexpr int64_t kModelBytes = 512 << 20;
constexpr int kOneTeam = INT32_MAX;

// Mapped, for as long as it lives.
using Memory = std::shared_ptr<std::byte>;

template <typename Owner>
Memory Keep(Owner owner) {
  const auto kept = std::make_shared<Owner>(std::move(owner));
  return {kept, kept->data()};
}

Tensor Bytes(const Client& client, int64_t size) {
  return Must(client.CreateTensor({.dtype = DType::kUint8, .shape = {size}}));
}

// A name in /dev/shm, for as long as it lives.
class PosixShm {
 public:
  PosixShm() = default;
  PosixShm(const PosixShm&) = delete;
  PosixShm& operator=(const PosixShm&) = delete;
  ~PosixShm() { shm_unlink(name_.c_str()); }

  Memory Create(int64_t size) const {
    const UniqueFd fd = Must(OwnFd(shm_open(name_.c_str(), O_RDWR | O_CREAT, 0600), "shm_open"));
    if (ftruncate(fd.get(), size) != 0) Must(SystemError("ftruncate"));
    return Keep(Must(Region::Map(fd.get(), size, {.writable = true})));
  }

  Memory Open(int64_t size) const {
    const UniqueFd fd = Must(OwnFd(shm_open(name_.c_str(), O_RDONLY, 0), "shm_open"));
    return Keep(Must(Region::Map(fd.get(), size, {})));
  }

 private:
  const std::string name_ = absl::StrCat("/tensorbroker-bench-", getpid());
};

// Or a write would raise SIGBUS.
void RequirePosixShm(int64_t size) {
  struct statvfs room{};
  if (statvfs("/dev/shm", &room) != 0 || std::cmp_less(room.f_bavail * room.f_frsize, size)) {
    throw std::runtime_error(absl::StrCat("/dev/shm needs ", size, " free bytes"));
  }
}

Memory PrivateHugePages(int64_t size) {
  const size_t padded = size + (4 << 20);  // Room for whole pages, wherever the mapping starts.
  void* const start =
      mmap(nullptr, padded, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) Must(SystemError("mmap"));
  madvise(start, padded, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(start) + -reinterpret_cast<uintptr_t>(start) % (2 << 20),
          [=](std::byte*) { munmap(start, padded); }};
}

Memory Filled(Memory memory, int64_t size) {
  std::memset(memory.get(), 1, size);
  return memory;
}

Memory Touched(Memory memory, int64_t size) {
  for (int64_t at = 0; at < size; at += 4096) {
    if (memory.get()[at] != std::byte{1})
      throw std::runtime_error("a page is not as it was written");
  }
  return memory;
}

// Each turn gives the milliseconds that `work` takes, without dropping its result. It runs twice,
// since a virtual machine's host takes free memory back, and a first touch then costs far more.
void TimeInTurns(const Child::Report& report, const std::function<Memory()>& work) {
  TakeTurns(report, [&work] {
    double millis = 0;
    for (int run = 0; run < 2; ++run) {
      const int64_t start = NowNanos();
      Memory memory = work();
      millis = static_cast<double>(NowNanos() - start) / 1e6;
      memory.reset();
      usleep(10'000);  // The daemon frees ours meanwhile.
    }
    return Samples{millis};
  });
}

Side Alone(const std::string& name, const Child::Body& body) {
  return SideInTurns(name, [body] { return std::vector{body}; }, kOneTeam);
}

void CompareFilling(Run& run, const std::string& key, int64_t size, int rounds) {
  RequirePosixShm(size);
  const Daemon daemon;
  const auto ours = [&](const Child::Report& report) {
    const Client client = daemon.Connect();
    TimeInTurns(report,
                [&] { return Filled(Keep(Must(Bytes(client, size).Map(MapMode::kWrite))), size); });
  };
  const auto posix = [&](const Child::Report& report) {
    TimeInTurns(report, [&] {
      const PosixShm shm;
      return Filled(shm.Create(size), size);
    });
  };
  const auto huge = [&](const Child::Report& report) {
    TimeInTurns(report, [&] { return Filled(PrivateHugePages(size), size); });
  };
  run.Compare(key, rounds,
              {Alone(kOurs, ours), Alone("posix_shm", posix), Alone("private_huge", huge)});
  run.AtLeast(key, "posix_shm", kOurs, 4);
}

void MeasureFilling(Run& run) {
  CompareFilling(run, "fill_12mb_ms", kFrameBytes, run.quick() ? 3 : 51);
  if (run.quick()) return;
  CompareFilling(run, "fill_512mib_ms", kModelBytes, 9);
  run.AtMost("fill_512mib_ms", kOurs, "private_huge", 2);
}

void MeasureTouching(Run& run) {
  RequirePosixShm(kModelBytes);
  const Daemon daemon;
  const auto ours = [&](const Child::Report& report) {
    const Client client = daemon.Connect();
    const Tensor tensor = Bytes(client, kModelBytes);
    Filled(Keep(Must(tensor.Map(MapMode::kWrite))), kModelBytes);
    Must(tensor.Bind("model"));
    TimeInTurns(report, [&] {
      return Touched(Keep(Must(Must(client.Open("model")).Map(MapMode::kRead))), kModelBytes);
    });
  };
  const auto posix = [&](const Child::Report& report) {
    const PosixShm shm;
    Filled(shm.Create(kModelBytes), kModelBytes);
    TimeInTurns(report, [&] { return Touched(shm.Open(kModelBytes), kModelBytes); });
  };
  run.Compare("touch_512mib_ms", run.quick() ? 1 : 15,
              {Alone(kOurs, ours), Alone("posix_shm", posix)});
  run.AtLeast("touch_512mib_ms", "posix_shm", kOurs, 10);
}

const Section kFillSection("allocate", MeasureFilling);
const Section kTouchSection("open_large", MeasureTouching);

}  // namespace
}  // namespace tensorbroker::bench
