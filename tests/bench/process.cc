#include "tests/bench/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <fstream>
#include <iostream>

#include "absl/strings/str_format.h"

namespace tensorbroker::bench {
namespace {

constexpr int kPatienceMs = 60'000;

// False at the end of the pipe.
bool ReadExactly(int fd, void* data, size_t size) {
  for (size_t done = 0; done < size;) {
    pollfd readable = {.fd = fd, .events = POLLIN};
    if (poll(&readable, 1, kPatienceMs) != 1) throw std::runtime_error("a child process hangs");
    const ssize_t count = read(fd, static_cast<char*>(data) + done, size - done);
    if (count <= 0) return false;
    done += count;
  }
  return true;
}

}  // namespace

void Child::Report::operator()(const Samples& samples) const {
  const size_t count = samples.size();
  if (write(fd, &count, sizeof count) < 0 ||
      write(fd, samples.data(), count * sizeof(double)) < 0) {
    Must(SystemError("write"));
  }
}

void PinToCore(uint32_t index) {
  cpu_set_t allowed;
  if (sched_getaffinity(getppid(), sizeof allowed, &allowed) != 0) Must(SystemError("affinity"));
  const uint32_t rest = CPU_COUNT(&allowed) - 1;
  uint32_t skip = index == 0 || rest == 0 ? 0 : 1 + (index - 1) % rest;
  int core = 0;
  while (!CPU_ISSET(core, &allowed) || skip-- > 0) ++core;
  CPU_ZERO(&allowed);
  CPU_SET(core, &allowed);
  if (sched_setaffinity(0, sizeof allowed, &allowed) != 0) Must(SystemError("affinity"));
}

double ResidentMebibytes(pid_t pid) {
  double total = 0, resident = 0;
  if (!(std::ifstream(absl::StrFormat("/proc/%d/statm", pid)) >> total >> resident)) {
    throw std::runtime_error("cannot read a daemon's memory use");
  }
  return resident * getpagesize() / (1 << 20);
}

void UseAllDescriptors() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

Child::Child(const Body& body, int stop_signal) : stop_signal_(stop_signal) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) Must(SystemError("pipe"));
  reports_ = UniqueFd(ends[0]);
  const UniqueFd writer(ends[1]);
  pid_ = fork();
  if (pid_ < 0) Must(SystemError("fork"));
  if (pid_ > 0) return;

  prctl(PR_SET_PDEATHSIG, stop_signal);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  try {
    body({writer.get()});
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    _exit(1);
  }
  // Not _exit: iceoryx says goodbye to RouDi in a static's destructor.
  exit(0);
}

Child::~Child() {
  kill(pid_, stop_signal_);
  waitpid(pid_, nullptr, 0);
}

Samples Child::Next() const {
  size_t count = 0;
  if (ReadExactly(reports_.get(), &count, sizeof count)) {
    Samples samples(count);
    if (ReadExactly(reports_.get(), samples.data(), count * sizeof(double))) return samples;
  }
  throw std::runtime_error("a child process failed");
}

void Child::AwaitHangUp() const {
  for (char ignored = 0; ReadExactly(reports_.get(), &ignored, 1);) {
  }
}

Child CoresAwake::Spinner(uint32_t core) {
  return Child([core](const Child::Report&) {
    PinToCore(core);
    const sched_param none = {};
    if (sched_setscheduler(0, SCHED_IDLE, &none) != 0) Must(SystemError("sched_setscheduler"));
    while (true) sched_yield();
  });
}

Child::Body Pinned(uint32_t core, Child::Body body) {
  return [core, body = std::move(body)](const Child::Report& report) {
    PinToCore(core);
    body(report);
  };
}

Child::Body Executing(std::string command) {
  return [command = "exec " + std::move(command)](const Child::Report& report) {
    dup2(report.fd, STDOUT_FILENO);
    execl("/bin/sh", "sh", "-c", command.c_str(), nullptr);
    Must(SystemError("exec"));
  };
}

Samples InChild(const std::function<Samples()>& body) {
  const Child child([&body](const Child::Report& report) { report(body()); });
  Samples samples = child.Next();
  child.AwaitHangUp();
  return samples;
}

Samples NumbersPrintedBy(const std::string& command) {
  FILE* const output = popen(command.c_str(), "re");
  if (output == nullptr) throw std::runtime_error("cannot start a shell");
  Samples samples;
  for (double number = 0; std::fscanf(output, "%lf", &number) == 1;) samples.push_back(number);
  if (pclose(output) != 0) {
    throw std::runtime_error("this failed: " + command.substr(0, command.find('\n')));
  }
  return samples;
}

}  // namespace tensorbroker::bench
