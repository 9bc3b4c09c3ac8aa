// tbctl record beside plain writes, and tbctl bridge beside bare Zenoh.

#include "absl/strings/str_format.h"
#include "tests/bench/child.h"
#include "tests/bench/harness.h"

namespace tensorbroker::bench {
namespace {

// As in python_section.cc.
#ifdef TENSORBROKER_PYTHON
// The peers get the allocator's settings that the commands give themselves.
Samples FiguresOf(const std::string& measure) {
  return NumbersPrintedBy(
      absl::StrFormat("env MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=134217728 %s "
                      "'%s/recorder_and_bridge.py' %s",
                      TENSORBROKER_PYTHON, TENSORBROKER_SCRIPTS, measure));
}

Side SideOf(const std::string& name, const std::string& measure) {
  return {name, [measure] { return FiguresOf(measure); }};
}

void CheckGrowth(Run& run, const std::string& key, double early, double late) {
  run.Record(key, {{"late", late}, {"early", early}});
  run.AtMost(key, "late", "early", 1.1);
}

void MeasureRecorder(Run& run) {
  run.Compare("record_fps", run.quick() ? 1 : 5,
              {SideOf(kOurs, "record"), SideOf("write", "write")});
  run.AtLeast("record_fps", kOurs, "write", 0.6);
  const Samples robot = FiguresOf(run.quick() ? "robot 3" : "robot 30");
  run.Target("recording four cameras and a 1 kHz stream loses nothing",
             absl::StrFormat("%.0f recorded, %.0f dropped", robot.at(0), robot.at(1)),
             robot[1] == 0);
  CheckGrowth(run, "record_mib", robot.at(2), robot.at(3));
}

void MeasureBridge(Run& run) {
  run.Compare("bridge_fps", run.quick() ? 1 : 5,
              {SideOf(kOurs, "bridge"), SideOf("zenoh", "zenoh")});
  run.AtLeast("bridge_fps", kOurs, "zenoh", 0.7);
  const Samples memory = FiguresOf(run.quick() ? "bridge_memory 3" : "bridge_memory 30");
  CheckGrowth(run, "bridge_mib", memory.at(0), memory.at(1));
}

const Section kRecordSection("record", MeasureRecorder);
const Section kBridgeSection("bridge", MeasureBridge);
#endif

}  // namespace

}  // namespace tensorbroker::bench
