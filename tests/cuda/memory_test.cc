// The kind of memory "cuda": its size, its GPU, and copies to and from it.

#include <fcntl.h>

#include <random>
#include <vector>

#include "tensorbroker/dlpack.h"
#include "tests/cuda/gpu.h"
#include "tests/guest/devices.h"

namespace tensorbroker::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

const AllocateOptions kOnGpu = {.memory = {"cuda"}};

class CudaMemoryTest : public DeviceTest {
 protected:
  CudaMemoryTest()
      : DeviceTest(
            R"(memory { kind: "cuda:0" budget_mib: 8 } placement { device: "gpu" memory: "cuda" })") {
  }
};

std::vector<uint8_t> BytesOf(const Tensor& tensor) {
  std::vector<uint8_t> bytes(tensor.byte_size());
  Must(tensor.CopyTo(bytes.data(), bytes.size()));
  return bytes;
}

TEST_F(CudaMemoryTest, ItIsChargedByTheGranuleAndPlacedByTheConfig) {
  std::vector<TensorSet> sets;
  while (sets.size() < 4) {
    sets.push_back(Must(
        client_.CreateSet({.tensors = {Bytes(1)}, .buffers = {{.device = {DeviceType::kGpu}}}})));
  }
  EXPECT_EQ(sets[0].memory(), "cuda");
  Restart();
  EXPECT_EQ(daemon_.Stats().by_memory(0).bytes(), 8 << 20);
  EXPECT_ERROR(client_.CreateTensor(Bytes(1), {.memory = {"cuda:0"}}), kResourceExhausted, "cuda");
  EXPECT_EQ(Must(client_.CreateTensor(Bytes(1), {.memory = {"cuda", "shm"}})).memory(), "shm");
  EXPECT_ERROR(client_.CreateTensor(Bytes(1), {.memory = {"cuda:63"}}), kFailedPrecondition,
               "GPU 63");
}

TEST_F(CudaMemoryTest, TheCpuCannotMapItAndAReaderCannotWriteIt) {
  const Tensor tensor = Must(client_.CreateTensor(Bytes(8), kOnGpu));
  EXPECT_ERROR(tensor.Map(MapMode::kRead), kFailedPrecondition, "Clone it to the host");
  const Tensor reader = Must(client_.Redeem(Must(tensor.Share())));
  EXPECT_ERROR(GetCudaPointer(reader, MapMode::kWrite), kPermissionDenied, "read-only");
  EXPECT_ERROR(reader.CopyFrom(tensor), kPermissionDenied, "read-only");
  EXPECT_ERROR(reader.Clear(), kPermissionDenied, "read-only");
  EXPECT_ERROR(reader.set().Clear(), kPermissionDenied, "read-only");
  EXPECT_EQ(Must(reader.Clone()).memory(), "shm");
}

// The same copies between random views, on the GPU and on the host.
TEST_F(CudaMemoryTest, CopiesBetweenViewsGiveWhatTheHostsDo) {
  std::mt19937 random(1);
  for (const DType dtype : {DType::kUint16, DType::kUint4}) {
    const TensorSpec spec = {.dtype = dtype, .shape = {90, 90}};
    std::vector<Tensor> mixed, host;
    for (int index = 0; index < 3; ++index) {
      host.push_back(Must(Tensor::CreateLocal(spec)));
      for (std::byte& each : Must(host.back().Map(MapMode::kWrite)).bytes())
        each = static_cast<std::byte>(random());
      mixed.push_back(Must(index == 0 ? host.back().Clone() : client_.Clone(host.back(), kOnGpu)));
    }
    for (int round = 0; round < 150; ++round) {
      const int64_t side = random() % 8 == 0 ? 90 : 1 + static_cast<int64_t>(random() % 80);
      const auto pick = [&] {
        const size_t which = random() % 3;
        const auto start = static_cast<int64_t>(random() % (91 - side)) / 2 * 2;
        const bool turned = dtype != DType::kUint4 && random() % 3 == 0;
        return [=](const std::vector<Tensor>& tensors) {
          const Tensor view = Must(
              Must(tensors[which].Slice(0, start, start + side)).Slice(1, start, start + side));
          return turned ? Must(view.Transpose({1, 0})) : view;
        };
      };
      const auto from = pick();
      const auto to = pick();
      for (const auto* tensors : {&mixed, &host})
        Must(round % 10 == 9 ? to(*tensors).Clear() : to(*tensors).CopyFrom(from(*tensors)));
      for (int index = 0; index < 3; ++index)
        ASSERT_EQ(BytesOf(mixed[index]), BytesOf(host[index])) << round;
    }
  }
}

TEST_F(CudaMemoryTest, ADlpackTensorGoesOutAndComesBackOnTheGpu) {
  const Tensor tensor = Must(client_.CreateTensor(Bytes(4), kOnGpu));
  Must(tensor.CopyFrom("\1\2\3\4", 4));
  const Tensor view = Must(tensor.Slice(0, 1, 4, 2));
  const Tensor imported = Must(ImportDlpack(Must(ExportDlpack(view))));
  EXPECT_EQ(Must(GetCudaPointer(imported, MapMode::kRead)).data,
            Must(GetCudaPointer(view, MapMode::kRead)).data);
  EXPECT_THAT(BytesOf(Must(client_.Clone(imported, kOnGpu))), ElementsAre(2, 4));
}

TB_ROLE(SayWhichGpu) {
  const auto pointer = GetCudaPointer(Must(Connect().Open("t")), MapMode::kRead);
  Say(pointer.ok() ? std::to_string(pointer->device) : pointer.status().ToString());
}

TEST_F(CudaMemoryTest, AGpuIsFoundWhateverNumberAProcessGivesIt) {
  if (HasRealGpu()) GTEST_SKIP() << "this needs the stand-in's two GPUs";
  const Tensor second = Must(client_.CreateSet({.tensors = {Bytes(2)},
                                                .buffers = {{.device = {DeviceType::kGpu, 1}}}}))
                            .tensor()
                            .value();
  EXPECT_EQ(second.memory(), "cuda:1");
  Must(second.CopyFrom("\7\6", 2));
  EXPECT_THAT(BytesOf(Must(client_.Clone(second, kOnGpu))), ElementsAre(7, 6));
  Must(second.Bind("t"));
  EXPECT_EQ(Spawn("SayWhichGpu").ReadLine(), "1");
  EXPECT_EQ(Spawn("SayWhichGpu", {}, {.environment = {"CUDA_VISIBLE_DEVICES=1"}}).ReadLine(), "0");
  EXPECT_THAT(Spawn("SayWhichGpu", {}, {.environment = {"CUDA_VISIBLE_DEVICES=0"}}).ReadLine(),
              HasSubstr("check CUDA_VISIBLE_DEVICES"));
}

TEST_F(CudaMemoryTest, APeersKernelCanReadIt) {
  int is_peer = 0;
  Must(cuda::Load());
  cuda::Api().cuDeviceCanAccessPeer(&is_peer, 0, 1);
  if (is_peer == 0) GTEST_SKIP() << "this needs two GPUs that are peers";
  CudaGpu first;
  const Tensor on_second = Must(client_.CreateTensor(Bytes(8), {.memory = {"cuda:1"}}));
  const uint64_t value = 7;
  Must(on_second.CopyFrom(&value, sizeof value));
  first.StartSum(on_second);
  EXPECT_EQ(first.Mean(), value);
}

TEST_F(CudaMemoryTest, AForkedChildKeepsNoDescriptorOfItAndDoesNotCloseOneTwice) {
  Tensor tensor = Must(client_.CreateTensor(Bytes(8), kOnGpu));
  const int fd = Must(Must(tensor.shared_buffer()).fd());
  Process child = Process::Fork([&] {
    Say(fcntl(fd, F_GETFD) == -1 ? "closed" : "open");
    dup2(STDIN_FILENO, fd);
    tensor = {};
    Say(fcntl(fd, F_GETFD) == -1 ? "closed" : "open");
  });
  EXPECT_EQ(child.ReadLine(), "closed");
  EXPECT_EQ(child.ReadLine(), "open");
  EXPECT_EQ(child.Wait(), 0);
  EXPECT_EQ(BytesOf(tensor), std::vector<uint8_t>(8));
}

TEST_F(CudaMemoryTest, TbctlLoadsShowsAndSavesAModelAndAFrame) {
  const std::string script = R"sh(set -ex; PATH=$1:$PATH; cd "$2"; tb() { tbctl --timeout 60 "$@"; }
    echo abc >in; tb put t in; tb save t in.safetensors
    tb load --memory cuda m in.safetensors; tb save m out.safetensors; cmp {in,out}.safetensors
    tb show m | grep -E '97 +98 +99'; tb rm m
    tb pub --memory cuda --depth 1 --loans 1 --slots 4 --subscribers 1 --count 1 s in &
    tb sub s --out out; wait; cmp in out
    tb doctor | grep -E '^shm in cuda +ok')sh";
  Process shell({"bash", "-c", script, "bash", ProgramPath(""), daemon_.Scratch("")},
                {.merge_stderr = true});
  const std::string output = shell.ReadAll();
  EXPECT_EQ(shell.Wait(), 0) << output;
}

}  // namespace

}  // namespace tensorbroker::test
