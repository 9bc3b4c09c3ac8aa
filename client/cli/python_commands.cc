// record, replay and bridge, which are in the Python package.

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/cli/commands.h"
#include "shm/os/errors.h"
#include "shm/text.h"

namespace tensorbroker::cli {
namespace {

std::vector<char*> Pointers(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

bool SucceedsQuietly(std::vector<std::string> command) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const int error = posix_spawnp(&child, command[0].c_str(), &actions, nullptr,
                                 Pointers(command).data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  int status = 0;
  return error == 0 && waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace

absl::Status HandToPython(const std::string& name, std::vector<std::string> arguments) {
  const char* const chosen = std::getenv("TENSORBROKER_PYTHON");
  const std::string python = chosen != nullptr && *chosen != '\0' ? chosen : "python3";
  setenv("PYTHONSAFEPATH", "1", 1);  // Or a numpy.py in the working directory would be imported.
  if (!SucceedsQuietly({python, "-c", "import tensorbroker.__main__"})) {
    return absl::FailedPreconditionError(
        absl::StrCat(name, " is in the Python package, which ", Quote(python),
                     " cannot import; in a checkout, run pip install '.[",
                     name == "bridge" ? "bridge" : "record",
                     "]', or set TENSORBROKER_PYTHON to a Python that has it"));
  }
  arguments.insert(arguments.begin(), {python, "-m", "tensorbroker"});
  execvp(python.c_str(), Pointers(arguments).data());
  return SystemError("running " + Quote(python));
}

}  // namespace tensorbroker::cli
