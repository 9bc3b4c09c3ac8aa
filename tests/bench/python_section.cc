// Python: frames and calls beside multiprocessing, and frames in one process beside iceoryx2.

#include "absl/strings/str_format.h"
#include "tests/bench/child.h"
#include "tests/bench/harness.h"
#include "tests/bench/servers.h"
#include "tests/bench/team.h"

namespace tensorbroker::bench {
namespace {

// If the build has the package, it defines TENSORBROKER_PYTHON, a command that can import it, and
// TENSORBROKER_SCRIPTS, this folder.
#ifdef TENSORBROKER_PYTHON
std::string Command(const char* script, const std::string& side, const Daemon& daemon) {
  return absl::StrFormat("%s '%s/%s' %s '%s'", TENSORBROKER_PYTHON, TENSORBROKER_SCRIPTS, script,
                         side, daemon.dir());
}

void MeasurePythonFrames(Run& run) {
  const Daemon daemon;
  const auto side = [&daemon](const std::string& name) {
    return Side{name, std::bind_front(NumbersPrintedBy, Command("python_frames.py", name, daemon))};
  };
  const auto p50 = run.Compare("python_frame_us", run.quick() ? 1 : 5,
                               {side("tensorbroker"), side("multiprocessing")});
  const double ratio = p50.at("multiprocessing") / p50.at("tensorbroker");
  run.Target("a frame in Python 50x faster than multiprocessing.Queue",
             absl::StrFormat("%.0fx", ratio), ratio >= 50);
}

void MeasurePythonHops(Run& run) {
  const Daemon daemon;
  const auto side = [&daemon](const std::string& name) {
    const Child::Body body = Pinned(0, Executing(Command("python_hops.py", name, daemon)));
    return SideInTurns(name, [body] { return std::vector{body}; }, /*turns=*/200);
  };
  run.Compare("python_hop_ns", run.quick() ? 20 : 1000, {side(kOurs), side("iceoryx2")});
  run.AtMost("python_hop_ns", kOurs, "iceoryx2", 1);
}

void MeasurePythonCalls(Run& run) {
  const Daemon daemon;
  const auto side = [&daemon](const std::string& name) {
    const Child::Body body = Executing(Command("python_calls.py", name, daemon));
    return SideInTurns(name, [body] { return std::vector{body}; }, /*turns=*/40);
  };
  run.Compare("python_call_ns", run.quick() ? 10 : 200,
              {side(kOurs), side("pipe"), side("pipe_of_bytes")});
  run.AtLeast("python_call_ns", "pipe", kOurs, 2);
  run.AtLeast("python_call_ns", "pipe_of_bytes", kOurs, 2);
}

const Section kPythonCallSection("python_call", MeasurePythonCalls);
const Section kPythonSection("python", MeasurePythonFrames);
const Section kPythonHopSection("python_hop", MeasurePythonHops);
#endif

}  // namespace
}  // namespace tensorbroker::bench
