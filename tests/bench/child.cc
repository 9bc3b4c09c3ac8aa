#include "tests/bench/child.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>

#include <fstream>

#include "absl/strings/str_format.h"

namespace tensorbroker::bench {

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

Child::Child(const Body& body)
    : process_(test::Process::Fork([&body] {
        const Report report{fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)};
        dup2(STDERR_FILENO, STDOUT_FILENO);
        body(report);
      })) {}

Samples Child::Next() const {
  const auto read = [this](void* data, size_t size) {
    if (process_.Read(size).copy(static_cast<char*>(data), size) != size)
      throw std::runtime_error("a child process failed");
  };
  size_t count = 0;
  read(&count, sizeof count);
  Samples samples(count);
  read(samples.data(), count * sizeof(double));
  return samples;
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
