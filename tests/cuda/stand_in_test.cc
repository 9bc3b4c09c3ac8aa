// The stand-in refuses what the real driver would, or the other tests would show little.

#include "shm/cuda/memory.h"
#include "tests/cuda/gpu.h"
#include "tests/support/test_daemon.h"

namespace tensorbroker::test {
namespace {

using cuda::Api;

TEST(CudaStandInTest, ItRefusesWhatTheHeaderForbids) {
  if (HasRealGpu()) GTEST_SKIP() << "a real driver need not refuse all of it";
  constexpr size_t kGranule = 2 << 20;
  CudaGpu gpu;
  const cuda::AllocationProperties properties;
  cuda::Handle handle = 0;
  EXPECT_ERROR(TB_CUDA(cuMemCreate, &handle, kGranule, &properties, 0), kFailedPrecondition,
               "INVALID_CONTEXT");
  Must(cuda::InContext(gpu.context(), [&] {
    EXPECT_ERROR(TB_CUDA(cuMemCreate, &handle, 4096, &properties, 0), kFailedPrecondition,
                 "INVALID_VALUE");
    cuda::Address address = 0;
    Must(TB_CUDA(cuMemCreate, &handle, kGranule, &properties, 0));
    Must(TB_CUDA(cuMemAddressReserve, &address, kGranule, 0, 0, 0));
    EXPECT_NE(Api().cuMemMap(address, 4096, 0, handle, 0), 0);
    Must(TB_CUDA(cuMemMap, address, kGranule, 0, handle, 0));
    char byte = 0;
    EXPECT_NE(Api().cuMemcpyDtoHAsync(&byte, address, 1, nullptr), 0);
    const cuda::AccessDescription read = {.flags = cuda::kAccessRead};
    Must(TB_CUDA(cuMemSetAccess, address, kGranule, &read, 1));
    Must(TB_CUDA(cuMemcpyDtoHAsync, &byte, address, 1, nullptr));
    EXPECT_NE(byte, 0);
    EXPECT_NE(Api().cuMemsetD8Async(address, 0, 1, nullptr), 0);
    EXPECT_NE(Api().cuMemUnmap(address, 4096), 0);
    EXPECT_NE(Api().cuMemAddressFree(address, kGranule), 0);

    absl::Status inside;
    const auto call = [](void* status) {
      *static_cast<absl::Status*>(status) = TB_CUDA(cuInit, 0);
    };
    EXPECT_EQ(Api().cuLaunchHostFunc(gpu.stream(), call, &inside), 0);
    Must(gpu.Finish());
    EXPECT_ERROR(inside, kFailedPrecondition, "NOT_PERMITTED");
    return absl::OkStatus();
  }));
}

}  // namespace

}  // namespace tensorbroker::test
