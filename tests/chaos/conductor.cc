#include "tests/chaos/conductor.h"

#include <algorithm>
#include <csignal>
#include <fstream>
#include <sstream>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "tests/chaos/worker.h"
#include "tests/support/admin_client.h"

namespace tensorbroker::chaos {
namespace {

// It is only ever stopped, so its holds must last through every death of the daemon.
constexpr int kSurvivor = 0;
// A thread that is stuck must be noticed before a kill hides it.
constexpr uint64_t kKillsBetweenRollCalls = 50;

std::string NameOf(int victim) {
  return victim < kWorkers ? absl::StrCat("worker ", victim) : "the daemon";
}

// With one connection open, whose answer shows that the daemon has finished starting.
std::vector<std::string> DescriptorsOf(test::TestDaemon& daemon, v1::Admin::Stub& admin) {
  Must(test::CallStub(admin, &v1::Admin::Stub::GetStats, v1::GetStatsRequest()));
  std::vector<std::string> files = test::OpenFiles(daemon.pid());
  if (test::kSanitized) {
    // A sanitizer opens two to its symbolizer when it first matches a suppression.
    std::erase_if(files, [](const std::string& file) { return file.starts_with("pipe:"); });
  }
  return files;
}

bool HasDaemonsMemory(pid_t pid) {
  std::ostringstream names;
  names << absl::StrJoin(test::OpenFiles(pid), " ")
        << std::ifstream(absl::StrCat("/proc/", pid, "/maps")).rdbuf();
  return absl::StrContains(names.str(), "memfd:tensorbroker:");
}

}  // namespace

void Conductor::Run(uint64_t kills) {
  Start(kDaemon);
  Await("the daemon's start", [this] { return absl::StrContains(daemon_.Log(), "serving"); });
  const size_t descriptors = DescriptorsOf(daemon_, *test::AdminStub(daemon_.dir())).size();
  const std::vector<std::string> stored = Stored();
  BindLastingNames(test::Connect());
  for (int worker = 0; worker < kWorkers; ++worker) Start(worker);

  for (uint64_t done = 0; done < kills || !DidAllKindsOfWork(kills / 10);
       done = worker_kills_ + daemon_kills_) {
    Require(done < 10 * kills + 1000, "some kind of work is hardly done");
    if (done % kKillsBetweenRollCalls == 0) AwaitEveryThread();
    Strike();
  }
  AwaitEveryThread();

  DismissWorkers();
  const auto admin = test::AdminStub(daemon_.dir());
  test::Eventually(
      [&] { return DescriptorsOf(daemon_, *admin).size() == descriptors && Stored() == stored; });
  const std::vector<std::string> left = DescriptorsOf(daemon_, *admin);
  Require(left.size() == descriptors, "the daemon began with ", descriptors,
          " descriptors and has ", absl::StrJoin(left, " "));
  Require(Stored() == stored, "the store still has ", absl::StrJoin(Stored(), " "));
  Require(daemon_.Kill(SIGTERM) == 0, "the daemon did not stop cleanly");
}

bool Conductor::CanDo(int work) const {
  if (work == kHealed) return !has_store();
  if (work == kForked && arena_.scores().no_forks) return false;
  return has_store() || work >= kStreamsJoined;
}

bool Conductor::DidAllKindsOfWork(uint64_t least) const {
  for (int work = 0; work < kKindsOfWork; ++work) {
    const bool rare = work == kHealed || work == kGrown || work == kChainedViews ||
                      work == kChainedParts || work == kOutlived;
    if (CanDo(work) && arena_.scores().work[work] <= (rare ? least / 10 : least)) return false;
  }
  return terminations_ > 0 && daemon_kills_ > terminations_;
}

test::Process& Conductor::ProcessOf(int victim) {
  return victim == kDaemon ? daemon_.process() : *workers_[victim];
}

void Conductor::Start(int victim) {
  if (victim == kDaemon) return LaunchDaemon();
  arena_.scores().threads[victim] = 0;
  workers_[victim].emplace(test::Args{test::ProgramPath("chaos_worker"), daemon_.Scratch(""),
                                      absl::StrCat(victim), absl::StrCat(dice_.Any())});
}

// A SIGTERM that came before the daemon's main function would kill it, so it starts with that
// signal blocked, and finds it pending.
void Conductor::LaunchDaemon() {
  sigset_t term;
  sigemptyset(&term);
  sigaddset(&term, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &term, nullptr);
  daemon_.Launch();
  pthread_sigmask(SIG_UNBLOCK, &term, nullptr);
}

// Blows are paced by work done and not by time, so a slow machine does as much between two.
void Conductor::Strike() {
  const std::atomic<uint64_t>& work = arena_.scores().work[has_store() ? kAllocated : kPublished];
  const uint64_t wanted = work + dice_.Below(has_store() ? 4 : 200);
  Await("some work", [&] { return work >= wanted; });
  usleep(dice_.Below(1000));
  const int victim = dice_.OneIn(12) ? kDaemon : static_cast<int>(dice_.Below(kWorkers));
  const bool stop = dice_.OneIn(8);
  Await(NameOf(victim), [&] {
    return victim == kDaemon ? daemon_.process().pid() > 0 : arena_.scores().threads[victim] != 0;
  });
  if (stop) return Stop(victim);
  if (victim == kDaemon && dice_.OneIn(2)) return Terminate();
  if (victim != kSurvivor) Kill(victim);
}

void Conductor::Kill(int victim) {
  const int status = ProcessOf(victim).Kill();
  Require(status == 128 + SIGKILL, NameOf(victim), " had ended by itself, with status ", status);
  if (victim == kDaemon) {
    ++daemon_kills_;
    due_[victim] = Deadline::After(absl::Milliseconds(dice_.Below(10)));
  } else {
    ++worker_kills_;
    due_[victim].reset();
    Start(victim);
  }
}

void Conductor::Terminate() {
  daemon_.process().Signal(SIGTERM);
  const int status = daemon_.Kill(SIGCONT);  // It may be stopped, and systemd sends both too.
  Require(status == 0, "SIGTERM ended the daemon with status ", status);
  ++daemon_kills_;
  ++terminations_;
  due_[kDaemon] = Deadline::After(absl::Milliseconds(dice_.Below(10)));
}

void Conductor::Stop(int victim) {
  ProcessOf(victim).Signal(SIGSTOP);
  ++stops_;
  due_[victim] = Deadline::After(absl::Milliseconds(1 << dice_.Below(8)));
}

void Conductor::Tend() {
  Require(!arena_.scores().failed, "a worker found a promise broken");
  for (int victim = 0; victim <= kDaemon; ++victim) {
    if (victim != kDaemon && !workers_[victim]) continue;
    test::Process& process = ProcessOf(victim);
    if (process.ended()) Require(false, NameOf(victim), " ended with status ", process.Wait());
    if (!due_[victim] || !due_[victim]->passed()) continue;
    due_[victim].reset();
    process.pid() > 0 ? process.Signal(SIGCONT) : Start(victim);
  }
}

void Conductor::Await(std::string_view what, const std::function<bool()>& condition) {
  const bool came = test::Eventually([&] {
    Tend();
    return condition();
  });
  Require(came, "waited a minute for ", std::string(what));
}

void Conductor::AwaitEveryThread() {
  Await("all to run", [this] { return due_ == decltype(due_){}; });
  const Scoreboard& scores = arena_.scores();
  Await("all to load", [&] {
    return std::ranges::all_of(scores.threads, [](const auto& count) { return count != 0; });
  });
  std::vector<uint64_t> before;
  for (const auto& threads : scores.steps)
    before.insert(before.end(), threads.begin(), threads.end());
  for (size_t worker = 0; worker < kWorkers; ++worker) {
    for (size_t thread = 0; thread < scores.threads[worker]; ++thread) {
      // Two, since a new thread counts one before it has done anything.
      const uint64_t wanted = before[worker * kMostThreads + thread] + 2;
      Await(absl::StrCat("thread ", thread, " of worker ", worker),
            [&] { return scores.steps[worker][thread] >= wanted; });
    }
  }
}

void Conductor::DismissWorkers() {
  for (auto& worker : workers_) worker->WriteLine("finish");
  for (auto& worker : workers_) worker->ReadLine();
  UnbindEveryName(test::Connect());
  // While they are still connected, or their going would hide a hold that they never released.
  const testing::AssertionResult empty = daemon_.BecomesEmpty();
  Require(empty, empty.message());
  for (auto& worker : workers_) {
    Require(test::Eventually([&] { return !HasDaemonsMemory(worker->pid()); }),
            "an idle worker has the daemon's memory open or mapped");
    worker->CloseInput();
    Require(worker->Wait() == 0, "a worker did not end cleanly");
  }
}

std::string Conductor::Summary() const {
  std::string text = absl::StrFormat(
      "%d kills (%d of workers, %d of the daemon, %d of those by SIGTERM) and %d stops in %.1f s\n",
      worker_kills_ + daemon_kills_, worker_kills_, daemon_kills_, terminations_, stops_,
      absl::ToDoubleSeconds(absl::Nanoseconds(NowNanos() - began_)));
  for (int work = 0; work < kKindsOfWork; ++work) {
    if (!CanDo(work)) continue;
    absl::StrAppendFormat(&text, "%12d %s\n", arena_.scores().work[work].load(),
                          std::string(kWorkNames[work]));
  }
  return text;
}

}  // namespace tensorbroker::chaos
