// Real child processes, for the tests, the chaos program and the benchmark. Errors throw.

#ifndef TENSORBROKER_TESTS_SUPPORT_PROCESS_H_
#define TENSORBROKER_TESTS_SUPPORT_PROCESS_H_

#include <sys/types.h>

#include <csignal>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "shm/os/unique_fd.h"

namespace tensorbroker::test {

using Args = std::vector<std::string>;

#ifdef TENSORBROKER_SANITIZED
inline constexpr bool kSanitized = true;
#else
inline constexpr bool kSanitized = false;
#endif

struct SpawnOptions {
  std::optional<uid_t> uid = {};  // Its gid too. It needs root.
  std::vector<gid_t> groups = {};
  Args environment = {};       // "NAME=value", added to ours. A value of $$ is the child's pid.
  bool merge_stderr = false;   // Read stderr with stdout; otherwise it goes to the test's.
  int death_signal = SIGKILL;  // What it gets if this process dies.
  std::function<void()> set_up = {};  // Runs between fork and exec, while still root.
};

// Its stdin and stdout are ours. It is killed when this goes, or when the test's process dies.
class Process {
 public:
  // `command[0]` is a path, or is looked up on PATH.
  explicit Process(const Args& command, const SpawnOptions& options = {});
  // A fork of this process, which runs `body` and exits with 0, or with 1 if that throws.
  static Process Fork(const std::function<void()>& body);
  Process(Process&& other) noexcept;
  Process& operator=(Process&& other) noexcept;
  ~Process();

  pid_t pid() const { return pid_; }  // Negative once it has been waited for.
  bool ended() const;                 // And is yet to be waited for.

  std::string ReadLine();  // Without its end. Throws at the end of the output, or after 60 s.
  std::string Read(size_t count);  // Fewer bytes at the end of the output.
  std::string ReadAll();
  void WriteLine(const std::string& line) const;
  void CloseInput();

  void Signal(int signal) const;
  void Stop() const;  // SIGSTOP, and waits until it has stopped.
  int Wait();         // Its exit status, or 128 plus its signal.
  int Kill(int signal = SIGKILL);

 private:
  Process() = default;

  // Forks. Only in the child is the result true, and its stdin and stdout are then the channel.
  bool StartChild();
  bool ReadMore();

  pid_t pid_ = -1;
  UniqueFd channel_;
  std::string unread_;
};

// What each descriptor of a process refers to, as /proc names it.
std::vector<std::string> OpenFiles(pid_t pid);

// The path of a program that this build made.
std::string ProgramPath(const std::string& name);

// Roles: functions of the test program that run in a process of their own.
//
//   TB_ROLE(Holder) { Tensor t = Must(Connect().Open(args[0])); Say("holding"); Listen(); }
//   Process holder = Spawn("Holder", {"weights"});
//
// A role exits with 0 if it returns, and with 1 if it throws or an EXPECT fails.
#define TB_ROLE(name)                                                              \
  static void Role##name([[maybe_unused]] const ::tensorbroker::test::Args& args); \
  [[maybe_unused]] static const bool kRegistered##name =                           \
      ::tensorbroker::test::RegisterRole(#name, Role##name);                       \
  static void Role##name([[maybe_unused]] const ::tensorbroker::test::Args& args)

bool RegisterRole(const char* name, void (*role)(const Args&));
Process Spawn(const std::string& role, const Args& args = {}, const SpawnOptions& options = {});

// In a role: writes a line to the test, and reads one, which is empty at the end of the input.
void Say(const std::string& line);
std::string Listen();

// Polls for up to 60 s.
bool Eventually(const std::function<bool()>& condition);

}  // namespace tensorbroker::test

#define SKIP_UNLESS_ROOT() \
  if (geteuid() != 0) GTEST_SKIP() << "this needs root, to run as other users or in namespaces"

#endif  // TENSORBROKER_TESTS_SUPPORT_PROCESS_H_
