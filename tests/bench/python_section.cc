// A frame from one Python process to another, beside multiprocessing.Queue.

#include "absl/strings/str_format.h"
#include "tests/bench/harness.h"
#include "tests/bench/process.h"
#include "tests/bench/servers.h"

namespace tensorbroker::bench {
namespace {

// The build defines TENSORBROKER_PYTHON_FRAMES, the command that runs python_frames.py, if it has
// the package.
#ifdef TENSORBROKER_PYTHON_FRAMES
void MeasurePythonFrames(Run& run) {
  const Daemon daemon;
  const auto side = [&daemon](const std::string& name) {
    const std::string command =
        absl::StrFormat("%s %s '%s'", TENSORBROKER_PYTHON_FRAMES, name, daemon.dir());
    return Side{name, [command] { return NumbersPrintedBy(command); }};
  };
  const auto p50 = run.Compare("python_frame_us", run.quick() ? 1 : 5,
                               {side("tensorbroker"), side("multiprocessing")});
  const double ratio = p50.at("multiprocessing") / p50.at("tensorbroker");
  run.Target("a frame in Python 50x faster than multiprocessing.Queue",
             absl::StrFormat("%.0fx", ratio), ratio >= 50);
}

const Section kPythonSection("python", MeasurePythonFrames);
#endif

}  // namespace
}  // namespace tensorbroker::bench
