// A real model's weights: loading them beside cat, and a further worker beside safetensors. And
// the DataLoader beside torch's.

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "absl/strings/str_format.h"
#include "shm/os/clock.h"
#include "shm/scope_exit.h"
#include "tests/bench/servers.h"
#include "tests/support/process.h"

namespace tensorbroker::bench {
namespace {

double MillisSince(int64_t start) { return static_cast<double>(NowNanos() - start) / 1e6; }

// What scripts/bench has put there.
std::string Variable(const char* name) {
  if (const char* value = std::getenv(name)) return value;
  throw std::runtime_error(absl::StrFormat("$%s is not set; use scripts/bench", name));
}

struct Cost {
  double millis = 0;
  double peak_mebibytes = 0;  // Resident, with the shared memory that it has touched.
};

Cost CostOf(const std::string& command) {
  const int64_t start = NowNanos();
  const pid_t child = fork();
  if (child == 0) _exit(execlp("sh", "sh", "-c", ("exec " + command).c_str(), nullptr));
  int status = 0;
  rusage usage{};
  if (wait4(child, &status, 0, &usage) != child || status != 0)
    throw std::runtime_error(command + " failed");
  return {MillisSince(start), static_cast<double>(usage.ru_maxrss) / 1024};
}

void MeasureModel(Run& run) {
  const std::string weights = Variable("TENSORBROKER_BENCH_WEIGHTS");
  const Daemon daemon;
  const std::string tbctl =
      absl::StrFormat("'%s' --runtime-dir '%s'", test::ProgramPath("tbctl"), daemon.dir());
  const std::string load = absl::StrFormat("%s load model '%s' >/dev/null", tbctl, weights);
  const std::string copy = absl::StrFormat("/dev/shm/tensorbroker-bench-%d", getpid());
  const ScopeExit remove([&copy] { unlink(copy.c_str()); });

  const double idle = ResidentMebibytes(daemon.pid());
  const double peak = CostOf(load).peak_mebibytes + ResidentMebibytes(daemon.pid()) - idle;
  const double size = static_cast<double>(std::filesystem::file_size(weights)) / (1 << 20);
  run.Record("load_mib", {{kOurs, peak}, {"file", size}});
  run.AtMost("load_mib", kOurs, "file", 1.1);

  // Each runs twice, since a virtual machine's host takes free memory back.
  const auto side = [](const std::string& name, const std::string& undo, const std::string& work) {
    return Side{name, [=] {
                  Cost cost;
                  for (int turn = 0; turn < 2; ++turn) {
                    CostOf(undo);
                    usleep(50'000);  // The daemon frees ours meanwhile.
                    cost = CostOf(work);
                  }
                  return Samples{cost.millis};
                }};
  };
  const int rounds = run.quick() ? 1 : 9;
  run.Compare("load_ms", rounds,
              {side(kOurs, tbctl + " rm model", load),
               side("cat", "rm -f " + copy, absl::StrFormat("cat '%s' >%s", weights, copy))});
  run.AtMost("load_ms", kOurs, "cat", 1.5);

  const auto worker = [&](const std::string& name) {
    return Side{name, std::bind_front(
                          NumbersPrintedBy,
                          absl::StrFormat("%s %s '%s' '%s'", Variable("TENSORBROKER_BENCH_WORKER"),
                                          name, daemon.dir(), weights))};
  };
  run.Compare("further_worker_ms", run.quick() ? 1 : 3, {worker(kOurs), worker("safetensors")});
  run.AtMost("further_worker_ms", kOurs, "safetensors", 1);
}

void MeasureLoader(Run& run) {
  const Daemon daemon;
  for (const auto& [kind, least] : {std::pair("images", 4), std::pair("tiny", 1)}) {
    const auto side = [&daemon, kind = kind](const std::string& name) {
      return Side{name, std::bind_front(
                            NumbersPrintedBy,
                            absl::StrFormat("%s %s %s '%s'", Variable("TENSORBROKER_BENCH_LOADER"),
                                            name, kind, daemon.dir()))};
    };
    const std::string key = absl::StrFormat("loader_%s_us", kind);
    run.Compare(key, run.quick() ? 1 : 3, {side(kOurs), side("torch")});
    run.AtLeast(key, "torch", kOurs, least);
  }
}

void MeasureLargeSets(Run& run) {
  const Daemon daemon;
  const auto side = [&daemon](int count) {
    const auto round = [&daemon, count] {
      const Client client = daemon.Connect();
      LayoutSpec spec;
      for (int index = 0; index < count; ++index) {
        spec.tensors.push_back(
            {.dtype = DType::kBfloat16,
             .shape = {8, 8},
             .name = absl::StrFormat("model.layers.%d.mlp.up_proj.weight", index)});
      }
      Must(Must(client.CreateSet(spec)).Bind("set"));
      Samples millis;
      while (millis.size() < 9) {
        const int64_t start = NowNanos();
        const TensorSet set = Must(client.OpenSet("set"));
        for (const TensorSpec& tensor : spec.tensors) Must(set.tensor(tensor.name));
        millis.push_back(MillisSince(start));
      }
      return millis;
    };
    return Side{std::to_string(count), [round] { return InChild(round); }};
  };
  run.Compare("open_set_ms", run.quick() ? 1 : 9, {side(10'000), side(1'000)});
  run.AtMost("open_set_ms", "10000", "1000", 12);
}

const Section kLoaderSection("loader", MeasureLoader);
const Section kModelSection("model", MeasureModel);
const Section kLargeSetSection("large_set", MeasureLargeSets);

}  // namespace

}  // namespace tensorbroker::bench
