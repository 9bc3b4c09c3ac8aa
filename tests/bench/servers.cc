#include "tests/bench/servers.h"

#include <fcntl.h>

#include <cstdlib>
#include <filesystem>

namespace tensorbroker::bench {

Daemon::Daemon() : dir_(std::filesystem::temp_directory_path() / "tensorbroker-bench-XXXXXX") {
  if (mkdtemp(dir_.data()) == nullptr) Must(SystemError("mkdtemp"));
  const std::filesystem::path program =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("tensorbrokerd");
  process_.emplace(
      [&](const Child::Report&) {
        const UniqueFd log(creat((dir_ + "/log").c_str(), 0600));
        dup2(log.get(), STDERR_FILENO);
        dup2(log.get(), STDOUT_FILENO);
        execl(program.c_str(), "tensorbrokerd", "--runtime-dir", dir_.c_str(), nullptr);
      },
      SIGTERM);
  InChild([this] {
    Must(Connect().ListNames());
    return Samples();
  });
}

Daemon::~Daemon() {
  process_.reset();
  std::error_code ignored;
  std::filesystem::remove_all(dir_, ignored);
}

Roudi::Roudi() {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) Must(SystemError("pipe"));
  output_ = UniqueFd(ends[0]);
  {
    const UniqueFd writer(ends[1]);
    process_.emplace(
        [&](const Child::Report&) {
          dup2(writer.get(), STDOUT_FILENO);
          dup2(writer.get(), STDERR_FILENO);
          execl(TENSORBROKER_ROUDI, "iox-roudi", "--log-level", "error", nullptr);
        },
        SIGTERM);
  }
  std::string said;
  for (char next = 0; !said.ends_with("RouDi is ready for clients"); said += next) {
    if (read(output_.get(), &next, 1) != 1) {
      throw std::runtime_error("iox-roudi did not start; stop any other one. It said: " + said);
    }
  }
}

}  // namespace tensorbroker::bench
