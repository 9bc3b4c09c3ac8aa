// The helper's standard input is a packet socket. Each packet is a GpuJob, with a socket for its
// answer: a status code in one byte, and then the error's text, or a Backing with its descriptor.
// A packet with no socket says that the last lease has gone.

#include "daemon/memory/gpu_helper.h"

#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <optional>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "shm/cuda/device.h"
#include "shm/os/unix_socket.h"
#include "shm/status_macros.h"

namespace tensorbroker::daemon {
namespace {

constexpr char kHelperFlag[] = "--gpu-helper";
// Long enough that a burst of allocations pays for one context, which takes most of a second.
constexpr int kHelperIdleMillis = 5000;

bool program_can_help = false;

absl::StatusOr<std::array<UniqueFd, 2>> PacketSocketPair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return SystemError("socketpair");
  }
  return std::array{UniqueFd(ends[0]), UniqueFd(ends[1])};
}

// Nothing once `millis` have passed. UNAVAILABLE if the peer has hung up.
absl::StatusOr<std::optional<Packet>> AwaitPacket(int socket, int millis) {
  pollfd readable{.fd = socket, .events = POLLIN, .revents = 0};
  TEMP_FAILURE_RETRY(poll(&readable, 1, millis));
  return ReceivePacket(socket);
}

// The daemon's next packet is refused, so it starts another helper. Those that are queued remain.
void StopTakingJobs() { shutdown(STDIN_FILENO, SHUT_RD); }

// A driver's error can last as long as the process does. But where Vulkan has never worked, a new
// helper for each request would only slow the fall-back to the next kind of memory.
bool NeedsFreshProcess(const GpuJob& job, const absl::Status& outcome) {
  static std::atomic<bool> has_worked = false;
  if (outcome.ok()) has_worked = true;
  if (outcome.ok() || absl::IsResourceExhausted(outcome)) return false;
  return job.type == GpuJob::Type::kAllocateCuda ||
         (job.type == GpuJob::Type::kAllocateVulkan && has_worked);
}

void AnswerJob(const Packet& request) {
  GpuJob job;
  request.bytes.copy(reinterpret_cast<char*>(&job), sizeof job);
  const absl::StatusOr<Memory> memory = DoGpuJob(job);
  if (NeedsFreshProcess(job, memory.status())) StopTakingJobs();
  std::string answer(1, static_cast<char>(memory.status().code()));
  answer +=
      memory.ok() ? memory->backing.SerializeAsString() : std::string(memory.status().message());
  std::vector<int> fds;
  if (memory.ok() && memory->fd.valid()) fds.push_back(memory->fd.get());
  SendPacket(request.fds[0].get(), answer, fds).IgnoreError();
}

// The stop signals stay blocked, as the daemon had them, so a helper ends only after its daemon.
[[noreturn]] void ServeJobs() {
  prctl(PR_SET_NAME, "tb-gpu-helper");
  const pid_t daemon_pid = getppid();
  std::atomic<int> running = 0;
  bool leased = true;
  int patience = kHelperIdleMillis;
  while (true) {
    absl::StatusOr<std::optional<Packet>> packet = AwaitPacket(STDIN_FILENO, patience);
    if (!packet.ok()) break;
    if (!packet->has_value()) {
      if (running > 0) continue;
      // Under a lease it keeps the driver open, in case a GPU that nobody has open loses its
      // memory.
      cuda::Device::CloseAll();
      patience = -1;
      if (!leased) StopTakingJobs();
      continue;
    }
    patience = kHelperIdleMillis;
    leased = !(*packet)->fds.empty();
    if (!leased) continue;
    ++running;
    try {
      std::thread([&running, request = **std::move(packet)]() mutable {
        AnswerJob(std::exchange(request, {}));
        --running;
      }).detach();
    } catch (const std::system_error&) {
      --running;  // The daemon sees the job's socket close.
    }
  }
  // It finishes its jobs, unless the daemon has gone and nobody waits for them.
  while (running > 0 && getppid() == daemon_pid) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  _exit(0);
}

absl::StatusOr<UniqueFd> StartHelper() {
  if (!program_can_help) return absl::FailedPreconditionError("this program has no GPU helper");
  TB_ASSIGN_OR_RETURN(auto ends, PacketSocketPair());
  std::signal(SIGCHLD, SIG_IGN);  // The kernel then reaps helpers, the daemon's only children.
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int error = posix_spawn_file_actions_adddup2(&actions, ends[1].get(), STDIN_FILENO);
  std::string name = "tensorbrokerd", flag = kHelperFlag;
  const std::array<char*, 3> arguments = {name.data(), flag.data(), nullptr};
  // That path is this very program, even after an upgrade has replaced its file.
  if (error == 0)
    error = posix_spawn(nullptr, "/proc/self/exe", &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return SystemError("starting the daemon's GPU helper", error);
  return std::move(ends[0]);
}

}  // namespace

void GpuHelper::ServeIfHelper(int argc, char** argv) {
  if (argc == 2 && std::string_view(argv[1]) == kHelperFlag) ServeJobs();
  program_can_help = true;
}

absl::StatusOr<Memory> GpuHelper::Run(const GpuJob& job) {
  Memory memory;
  memory.lease = Lease();
  TB_ASSIGN_OR_RETURN(auto ends, PacketSocketPair());
  TB_RETURN_IF_ERROR(Send(job, ends[1].get()));
  ends[1] = UniqueFd();
  absl::StatusOr<std::optional<Packet>> received = AwaitPacket(ends[0].get(), -1);
  // Not UNAVAILABLE, which would tell the client that the daemon has gone.
  if (!received.ok() || !received->has_value()) {
    return absl::InternalError(
        "the daemon's GPU helper ended without an answer, as it does if the driver crashes; the "
        "next allocation starts another");
  }
  Packet& answer = **received;
  const auto code = static_cast<absl::StatusCode>(answer.bytes[0]);
  answer.bytes.erase(0, 1);
  if (code != absl::StatusCode::kOk) return absl::Status(code, answer.bytes);
  if (answer.lost_fds) return OutOfDescriptors("receiving GPU memory");
  if (!memory.backing.ParseFromString(answer.bytes)) {
    return absl::InternalError("the daemon's GPU helper gave a damaged answer");
  }
  if (!answer.fds.empty()) memory.fd = std::move(answer.fds[0]);
  return memory;
}

std::shared_ptr<void> GpuHelper::Lease() {
  {
    const std::lock_guard lock(mutex_);
    ++leases_;
  }
  return {this, [](GpuHelper* helper) {
            const std::lock_guard lock(helper->mutex_);
            if (--helper->leases_ == 0) SendPacket(helper->socket_.get(), "-").IgnoreError();
          }};
}

absl::Status GpuHelper::Send(const GpuJob& job, int answer_socket) {
  const std::string_view bytes(reinterpret_cast<const char*>(&job), sizeof job);
  const std::lock_guard lock(mutex_);
  if (socket_.valid()) {
    absl::Status sent = SendPacket(socket_.get(), bytes, {answer_socket});
    if (!absl::IsUnavailable(sent)) return sent;
  }
  TB_ASSIGN_OR_RETURN(socket_, StartHelper());
  const absl::Status sent = SendPacket(socket_.get(), bytes, {answer_socket});
  return absl::IsUnavailable(sent) ? absl::OkStatus() : sent;  // Run reports a helper that died.
}

}  // namespace tensorbroker::daemon
