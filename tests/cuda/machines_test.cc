// GPUs and drivers that differ from the usual ones, as the stand-in's variables make them.

#include <future>

#include "shm/cuda/device.h"
#include "tests/cuda/gpu.h"
#include "tests/guest/devices.h"

namespace tensorbroker::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

constexpr char kAttributes[] = "CUDA_STAND_IN_ATTRIBUTES";

class CudaMachineTest : public testing::Test {
 protected:
  void SetUp() override { SKIP_ON_A_REAL_GPU(); }
};

struct Machine {
  Machine(const char* name, const std::string& value, const std::string& config = "")
      : variable(name, value), daemon({.config = config, .store_size = 256, .as_root = true}) {}

  absl::StatusOr<Tensor> Create(std::vector<std::string> kinds, int64_t bytes = 8) const {
    return client.CreateTensor(Bytes(bytes), {.memory = std::move(kinds)});
  }

  const ScopedVariable variable;
  TestDaemon daemon;
  const Client client = Connect();
};

TEST_F(CudaMachineTest, WithNoDriverTheDoctorSaysSo) {
  if (Process({"sh", "-c", "PATH=$PATH:/sbin; ldconfig -p | grep -q libcuda.so.1"}).Wait() == 0)
    GTEST_SKIP() << "this needs a machine with no driver";
  const Machine machine("LD_LIBRARY_PATH", "");
  EXPECT_THAT(AskTheDoctor(),
              ContainsRegex("cuda +no +CUDA needs NVIDIA's driver, and libcuda.so.1"));
}

TEST_F(CudaMachineTest, EachWayInWhichADeviceIsDeniedNamesTheDropIn) {
  for (const char* error : {"100", "304", "999"}) {
    const Machine machine("CUDA_STAND_IN_INIT_ERROR", error);
    EXPECT_ERROR(machine.Create({"cuda"}), kFailedPrecondition, "gpu.conf") << error;
  }
}

TEST_F(CudaMachineTest, TheDoctorPrintsWhatDecidesEachChoice) {
  const Machine machine(kAttributes, "20=3 88=1 113=0");
  const std::string findings = AskTheDoctor();
  EXPECT_THAT(
      findings,
      HasSubstr("warning: Stand-in GPU 1, 4.0 GiB; integrated (18) = 0; compute mode (20) = 3; "
                "pageable access (88) = 1; host page tables (100) = 0; virtual memory (102) = 1; "
                "descriptors (103) = 1; "
                "RDMA (110) = 1; read-only register (113) = 0; "));
  EXPECT_THAT(findings, ContainsRegex("gpu 1 .*gpu 0 is a peer"));
  EXPECT_THAT(findings, ContainsRegex("cuda waits +ok +by cuMemFree"));
}

TEST_F(CudaMachineTest, AnIntegratedGpuGetsCudaMemoryIfItCanExportAndElseTheNextKind) {
  EXPECT_EQ(Must(Machine(kAttributes, "18=1").Create({"cuda", "shm"})).memory(), "cuda");
  const Machine machine(kAttributes, "18=1 103=0 113=0");
  EXPECT_EQ(Must(machine.Create({"cuda", "shm"})).memory(), "shm");
  const std::string findings = AskTheDoctor();
  EXPECT_THAT(findings, HasSubstr("cannot export its memory; list shm after cuda"));
  EXPECT_THAT(findings, HasSubstr("warning: Stand-in GPU 0 cannot register read-only memory"));
}

TEST_F(CudaMachineTest, AGpuThatReadsPageableMemoryNeedNotRegisterAReaders) {
  const Machine machine(kAttributes, "88=1 113=0");
  CudaGpu gpu;
  const Tensor tensor = Must(machine.Create({"shm"}));
  gpu.Fill(tensor, 9);
  const Tensor reader = Must(machine.client.Redeem(Must(tensor.Share())));
  gpu.StartSum(reader);
  EXPECT_EQ(gpu.Mean(), 9);
}

TB_ROLE(UseTheOnlyContext) {
  const Client client = Connect();
  Must(Must(client.Open("t")).Clone());
  EXPECT_ERROR(client.CreateTensor(Bytes(8), {.memory = {"cuda"}}), kFailedPrecondition,
               "exclusive mode");
}

TEST_F(CudaMachineTest, InExclusiveModeTheDaemonLeavesTheGpuToItsClient) {
  const Machine machine(kAttributes, "20=3");
  Must(Must(machine.Create({"cuda"})).Bind("t"));
  EXPECT_EQ(Spawn("UseTheOnlyContext").Wait(), 0);
  EXPECT_OK(machine.Create({"cuda"}));
}

TEST_F(CudaMachineTest, GpusThatAreNoPeersEachUseTheirOwnMemory) {
  const Machine machine("CUDA_STAND_IN_NO_PEERS", "1");
  const Tensor first = Must(machine.Create({"cuda"}, 1)),
               second = Must(machine.Create({"cuda:1"}, 1));
  Must(first.CopyFrom("x", 1));
  Must(second.CopyFrom(first));
  char copied = 0;
  Must(second.CopyTo(&copied, 1));
  EXPECT_EQ(copied, 'x');
}

TEST_F(CudaMachineTest, MemoryIsMadeForRdmaWhereTheGpuAllowsThat) {
  const CudaGpu gpu;
  for (const int supported : {0, 1}) {
    const Machine machine(kAttributes, "110=" + std::to_string(supported));
    const Tensor tensor = Must(machine.Create({"cuda"}));
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes the number in a pointer.
    void* const fd = reinterpret_cast<void*>(intptr_t{Must(Must(tensor.shared_buffer()).fd())});
    cuda::AllocationProperties properties;
    Must(cuda::InContext(gpu.context(), [&] {
      cuda::Handle handle = 0;
      Must(TB_CUDA(cuMemImportFromShareableHandle, &handle, fd, cuda::kHandleFileDescriptor));
      EXPECT_EQ(gpu.driver().cuMemGetAllocationPropertiesFromHandle(&properties, handle), 0);
      return TB_CUDA(cuMemRelease, handle);
    }));
    EXPECT_EQ(properties.rdma_capable, supported);
  }
}

constexpr int64_t kMiB = 1 << 20;

TEST_F(CudaMachineTest, ADiscreteGpuHasABudgetOfItsOwnEvenAfterARestart) {
  Machine machine("CUDA_STAND_IN_MIB", "16", "budget_mib: 4");
  const Tensor on_gpu = Must(machine.Create({"cuda"}, 16 * kMiB));
  machine.daemon.Kill();
  machine.daemon.Start();
  EXPECT_ERROR(machine.Create({"cuda"}, 1), kResourceExhausted, "16.0 MiB of the GPU");
  const v1::Stats stats = machine.daemon.Stats();
  EXPECT_EQ(stats.charged_bytes(), 0);
  EXPECT_EQ(stats.by_memory(0).budget_bytes(), 16 * kMiB);
  const Tensor on_host = Must(machine.Create({"cuda", "shm"}, 4 * kMiB));
  EXPECT_EQ(on_host.memory(), "shm");
  EXPECT_ERROR(machine.Create({"shm"}, 1), kResourceExhausted, "the largest holders have 4.0 MiB");
  EXPECT_OK(machine.Create({"cuda:1"}, 16 * kMiB));
}

TEST_F(CudaMachineTest, APoolOnADiscreteGpuMayBeLargerThanTheHostsBudget) {
  const Machine machine(kAttributes, "18=0", "budget_mib: 4");
  Publisher publisher = Must(
      machine.client.CreateStream("s", {.layout = LayoutOf(Bytes(6 * kMiB)), .memory = {"cuda"}}));
  Subscriber frames = Must(machine.client.Subscribe("s"));
  Must(publisher.Publish(Must(publisher.Acquire(kPatience))));
  EXPECT_OK(Must(frames.Receive(kPatience)).Bind("kept"));
}

TEST_F(CudaMachineTest, TheConfigStillLimitsADiscreteGpuAndEachUserOfIt) {
  const Machine machine(
      kAttributes, "18=0",
      R"(budget_mib: 2 memory { kind: "cuda" budget_mib: 6 } each_user { budget_mib: 8 })");
  const Tensor first = Must(machine.Create({"cuda"}, 6 * kMiB));
  EXPECT_ERROR(machine.Create({"cuda"}, 1), kResourceExhausted, "memory.budget_mib");
  const Tensor second = Must(machine.Create({"cuda:1"}, 2 * kMiB));
  EXPECT_ERROR(machine.Create({"cuda:1"}, 1), kResourceExhausted, "each_user.budget_mib");
  EXPECT_OK(machine.Create({"shm"}, 2 * kMiB));
}

TEST_F(CudaMachineTest, OnlyAnIntegratedGpusMemoryCountsAsTheHosts) {
  const std::string none_free = "keep_free_mib: 16000000";
  EXPECT_OK(Machine(kAttributes, "18=0", none_free).Create({"cuda"}));
  EXPECT_ERROR(Machine(kAttributes, "18=1", none_free).Create({"cuda"}), kResourceExhausted,
               "keep_free_mib");
  const Machine machine(kAttributes, "18=1", "budget_mib: 4");
  const Tensor on_gpu = Must(machine.Create({"cuda"}, 4 * kMiB));
  EXPECT_ERROR(machine.Create({"cuda"}, 1), kResourceExhausted, "the daemon's budget");
  EXPECT_ERROR(machine.Create({"shm"}, 1), kResourceExhausted, "the daemon's budget");
}

TB_ROLE(SynchronizeBehindAGate) {
  CudaGpu gpu;
  const Tensor tensor = Must(Connect().CreateTensor(Bytes(8), {.memory = {"cuda"}}));
  gpu.CloseGate();
  gpu.Fill(tensor, 3);
  auto waited = std::async(std::launch::async, [&] { return SynchronizeCuda(tensor.set()); });
  EXPECT_EQ(waited.wait_for(std::chrono::milliseconds(300)), std::future_status::timeout);
  gpu.OpenGate();
  EXPECT_OK(waited.get());
}

TEST_F(CudaMachineTest, KernelsAreWaitedForEvenWhereFreeingDoesNotWait) {
  const Machine machine("CUDA_STAND_IN_HASTY_FREE", "1");
  EXPECT_EQ(Spawn("SynchronizeBehindAGate").Wait(), 0);
  EXPECT_THAT(AskTheDoctor(), ContainsRegex("cuda waits +ok +warning: by cuCtxSynchronize"));
}

}  // namespace
}  // namespace tensorbroker::test
