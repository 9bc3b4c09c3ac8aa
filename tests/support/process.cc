#include "tests/support/process.h"

#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <charconv>
#include <chrono>
#include <cstring>
#include <filesystem>
#include <iostream>
#include <stdexcept>
#include <thread>

#include "shm/os/clock.h"
#include "tests/support/must.h"

namespace tensorbroker::test {
namespace {

constexpr int kPatienceSeconds = 60;
constexpr size_t kPidRoom = 16;  // The child must not allocate.

std::vector<char*> Pointers(const Args& strings) {
  std::vector<char*> pointers;
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

Args EnvironmentWith(const Args& added) {
  Args all = added;  // getenv takes the first.
  for (char** entry = environ; *entry != nullptr; ++entry) all.emplace_back(*entry);
  for (std::string& entry : all) entry.append(kPidRoom, '\0');
  return all;
}

[[noreturn]] void Execute(const SpawnOptions& options, char** argv, char** envp) {
  if (options.merge_stderr) dup2(STDOUT_FILENO, STDERR_FILENO);
  if (options.set_up) options.set_up();
  // Another user may be unable to reach the build folder by its path.
  const int program = options.uid ? open(argv[0], O_PATH | O_CLOEXEC) : -1;
  for (char** entry = envp; *entry != nullptr; ++entry) {
    char* const mark = std::strstr(*entry, "=$$");
    if (mark != nullptr && mark[3] == '\0')
      *std::to_chars(mark + 1, mark + kPidRoom, getpid()).ptr = 0;
  }
  if (options.uid && (setgroups(options.groups.size(), options.groups.data()) != 0 ||
                      setgid(*options.uid) != 0 || setuid(*options.uid) != 0)) {
    _exit(126);
  }
  prctl(PR_SET_PDEATHSIG, options.death_signal);  // Only now, since a change of user clears it.
  if (program >= 0) fexecve(program, argv, envp);
  execvpe(argv[0], argv, envp);
  _exit(127);
}

}  // namespace

bool Process::StartChild() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    Must(SystemError("socketpair"));
  channel_ = UniqueFd(ends[0]);
  const UniqueFd theirs(ends[1]);
  pid_ = fork();
  if (pid_ < 0) Must(SystemError("fork"));
  if (pid_ > 0) return false;
  dup2(theirs.get(), STDIN_FILENO);
  dup2(theirs.get(), STDOUT_FILENO);
  return true;
}

Process::Process(const Args& command, const SpawnOptions& options) {
  const Args environment = EnvironmentWith(options.environment);
  std::vector<char*> argv = Pointers(command);
  std::vector<char*> envp = Pointers(environment);
  if (StartChild()) Execute(options, argv.data(), envp.data());
}

Process Process::Fork(const std::function<void()>& body) {
  Process process;
  if (!process.StartChild()) return process;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    body();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    _exit(1);
  }
  std::exit(0);  // Not _exit: iceoryx says goodbye to its daemon in a static's destructor.
}

Process::Process(Process&& other) noexcept { *this = std::move(other); }

Process& Process::operator=(Process&& other) noexcept {
  std::swap(pid_, other.pid_);
  std::swap(channel_, other.channel_);
  std::swap(unread_, other.unread_);
  return *this;
}

Process::~Process() {
  if (pid_ <= 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

bool Process::ended() const {
  siginfo_t info{};
  return pid_ > 0 && waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) == 0 &&
         info.si_pid != 0;
}

bool Process::ReadMore() {
  pollfd readable{channel_.get(), POLLIN, 0};
  if (TEMP_FAILURE_RETRY(poll(&readable, 1, kPatienceSeconds * 1000)) == 0) {
    throw std::runtime_error("the child has gone quiet, after: " + unread_);
  }
  std::array<char, 4096> bytes{};
  const ssize_t count = read(channel_.get(), bytes.data(), bytes.size());
  if (count > 0) unread_.append(bytes.data(), count);
  return count > 0;
}

std::string Process::ReadLine() {
  size_t end = 0;
  while ((end = unread_.find('\n')) == std::string::npos) {
    if (!ReadMore()) throw std::runtime_error("the child's output has ended, after: " + unread_);
  }
  std::string line = unread_.substr(0, end);
  unread_.erase(0, end + 1);
  return line;
}

std::string Process::Read(size_t count) {
  while (unread_.size() < count && ReadMore()) {
  }
  std::string bytes = unread_.substr(0, count);
  unread_.erase(0, count);
  return bytes;
}

std::string Process::ReadAll() {
  while (ReadMore()) {
  }
  return std::exchange(unread_, {});
}

void Process::WriteLine(const std::string& line) const {
  send(channel_.get(), (line + "\n").data(), line.size() + 1, MSG_NOSIGNAL);
}

void Process::CloseInput() { shutdown(channel_.get(), SHUT_WR); }

void Process::Signal(int signal) const {
  if (pid_ > 0) kill(pid_, signal);
}

void Process::Stop() const {
  Signal(SIGSTOP);
  siginfo_t info{};
  waitid(P_PID, pid_, &info, WSTOPPED | WEXITED | WNOWAIT);
}

int Process::Wait() {
  int status = 0;
  if (pid_ <= 0 || !Eventually([&] { return waitpid(pid_, &status, WNOHANG) == pid_; })) {
    throw std::runtime_error("the child has not exited, or was waited for already");
  }
  pid_ = -1;
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int Process::Kill(int signal) {
  Signal(signal);
  return Wait();
}

std::vector<std::string> OpenFiles(pid_t pid) {
  std::vector<std::string> files;
  for (const auto& fd :
       std::filesystem::directory_iterator("/proc/" + std::to_string(pid) + "/fd")) {
    std::error_code closed;
    files.push_back(std::filesystem::read_symlink(fd, closed));
  }
  return files;
}

std::string ProgramPath(const std::string& name) {
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename(name);
}

void Say(const std::string& line) { std::cout << line << '\n' << std::flush; }

std::string Listen() {
  std::string line;
  std::getline(std::cin, line);
  return line;
}

bool Eventually(const std::function<bool()>& condition) {
  const Deadline deadline = Deadline::After(absl::Seconds(kPatienceSeconds));
  while (!condition()) {
    if (deadline.passed()) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

}  // namespace tensorbroker::test
