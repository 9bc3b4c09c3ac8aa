// Python: frames and calls beside multiprocessing, frames in one process beside iceoryx2, and
// arrays beside NumPy.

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

// Cases of python_arrays.py, each on one core.
std::map<std::string, double> CompareCases(Run& run, const Daemon& daemon, const std::string& key,
                                           const std::string& size,
                                           const std::vector<std::string>& cases) {
  std::vector<Side> sides;
  for (const std::string& name : cases) {
    const Child::Body body = Pinned(
        0, Executing(Command("python_arrays.py", absl::StrFormat("%s %s", name, size), daemon)));
    sides.push_back(SideInTurns(name, [body] { return std::vector{body}; }, /*turns=*/50));
  }
  return run.Compare(key, run.quick() ? 2 : 50, sides);
}

void MeasurePythonArrays(Run& run) {
  const Daemon daemon;
  const auto p50 =
      CompareCases(run, daemon, "python_frame_use_us", "large",
                   {"read", "read_copy_on_write", "fill", "fill_and_keep", "numpy_copy", "clone"});
  for (const auto& [safe, plain] :
       {std::pair("read_copy_on_write", "read"), std::pair("fill_and_keep", "fill")}) {
    const double added = (p50.at(safe) - p50.at(plain)) / p50.at("numpy_copy");
    run.Target(absl::StrFormat("%s adds at most half a copy to %s", safe, plain),
               absl::StrFormat("%.2f", added), added <= 0.5);
  }
  run.AtMost("python_frame_use_us", "clone", "numpy_copy", 3);
  CompareCases(run, daemon, "python_detections_us", "small", {"detections", "detections_by_pipe"});
  run.AtLeast("python_detections_us", "detections_by_pipe", "detections", 3);
}

// Each call is followed by what a program would do without it.
void MeasurePythonSurvey(Run& run) {
  const Daemon daemon;
  for (const std::string size : {"small", "large"}) {
    CompareCases(run, daemon, "python_" + size + "_us", size,
                 {"publish_copy", "clone", "numpy_copy", "put", "save", "open", "load",
                  "send_handle", "send_array", "slice", "numpy_slice", "to_bgr", "opencv_to_bgr"});
  }
}

const Section kPythonArraySection("python_arrays", MeasurePythonArrays);
const Section kPythonSurveySection("python_survey", MeasurePythonSurvey);
const Section kPythonCallSection("python_call", MeasurePythonCalls);
const Section kPythonSection("python", MeasurePythonFrames);
const Section kPythonHopSection("python_hop", MeasurePythonHops);
#endif

}  // namespace
}  // namespace tensorbroker::bench
