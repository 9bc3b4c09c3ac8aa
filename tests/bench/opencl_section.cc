// A frame goes from one OpenCL context's kernel to another's: imported, and copied out and in.

#include "absl/strings/str_format.h"
#include "tensorbroker/client.h"
#include "tests/bench/servers.h"
#include "tests/support/opencl.h"

namespace tensorbroker::bench {
namespace {

constexpr int kClWarmUpFrames = 20;
constexpr int kClTimedFrames = 200;

enum class ClWay { kImport, kCopy };

// One end of the hand-over. Its kernel, if it has one, touches one byte.
class ClEnd {
 public:
  ClEnd(ClWay way, bool kernels, size_t bytes)
      : copies_(way == ClWay::kCopy),
        kernels_(kernels),
        importer_(Must(ClImporter::Create(gpu_.queue()))),
        own_(gpu_.context, CL_MEM_READ_WRITE, bytes),
        seen_(gpu_.context, CL_MEM_READ_WRITE, 1) {}

  void Write(const Loan& loan, uint8_t value) {
    if (copies_) {
      const Mapping to = Must(loan.Map(MapMode::kWrite));
      if (kernels_) gpu_.Count(own_(), 1, value);
      gpu_.queue.enqueueReadBuffer(own_, CL_TRUE, 0, to.size(), to.data());
      return;
    }
    ClTensor output = Must(importer_.Import(Must(loan.tensor()), MapMode::kWrite));
    if (kernels_) gpu_.Count(output, 1, value);
    Must(output.Finish());
  }

  void Read(const Frame& frame) {
    if (copies_) {
      const Mapping from = Must(frame.Map(MapMode::kRead));
      gpu_.queue.enqueueWriteBuffer(own_, CL_FALSE, 0, from.size(), from.data());
      if (kernels_) gpu_.Copy(own_(), seen_(), 1);
      gpu_.queue.finish();
      return;
    }
    ClTensor input = Must(importer_.Import(Must(frame.tensor()), MapMode::kRead));
    if (kernels_) gpu_.Copy(input, seen_(), 1);
    Must(input.Finish());
  }

  uint8_t Seen() const {
    uint8_t value = 0;
    gpu_.queue.enqueueReadBuffer(seen_, CL_TRUE, 0, 1, &value);
    return value;
  }

 private:
  bool copies_;
  bool kernels_;
  test::Gpu gpu_;
  ClImporter importer_;
  cl::Buffer own_;
  cl::Buffer seen_;
};

Samples TimeClHandOvers(const std::string& dir, ClWay way, bool kernels) {
  if (!test::HasOpenCl()) throw std::runtime_error(test::kNoOpenCl);
  const Client client = Must(Client::Connect({.runtime_dir = dir}));
  // The smallest pool, which is the kindest to the copies' caches.
  Publisher publisher = Must(client.CreateStream(
      "opencl", {.layout = Nv12(1920, 1080), .depth = 1, .loans = 1, .slots = 3}));
  Subscriber subscriber = Must(client.Subscribe("opencl", {.max_held = 1}));
  ClEnd writer(way, kernels, publisher.layout().total_bytes());
  ClEnd reader(way, kernels, publisher.layout().total_bytes());
  Samples micros;
  for (int i = 1; i <= kClWarmUpFrames + kClTimedFrames; ++i) {
    const int64_t start = MonotonicNanos();
    Loan loan = Must(publisher.Acquire());
    writer.Write(loan, i);
    Must(publisher.Publish(std::move(loan)));
    reader.Read(Must(subscriber.Receive(absl::Seconds(10))));
    if (i > kClWarmUpFrames) micros.push_back(static_cast<double>(MonotonicNanos() - start) / 1e3);
    if (kernels && reader.Seen() != i)
      throw std::runtime_error("a kernel read another frame's byte");
  }
  return micros;
}

// Gives how many times faster importing is.
double CompareClWays(Run& run, const std::string& key, bool kernels) {
  const Daemon daemon;
  const auto side = [&](const std::string& name, ClWay way) {
    return Side{name, [&, way] {
                  return InChild([&] { return TimeClHandOvers(daemon.dir(), way, kernels); });
                }};
  };
  const auto p50 = run.Compare(key, run.quick() ? 1 : 7,
                               {side("tensorbroker", ClWay::kImport), side("copy", ClWay::kCopy)});
  return p50.at("copy") / p50.at("tensorbroker");
}

void MeasureOpenCl(Run& run) {
  const double alone = CompareClWays(run, "opencl_hand_over_us", /*kernels=*/false);
  const double with_kernels = CompareClWays(run, "opencl_with_kernels_us", /*kernels=*/true);
  run.Target("OpenCL hand-over at least 10x faster than a read and write of the buffer",
             absl::StrFormat("%.1fx; %.1fx with a kernel at each end", alone, with_kernels),
             alone >= 10);
}

const Section kOpenClSection("opencl", MeasureOpenCl);

}  // namespace
}  // namespace tensorbroker::bench
