// Real dma-bufs in OpenCL. No driver that we can run has either import extension, so this program
// adds stand-ins for them to PoCL. They show which calls the library makes, and not that a real
// driver accepts them.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "tests/guest/devices.h"
#include "tests/support/opencl.h"
// After the bindings, which choose the OpenCL version.
#include <CL/cl_ext.h>

namespace {

// What the stand-ins offer, and what they saw: i for an import, and brackets for acquire and
// release.
std::string offered_extensions;
std::string driver_calls;
int imported_fd = -1;

cl_mem BufferOverFd(cl_context context, cl_mem_flags flags, int fd, size_t size, cl_int* error) {
  driver_calls += 'i';
  imported_fd = fd;
  const int protection = flags == CL_MEM_READ_ONLY ? PROT_READ : PROT_READ | PROT_WRITE;
  void* const data = mmap(nullptr, size, protection, MAP_SHARED, fd, 0);
  EXPECT_NE(data, MAP_FAILED);
  cl_mem mem = clCreateBuffer(context, flags | CL_MEM_USE_HOST_PTR, size, data, error);
  const auto unmap = [](cl_mem, void* page) { munmap(page, 1); };
  EXPECT_EQ(size, getpagesize());
  clSetMemObjectDestructorCallback(mem, unmap, data);
  return mem;
}

cl_mem ImportLikeArm(cl_context context, cl_mem_flags flags, const cl_import_properties_arm* list,
                     void* memory, size_t size, cl_int* error) {
  EXPECT_THAT(absl::MakeSpan(list, 3),
              testing::ElementsAre(CL_IMPORT_TYPE_ARM, CL_IMPORT_TYPE_DMA_BUF_ARM, 0));
  return BufferOverFd(context, flags, *static_cast<int*>(memory), size, error);
}

template <char kNote>
cl_int NoteCall(cl_command_queue, cl_uint, const cl_mem*, cl_uint, const cl_event*, cl_event*) {
  driver_calls += kNote;
  return CL_SUCCESS;
}

}  // namespace

extern "C" {

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info param_name, size_t param_value_size,
                       void* param_value, size_t* param_value_size_ret) {
  if (param_name != CL_DEVICE_EXTENSIONS) {
    return reinterpret_cast<decltype(&clGetDeviceInfo)>(dlsym(RTLD_NEXT, "clGetDeviceInfo"))(
        device, param_name, param_value_size, param_value, param_value_size_ret);
  }
  if (param_value_size_ret != nullptr) *param_value_size_ret = offered_extensions.size() + 1;
  if (param_value != nullptr) memcpy(param_value, offered_extensions.c_str(), param_value_size);
  return CL_SUCCESS;
}

void* clGetExtensionFunctionAddressForPlatform(cl_platform_id /*platform*/, const char* func_name) {
  return std::map<std::string, void*>{
      {"clEnqueueAcquireExternalMemObjectsKHR", reinterpret_cast<void*>(NoteCall<'('>)},
      {"clEnqueueReleaseExternalMemObjectsKHR", reinterpret_cast<void*>(NoteCall<')'>)},
      {"clImportMemoryARM", reinterpret_cast<void*>(ImportLikeArm)}}[func_name];
}

cl_mem clCreateBufferWithProperties(cl_context context, const cl_ulong* properties,
                                    cl_mem_flags flags, size_t size, void* host_ptr,
                                    cl_int* errcode_ret) {
  EXPECT_THAT(absl::MakeSpan(properties, 3),
              testing::ElementsAre(CL_EXTERNAL_MEMORY_HANDLE_DMA_BUF_KHR, testing::_, 0));
  EXPECT_EQ(host_ptr, nullptr);
  const tensorbroker::UniqueFd taken(static_cast<int>(properties[1]));
  return BufferOverFd(context, flags, taken.get(), size, errcode_ret);
}

}  // extern "C"

namespace tensorbroker::test {
namespace {

class OpenClDmaBufTest : public DeviceTest {
 protected:
  void SetUp() override {
    SKIP_WITHOUT(kSystemHeap);
    if (!HasOpenCl()) GTEST_SKIP() << kNoOpenCl;
  }

  // Imports two planes of one buffer, fills it, maps it, and imports it again. Gives the calls.
  std::string UseFrame(const std::string& extensions, ClImportPath path) {
    offered_extensions = extensions;
    driver_calls.clear();
    const Gpu gpu;
    const ClImporter importer = Must(ClImporter::Create(gpu.queue()));
    const TensorSet frame = Must(Connect().CreateSet(Nv12(16, 16), {.memory = {"heap:system"}}));
    ClTensor y = Must(importer.Import(Must(frame.tensor(0)), MapMode::kWrite));
    ClTensor uv = Must(importer.Import(Must(frame.tensor(1)), MapMode::kReadWrite));
    EXPECT_EQ(y.import_path(), path);
    EXPECT_EQ(y.get(), uv.get());
    Must(y.Finish());
    gpu.queue.enqueueFillBuffer(uv, cl_uchar{42}, uv.offset(), uv.byte_size());
    EXPECT_EQ(Must(uv.Map(MapMode::kRead)).bytes().front(), std::byte{42});
    Must(uv.Finish());
    EXPECT_OK(importer.Import(Must(frame.tensor(0)), MapMode::kRead));
    if (path == ClImportPath::kArmImport) {
      EXPECT_NE(fcntl(imported_fd, F_GETFD), -1);
    }
    // The library's own descriptor was not given away.
    EXPECT_OK(frame.Clear());
    return driver_calls;
  }
};

TEST_F(OpenClDmaBufTest, TheKhronosExtensionComesFirstAndIsReleasedForTheCpu) {
  EXPECT_EQ(UseFrame("cl_arm_import_memory_dma_buf cl_khr_external_memory_dma_buf",
                     ClImportPath::kExternalMemory),
            "i()()()");
}

TEST_F(OpenClDmaBufTest, ArmsExtensionComesNextAndKeepsItsDescriptor) {
  EXPECT_EQ(UseFrame("cl_arm_import_memory cl_arm_import_memory_dma_buf", ClImportPath::kArmImport),
            "i");
}

TEST_F(OpenClDmaBufTest, WithNeitherACpuDeviceTakesAHostPointer) {
  EXPECT_EQ(UseFrame("cl_khr_external_memory", ClImportPath::kHostPointer), "");
}

}  // namespace
}  // namespace tensorbroker::test
