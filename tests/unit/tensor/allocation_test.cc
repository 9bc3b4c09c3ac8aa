// A program of its own, since it replaces operator new.

#include <cstdlib>
#include <new>

#include "tensorbroker/image.h"
#include "tests/unit/tensor/helpers.h"

namespace {
thread_local int allocations = 0;
}  // namespace

void* operator new(size_t size) {
  ++allocations;
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace tensorbroker::test {
namespace {

TEST(AllocationTest, HandlesViewsMappingsAndPatchCopiesAllocateNothing) {
  const int at_start = allocations;
  const TensorSet set = Must(TensorSet::CreateLocal(Nv12(64, 64)));
  ASSERT_GT(allocations, at_start);
  const int before = allocations;
  const Tensor chroma = Must(TensorSet(set).tensor("UV"));
  const Tensor view = Must(chroma.View({{1, 2, 0}, {9, 10, 2}}));
  const Tensor u = Must(Must(Must(view.Slice(0, 0, 8, 2)).Select(2, 0)).Transpose({1, 0}));
  Must(Must(u.Map(MapMode::kWrite)).At<uint8_t>({1, 1}));
  Must(set.Map(MapMode::kRead));
  Must(set.MapSegment("Y", MapMode::kRead));
  uint8_t patch[4];
  Must(u.CopyPatchTo({{0, 0}, {2, 2}}, patch, sizeof(patch)));
  EXPECT_EQ(allocations, before);
}

}  // namespace
}  // namespace tensorbroker::test
