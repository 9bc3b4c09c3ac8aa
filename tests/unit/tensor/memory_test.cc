// The kinds of storage that need no daemon.

#include <thread>

#include "tensorbroker/image.h"
#include "tests/unit/tensor/helpers.h"
#include "tests/unit/tensor/models.h"

namespace tensorbroker::test {
namespace {

using testing::Each;
using testing::ElementsAre;
const TensorSpec kFourBytes = {.dtype = DType::kUint8, .shape = {4}};

TEST(LocalMemoryTest, IsZeroedAlignedAndNotShareable) {
  const TensorSet set = Must(
      TensorSet::CreateLocal({.tensors = {kFourBytes}, .buffers = {{.alignment = kMaxAlignment}}}));
  EXPECT_EQ(set.kind(), StorageKind::kLocal);
  EXPECT_THAT(BytesOf(set), ElementsAre(0, 0, 0, 0));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(Must(set.Map(MapMode::kRead)).data()) % kMaxAlignment, 0);
  EXPECT_ERROR(set.Share(), kFailedPrecondition, "Client::Clone");
  EXPECT_ERROR(Must(set.tensor()).Bind("a"), kFailedPrecondition, "Client::Clone");
}

TEST(LocalMemoryTest, ThreadsThatRaceToTheFirstUseGetOneAllocation) {
  const Tensor tensor = Must(Tensor::CreateLocal(kFourBytes, Allocation::kOnFirstUse));
  EXPECT_OK(tensor.Slice(0, 1, 2));
  EXPECT_FALSE(tensor.allocated());
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int i = 0; i < 4; ++i) {
      threads.emplace_back([&, i] { Must(tensor.Map(MapMode::kWrite)).data()[i] = std::byte{7}; });
    }
  }
  EXPECT_TRUE(tensor.allocated());
  EXPECT_THAT(ValuesOf(tensor), Each(7));
}

TEST(ExternalMemoryTest, AMappingKeepsTheHolderAfterTheTensorHasGone) {
  auto bytes = std::make_shared<std::vector<uint8_t>>(4, 9);
  const std::weak_ptr<void> watch = bytes;
  Tensor tensor = Must(Tensor::Wrap(kFourBytes, {bytes->data(), 4, bytes}));
  EXPECT_EQ(tensor.holder(), bytes);
  Mapping mapping = Must(tensor.Map(MapMode::kRead));
  EXPECT_EQ(static_cast<void*>(mapping.data()), bytes->data());
  bytes.reset();
  tensor = {};
  EXPECT_FALSE(watch.expired());
  EXPECT_OK(mapping.Unmap());
  EXPECT_TRUE(watch.expired());
  EXPECT_EQ(mapping.data(), nullptr);
}

TEST(ExternalMemoryTest, ChecksSizeAlignmentAndReadOnly) {
  alignas(16) uint8_t bytes[8] = {1, 2, 3, 4};
  const auto wrap = [&](BufferSpec buffer, size_t offset) {
    return TensorSet::Wrap({{kFourBytes}, {buffer}}, {{bytes + offset, 4}});
  };
  EXPECT_ERROR(Tensor::Wrap(kFourBytes, {bytes, 3}), kInvalidArgument, "which has 3 bytes");
  EXPECT_ERROR(Tensor::Wrap(kFourBytes, {bytes, 0}), kInvalidArgument, "has 0 bytes");
  EXPECT_ERROR(Tensor::Wrap(kFourBytes, {nullptr, 4}), kInvalidArgument, "data is null");
  EXPECT_ERROR(wrap({.alignment = 16}, 1), kInvalidArgument, "alignment of 16");
  const Tensor constant = Must(Must(wrap({.memory_flags = kMemoryReadOnly}, 0)).tensor());
  EXPECT_ERROR(constant.Map(MapMode::kWrite), kPermissionDenied, "read-only");
  EXPECT_ERROR(constant.Clear(), kPermissionDenied, "read-only");
  EXPECT_OK(Must(constant.Clone()).Clear());
  EXPECT_THAT(ValuesOf(constant), ElementsAre(1, 2, 3, 4));
}

TEST(MapFunctionTest, EachMappingEndsOnceAndAFailureIsSeen) {
  uint8_t staging[3][4] = {};
  size_t size = 4;
  int opened = 0;
  std::vector<int> closed;
  const auto map = [&](MapMode) -> absl::StatusOr<MappedMemory> {
    const int id = opened++;
    return MappedMemory{staging[id], size, [&closed, id] {
                          closed.push_back(id);
                          return absl::DataLossError("flush");
                        }};
  };
  const Tensor tensor =
      Must(Tensor::Wrap(kFourBytes, {.size = 4, .map = map, .kind = StorageKind::kGstSample}));
  Mapping first = Must(tensor.Map(MapMode::kRead));
  Mapping second = Must(tensor.Map(MapMode::kRead));
  EXPECT_ERROR(second.Unmap(), kDataLoss, "flush");
  EXPECT_OK(second.Unmap());
  first = {};
  size = 3;
  EXPECT_ERROR(tensor.Map(MapMode::kRead), kInvalidArgument, "from the map function");
  EXPECT_THAT(closed, ElementsAre(1, 0, 2));
}

struct DeviceTensor {
  static absl::Status TypeCheck(const Tensor& tensor) {
    return tensor.CheckParameters({{"kind", {"device_handle"}}, {"handle", {}}});
  }
  explicit DeviceTensor(const Tensor& tensor) : handle(tensor.parameters().at("handle")) {}
  Parameter handle;
};

TEST(DeviceHandleTest, HasParametersAndNoAddress) {
  const Tensor tensor = Must(Tensor::Wrap(
      kFourBytes, {.size = 4, .kind = StorageKind::kDeviceHandle, .parameters = {{"handle", 42}}}));
  EXPECT_ERROR(tensor.Map(MapMode::kRead), kFailedPrecondition, "no address");
  EXPECT_EQ(Must(tensor.As<DeviceTensor>()).handle, Parameter(42));
  EXPECT_FALSE(Counting({1}).Is<DeviceTensor>());
  EXPECT_ERROR(tensor.CheckParameters({{"device", {"mla:0"}}}), kInvalidArgument, "\"cpu:0\"");
}

TEST(EmptyHandleTest, FailsEveryCall) {
  Tensor empty;
  EXPECT_EQ(empty.kind(), StorageKind::kUnknown);
  EXPECT_TRUE(empty.layout().empty());
  EXPECT_EQ(empty.byte_size() + empty.capacity() + empty.buffer().size, 0);
  for (const absl::Status& status :
       {empty.Map(MapMode::kRead).status(), empty.View({}).status(), empty.Clone().status(),
        empty.Share().status(), empty.Clear(), empty.SetShape({}), empty.Dequantize().status(),
        Counting({}).CopyFrom(empty), empty.set().Clone().status(), empty.Allocate(),
        TensorMapping().At({}).status()}) {
    EXPECT_ERROR(status, kFailedPrecondition, "empty");
  }
}

TEST(TensorSetTest, FindsTensorsAndSegments) {
  const TensorSet set = Must(TensorSet::CreateLocal(YoloV9cSeg()));
  EXPECT_EQ(Must(set.tensor("mask")).offset(), 1478400);
  EXPECT_EQ(Must(set.tensor(1)).name(), "bbox_1");
  EXPECT_EQ(Must(set.output(102)).name(), "bbox_2");
  EXPECT_EQ(Must(set.MapSegment("segment/bbox_1", MapMode::kRead)).data(),
            Must(set.Map(MapMode::kRead)).data() + 409600);
  EXPECT_ERROR(set.tensor("box"), kNotFound, "the set has \"bbox_0\", \"bbox_1\"");
  EXPECT_ERROR(set.tensor(10), kNotFound, "the set has 10");
  EXPECT_ERROR(set.output(-1), kNotFound, "100, 101");
  EXPECT_ERROR(set.MapBuffer(1, MapMode::kRead), kNotFound, "buffer number 1");
}

TEST(TensorSetTest, CopiesBetweenPaddedAndTightPictures) {
  const TensorSet padded =
      Must(TensorSet::CreateLocal(Nv12(5, 3, {.row_alignment = 16, .buffer_per_plane = true})));
  const TensorSet tight = Must(TensorSet::CreateLocal(Nv12(5, 3)));
  FillPattern(padded);
  ASSERT_OK(tight.CopyFrom(padded));
  EXPECT_EQ(BytesOf(tight)[15 + 6], BytesOf(padded, 1)[16]);
  EXPECT_EQ(BytesOf(Must(padded.Clone()), 1), BytesOf(padded, 1));
  EXPECT_ERROR(tight.CopyFrom(Must(TensorSet::CreateLocal(Nv12(4, 3)))), kInvalidArgument,
               "tensor 0");
  EXPECT_OK(tight.Clear());
  EXPECT_THAT(BytesOf(tight), Each(0));
}

}  // namespace
}  // namespace tensorbroker::test
