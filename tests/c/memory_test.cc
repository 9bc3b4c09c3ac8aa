// The C API in a process whose heap is full, and what a frame costs the heap.

#include <cstdlib>
#include <new>

#include "tests/c/c_test.h"

namespace {

thread_local bool heap_is_full = false;
thread_local int allocations = 0;

}  // namespace

void* operator new(size_t size) {
  ++allocations;
  void* const memory = heap_is_full ? nullptr : std::malloc(size);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }

namespace tensorbroker::test {
namespace {

class CMemoryTest : public CTest {};

template <typename Call>
tb_status WithFullHeap(const Call& call) {
  heap_is_full = true;
  const tb_status status = call();
  heap_is_full = false;
  return status;
}

#define EXPECT_OUT_OF_MEMORY(call) \
  EXPECT_C_ERROR(WithFullHeap([&] { return call; }), kResourceExhausted, "out of memory")

TEST_F(CMemoryTest, AFullHeapIsAnErrorAndNotAnException) {
  CClient client;
  CAllocateOptions options;
  EXPECT_OUT_OF_MEMORY(tb_client_connect(nullptr, client.out()));
  EXPECT_OUT_OF_MEMORY(tb_allocate_options_create(options.out()));
  Ok(tb_allocate_options_create(options.out()));
  EXPECT_OUT_OF_MEMORY(tb_allocate_options_add_memory(options, "shm"));
  const CTensor tensor = NewText("abc");
  EXPECT_OUT_OF_MEMORY(tb_tensor_bind(tensor, "a", nullptr, nullptr));
  Ok(tb_tensor_bind(tensor, "a", nullptr, nullptr));
}

TEST_F(CMemoryTest, AFullHeapLosesNoFrame) {
  const CPublisher publisher = NewStream("s");
  const CSubscriber subscriber = Subscribe("s");
  Publish(publisher, "one.");
  CFrame frame;
  EXPECT_OUT_OF_MEMORY(tb_subscriber_receive(subscriber, 0, frame.out()));
  EXPECT_EQ(TextOf(Receive(subscriber)), "one.");
}

TEST_F(CMemoryTest, AFrameAllocatesOnlyItsHandles) {
  const CPublisher publisher = NewStream("s");
  const CSubscriber subscriber = Subscribe("s");
  const std::string note(TB_MAX_USER_DATA, 'x');
  CPublishOptions options;
  Ok(tb_publish_options_create(options.out()));
  const auto carry_one_frame = [&] {
    CLoan loan = Acquire(publisher);
    CMapping mapping;
    Ok(tb_publish_options_set_user_data(options, note.data(), note.size()));
    Ok(tb_publisher_publish(publisher, loan.in_out(), options, nullptr));
    Ok(tb_tensorset_map(tb_frame_tensorset(Receive(subscriber)), 0, TB_MAP_READ, mapping.out()));
  };
  for (int i = 0; i < 20; ++i) carry_one_frame();  // Each slot is mapped at its first use.
  allocations = 0;
  carry_one_frame();
  EXPECT_EQ(allocations, 3);  // The loan, the frame and the mapping.
}

}  // namespace
}  // namespace tensorbroker::test
