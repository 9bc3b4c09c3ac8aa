// The Vulkan library on a real driver.

#include "tensorbroker/vulkan.h"

#include <dlfcn.h>
#include <sys/wait.h>

#include <csignal>
#include <functional>

#include "shm/vulkan/memory_types.h"
#include "tests/support/test_daemon.h"

namespace {

int allocations = 0;
int frees = 0;
int devices = 0;
std::function<void(VkPhysicalDeviceIDProperties&)> disguise;

}  // namespace

// These stand before the loader's, to count imports and to play another device.
#define TB_LOADERS(name) reinterpret_cast<PFN_##name>(dlsym(RTLD_NEXT, #name))

VkResult vkAllocateMemory(VkDevice device, const VkMemoryAllocateInfo* pAllocateInfo,
                          const VkAllocationCallbacks* pAllocator, VkDeviceMemory* pMemory) {
  ++allocations;
  return TB_LOADERS(vkAllocateMemory)(device, pAllocateInfo, pAllocator, pMemory);
}

VkResult vkCreateDevice(VkPhysicalDevice physicalDevice, const VkDeviceCreateInfo* pCreateInfo,
                        const VkAllocationCallbacks* pAllocator, VkDevice* pDevice) {
  ++devices;
  return TB_LOADERS(vkCreateDevice)(physicalDevice, pCreateInfo, pAllocator, pDevice);
}

void vkFreeMemory(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks* pAllocator) {
  ++frees;
  TB_LOADERS(vkFreeMemory)(device, memory, pAllocator);
}

void vkGetPhysicalDeviceProperties2(VkPhysicalDevice physicalDevice,
                                    VkPhysicalDeviceProperties2* pProperties) {
  TB_LOADERS(vkGetPhysicalDeviceProperties2)(physicalDevice, pProperties);
  if (disguise) disguise(*static_cast<VkPhysicalDeviceIDProperties*>(pProperties->pNext));
}

namespace tensorbroker::test {
namespace {

constexpr int64_t kWords = 300;
constexpr uint32_t kFrames = 30;
constexpr int kSlots = 5;
constexpr uint32_t kFamily = 0;

void Succeed(VkResult result) {
  if (result != VK_SUCCESS) throw std::runtime_error("VkResult " + std::to_string(result));
}

// The device that the daemon allocates on by default, or null.
VkPhysicalDevice FirstDevice() {
  static VkPhysicalDevice first = [] {
    VkApplicationInfo application = {};
    application.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO;
    application.apiVersion = VK_API_VERSION_1_1;
    VkInstanceCreateInfo info = {};
    info.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO;
    info.pApplicationInfo = &application;
    static VkInstance instance = VK_NULL_HANDLE;
    VkPhysicalDevice device = VK_NULL_HANDLE;
    uint32_t count = 1;
    if (vkCreateInstance(&info, nullptr, &instance) == VK_SUCCESS) {
      vkEnumeratePhysicalDevices(instance, &count, &device);
    }
    return device;
  }();
  return first;
}

class VulkanGpu {
 public:
  explicit VulkanGpu(uint32_t extensions = 1) {
    const float priority = 1;
    const VkDeviceQueueCreateInfo queue = {
        VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, kFamily, 1, &priority};
    const char* const name = VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME;
    VkDeviceCreateInfo info = {};
    info.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO;
    info.queueCreateInfoCount = 1;
    info.pQueueCreateInfos = &queue;
    info.enabledExtensionCount = extensions;
    info.ppEnabledExtensionNames = &name;
    Succeed(vkCreateDevice(FirstDevice(), &info, nullptr, &device_));
    const VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr, 0,
                                          kFamily};
    Succeed(vkCreateCommandPool(device_, &pool, nullptr, &pool_));
  }
  ~VulkanGpu() {
    vkDestroyCommandPool(device_, pool_, nullptr);
    vkDestroyDevice(device_, nullptr);
  }

  absl::StatusOr<VulkanImporter> Importer() const {
    return VulkanImporter::Create(FirstDevice(), device_);
  }

  void Fill(const VulkanBuffer& to, uint32_t value) const {
    Run({to}, [&](VkCommandBuffer commands) {
      vkCmdFillBuffer(commands, to.get(), to.tensor().offset(), to.tensor().byte_size(), value);
    });
  }

  // Copies on the device, and gives what arrived.
  std::vector<uint32_t> Read(const VulkanBuffer& from, const VulkanBuffer& scratch) const {
    Run({from, scratch}, [&](VkCommandBuffer commands) {
      const VkBufferCopy all = {from.tensor().offset(), 0, from.tensor().byte_size()};
      vkCmdCopyBuffer(commands, from.get(), scratch.get(), 1, &all);
    });
    std::vector<uint32_t> words(kWords);
    Must(scratch.tensor().CopyTo(words.data(), kWords * sizeof(uint32_t)));
    return words;
  }

 private:
  void Run(const std::vector<VulkanBuffer>& buffers,
           const std::function<void(VkCommandBuffer)>& record) const {
    VkCommandBufferAllocateInfo allocate = {};
    allocate.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO;
    allocate.commandPool = pool_;
    allocate.commandBufferCount = 1;
    VkCommandBuffer commands = VK_NULL_HANDLE;
    Succeed(vkAllocateCommandBuffers(device_, &allocate, &commands));
    VkCommandBufferBeginInfo begin = {};
    begin.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO;
    Succeed(vkBeginCommandBuffer(commands, &begin));
    for (const VulkanBuffer& buffer : buffers) buffer.RecordAcquire(commands, kFamily);
    record(commands);
    for (const VulkanBuffer& buffer : buffers) buffer.RecordRelease(commands, kFamily);
    Succeed(vkEndCommandBuffer(commands));
    VkQueue queue = VK_NULL_HANDLE;
    vkGetDeviceQueue(device_, kFamily, 0, &queue);
    VkSubmitInfo submit = {};
    submit.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO;
    submit.commandBufferCount = 1;
    submit.pCommandBuffers = &commands;
    Succeed(vkQueueSubmit(queue, 1, &submit, VK_NULL_HANDLE));
    Succeed(vkQueueWaitIdle(queue));
  }

  VkDevice device_ = VK_NULL_HANDLE;
  VkCommandPool pool_ = VK_NULL_HANDLE;
};

TensorSpec WordSpec() { return {DType::kUint32, {kWords}}; }

Tensor VulkanTensor() { return Must(Connect().CreateTensor(WordSpec(), {.memory = {"vulkan"}})); }

class VulkanTest : public DaemonTest {
 protected:
  VulkanTest() : DaemonTest({.as_root = true}) {}

  void SetUp() override {
    if (FirstDevice() == VK_NULL_HANDLE) {
      GTEST_SKIP() << "there is no Vulkan device; install mesa-vulkan-drivers";
    }
    allocations = frees = 0;
    importer_ = Must(gpu_.emplace().Importer());
  }

  std::optional<VulkanGpu> gpu_;
  std::optional<VulkanImporter> importer_;
};

// It imports only when told to read, by when the daemon may have gone.
TB_ROLE(VulkanReader) {
  const Tensor tensor = Must(Connect().Redeem(args[0]));
  const Tensor scratch = VulkanTensor();
  const VulkanGpu gpu;
  const VulkanImporter importer = Must(gpu.Importer());
  EXPECT_ERROR(importer.Import(tensor, MapMode::kWrite), kPermissionDenied, "read-only");
  Say("ready");
  for (std::string value; !(value = Listen()).empty(); Say("read")) {
    EXPECT_THAT(gpu.Read(Must(importer.Import(tensor, MapMode::kRead)),
                         Must(importer.Import(scratch, MapMode::kWrite))),
                testing::Each(std::stoul(value)));
  }
}

TEST_F(VulkanTest, TwoProcessesShareMemoryThatOutlivesTheDaemon) {
  const Tensor tensor = VulkanTensor();
  const VulkanBuffer buffer = Must(importer_->Import(tensor, MapMode::kWrite));
  const auto pass = [&](Process& reader, uint32_t value) {
    gpu_->Fill(buffer, value);
    reader.WriteLine(std::to_string(value));
    EXPECT_EQ(reader.ReadLine(), "read");
  };
  Process early = Spawn("VulkanReader", {Must(tensor.Share())});
  Process late = Spawn("VulkanReader", {Must(tensor.Share())});
  for (Process* reader : {&early, &late}) ASSERT_EQ(reader->ReadLine(), "ready");
  pass(early, 0xabcdef01);
  daemon_.Kill();
  for (Process* reader : {&early, &late}) {
    pass(*reader, reader->pid());
    reader->CloseInput();
    EXPECT_EQ(reader->Wait(), 0);
  }
  daemon_.Start();
}

TB_ROLE(VulkanSubscriber) {
  const VulkanGpu gpu;
  const VulkanImporter importer = Must(gpu.Importer());
  const VulkanBuffer scratch = Must(importer.Import(VulkanTensor(), MapMode::kWrite));
  Subscriber frames = Must(Connect().Subscribe("s", {.delivery = Delivery::kLossless}));
  Must(scratch.tensor().Clear());  // Its first map by the CPU is an import too.
  allocations = 0;
  for (uint32_t i = 1; i <= kFrames; ++i) {
    const Frame frame = Must(frames.Receive(absl::Seconds(60)));
    EXPECT_THAT(gpu.Read(Must(importer.Import(Must(frame.tensor()), MapMode::kRead)), scratch),
                testing::Each(i));
  }
  EXPECT_LE(allocations, kSlots);
}

TEST_F(VulkanTest, EachSlotOfAStreamIsImportedOnce) {
  TensorSpec spec = WordSpec();
  spec.offset = 100;
  Publisher publisher = Must(Connect().CreateStream("s", {.layout = LayoutOf(spec),
                                                          .depth = 2,
                                                          .loans = 1,
                                                          .slots = kSlots,
                                                          .allow_lossless = true,
                                                          .memory = {"vulkan"}}));
  Process subscriber = Spawn("VulkanSubscriber");
  Must(publisher.WaitForSubscribers(1, absl::Seconds(60)));
  for (uint32_t i = 1; i <= kFrames; ++i) {
    Loan loan = Must(publisher.Acquire());
    gpu_->Fill(Must(importer_->Import(Must(loan.tensor()), MapMode::kWrite)), i);
    Must(publisher.Publish(std::move(loan), {.timeout = absl::Seconds(60)}));
  }
  EXPECT_THAT(allocations, testing::AllOf(testing::Gt(0), testing::Le(kSlots)));
  EXPECT_EQ(subscriber.ReadAll(), "");
  EXPECT_EQ(subscriber.Wait(), 0);
}

TB_ROLE(ForkWithAVulkanLoan) {
  Publisher publisher =
      Must(Connect().CreateStream("s", {.layout = LayoutOf(WordSpec()), .memory = {"vulkan"}}));
  const Loan loan = Must(publisher.Acquire());
  const Mapping mapping = Must(loan.Map(MapMode::kWrite));
  volatile std::byte* const bytes = mapping.data();
  if (fork() == 0) {
    std::signal(SIGSEGV, SIG_DFL);  // Not a sanitizer's handler, which would report it.
    *bytes = std::byte{1};
    _exit(0);
  }
  int status = 0;
  wait(&status);
  EXPECT_EQ(WTERMSIG(status), SIGSEGV);
  EXPECT_EQ(std::byte{*bytes}, std::byte{0});
}

TEST_F(VulkanTest, AForkedChildCannotWriteItsParentsSlot) {
  EXPECT_EQ(Spawn("ForkWithAVulkanLoan").Wait(), 0);
}

TB_ROLE(ForkWithAVulkanImporter) {
  const VulkanGpu gpu;
  std::optional<VulkanImporter> importer = Must(gpu.Importer());
  const Tensor tensor = VulkanTensor();
  gpu.Fill(Must(importer->Import(tensor, MapMode::kWrite)), 7);
  Must(tensor.Map(MapMode::kRead));  // The library opens a device of its own for this.
  const std::string ticket = Must(tensor.Share());
  if (fork() == 0) {
    alarm(120);  // A deadlock must fail the test.
    frees = devices = 0;
    importer.reset();
    EXPECT_EQ(frees, 0);
    const auto mapping = Must(Must(Connect().Redeem(ticket)).Map(MapMode::kRead));
    EXPECT_EQ(*Must(mapping.At<const uint32_t>({kWords - 1})), 7);
    EXPECT_EQ(devices, 1);
    _exit(testing::UnitTest::GetInstance()->Failed() ? 1 : 0);
  }
  int status = -1;
  wait(&status);
  EXPECT_EQ(status, 0);
}

TEST_F(VulkanTest, AForkedChildLeavesItsParentsImportsAndOpensItsOwnDevice) {
  EXPECT_EQ(Spawn("ForkWithAVulkanImporter").Wait(), 0);
}

TEST_F(VulkanTest, AnImportGoesWithItsBufferOrItsImporter) {
  VulkanBuffer buffer = Must(importer_->Import(VulkanTensor(), MapMode::kRead));
  EXPECT_EQ(daemon_.Stats().buffers(), 1);
  EXPECT_EQ(frees, 0);
  buffer = {};
  EXPECT_EQ(frees, 1);

  const Tensor kept = VulkanTensor();
  buffer = Must(importer_->Import(kept, MapMode::kWrite));
  importer_.reset();
  gpu_->Fill(buffer, 7);
  buffer = {};
  EXPECT_EQ(frees, 2);
  gpu_.reset();
  EXPECT_EQ(*Must(Must(kept.Map(MapMode::kRead)).At<const uint32_t>({kWords - 1})), 7);
}

TEST_F(VulkanTest, AnotherDeviceOrDriverIsRefused) {
  const Tensor tensor = VulkanTensor();
  disguise = [](VkPhysicalDeviceIDProperties& ids) { ++ids.deviceUUID[15]; };
  EXPECT_ERROR(importer_->Import(tensor, MapMode::kRead), kFailedPrecondition, "device UUID");
  disguise = [](VkPhysicalDeviceIDProperties& ids) { ++ids.driverUUID[15]; };
  EXPECT_ERROR(importer_->Import(tensor, MapMode::kRead), kFailedPrecondition, "driver UUID");
  EXPECT_ERROR(CheckVulkanDevice(FirstDevice(), tensor), kFailedPrecondition, "driver UUID");
  disguise = nullptr;
  EXPECT_EQ(allocations, 0);
  EXPECT_OK(CheckVulkanDevice(FirstDevice(), tensor));
  EXPECT_OK(importer_->Import(tensor, MapMode::kRead));
}

TEST_F(VulkanTest, MisuseIsAnError) {
  EXPECT_ERROR(importer_->Import(Must(Connect().CreateTensor(WordSpec())), MapMode::kRead),
               kFailedPrecondition, "\"shm\" memory");
  EXPECT_ERROR(importer_->Import(Must(Tensor::CreateLocal(WordSpec())), MapMode::kRead),
               kFailedPrecondition, "");
  EXPECT_ERROR(importer_->Import(Tensor(), MapMode::kRead), kFailedPrecondition, "empty");
  EXPECT_ERROR(VulkanGpu(/*extensions=*/0).Importer(), kFailedPrecondition, "external_memory_fd");
  EXPECT_ERROR(VulkanImporter::Create(FirstDevice(), VK_NULL_HANDLE), kInvalidArgument, "null");
}

TEST(VulkanMemoryTypeTest, ABoardPrefersCachedMemoryAndACardItsOwn) {
  using vulkan::kCached, vulkan::kLocal, vulkan::kMappable;
  const VkPhysicalDeviceMemoryProperties types = {
      4, {{kLocal, 0}, {kLocal | kMappable, 0}, {kCached, 0}, {kLocal | kCached, 0}}, 0, {}};
  const auto choose = [&types](VkPhysicalDeviceType device, uint32_t allowed) {
    return Must(vulkan::ChooseMemoryType(device, types, allowed));
  };
  EXPECT_EQ(choose(VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU, 0b1111), 3);
  EXPECT_EQ(choose(VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU, 0b0111), 2);
  EXPECT_EQ(choose(VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, 0b0111), 1);
  EXPECT_EQ(choose(VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, 0b0101), 0);
}

}  // namespace
}  // namespace tensorbroker::test
