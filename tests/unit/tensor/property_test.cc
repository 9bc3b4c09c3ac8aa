// Views, patches and copies against a model that keeps the address of every element.

#include <algorithm>
#include <cstdlib>

#include "rapidcheck.h"
#include "tests/unit/tensor/helpers.h"

namespace tensorbroker::test {
namespace {

using Index = std::vector<int64_t>;

// From `low` to `high`, both included.
int64_t Pick(int64_t low, int64_t high) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(low, high + 1));
}

void CheckProperty(void (*property)()) {
  // A caller's own RC_PARAMS win, to try other seeds.
  setenv("RC_PARAMS", "seed=1 max_success=500", /*replace=*/0);
  EXPECT_TRUE(rc::check(property));
}

std::vector<Index> IndicesOf(absl::Span<const int64_t> shape) {
  std::vector<Index> all = {{}};
  for (int64_t extent : shape) {
    std::vector<Index> longer;
    for (const Index& index : all) {
      for (int64_t i = 0; i < extent; ++i) longer.emplace_back(index).push_back(i);
    }
    all = longer;
  }
  return all;
}

// The address of each element in its buffer, in half bytes.
using Model = std::map<Index, int64_t>;

struct Modelled {
  Tensor tensor;
  Model model = {};
};

bool IsFourBit(DType dtype) { return BitsOf(dtype) == 4; }

// Its axes are stored in any order, with gaps or none, at any offset.
Modelled AnyTensor(DType dtype, const Index& shape) {
  const auto rank = static_cast<int64_t>(shape.size());
  TensorSpec spec = {dtype, shape, Index(rank), static_cast<uint64_t>(Pick(0, 5))};
  Index order(rank);
  std::iota(order.rbegin(), order.rend(), 0);
  const int64_t fixed = IsFourBit(dtype) ? 1 : 0;
  if (rank > fixed) std::swap(order[Pick(fixed, rank - 1)], order[Pick(fixed, rank - 1)]);
  int64_t stride = (BitsOf(dtype) + 7) / 8;
  for (int64_t axis : order) {
    const bool packed = IsFourBit(dtype) && axis == rank - 1;
    spec.strides[axis] = stride + (packed || Pick(0, 2) != 0 ? 0 : Pick(1, 3));
    stride =
        spec.strides[axis] * std::max<int64_t>(packed ? (shape[axis] + 1) / 2 : shape[axis], 1);
  }
  Modelled made = {Must(Tensor::CreateLocal(spec))};
  FillPattern(made.tensor.set(), Pick(0, 1000));
  for (const Index& index : IndicesOf(shape)) {
    int64_t& address = made.model[index] = 2 * static_cast<int64_t>(spec.offset);
    for (int64_t axis = 0; axis < rank; ++axis) {
      address += index[axis] * (IsFourBit(dtype) && axis == rank - 1 ? 1 : 2 * spec.strides[axis]);
    }
  }
  return made;
}

Modelled AnyTensor(int64_t least_extent) {
  Index shape(Pick(0, 4));
  for (int64_t& extent : shape) extent = Pick(least_extent, 5);
  return AnyTensor(static_cast<DType>(Pick(1, static_cast<int>(DType::kUint4))), shape);
}

Model SliceOf(const Model& model, size_t axis, int64_t start, int64_t end, int64_t step) {
  Model sliced;
  for (const auto& [old_index, address] : model) {
    Index index = old_index;
    if (index[axis] < start || index[axis] >= end || (index[axis] - start) % step != 0) continue;
    index[axis] = (index[axis] - start) / step;
    sliced[index] = address;
  }
  return sliced;
}

Modelled AnyView(Modelled view) {
  for (int64_t turns = Pick(0, 3); turns > 0 && view.tensor.rank() > 0; --turns) {
    const int64_t axis = Pick(0, static_cast<int64_t>(view.tensor.rank()) - 1);
    const bool packed =
        IsFourBit(view.tensor.dtype()) && axis + 1 == std::ssize(view.tensor.shape());
    const int64_t extent = view.tensor.shape()[axis];
    const int64_t start = Pick(0, extent / 2) & (packed ? ~1 : ~0);
    const int64_t end = Pick(std::max(start, extent - 2), extent);
    const int64_t step = packed ? 1 : Pick(1, 3);
    view = {Must(view.tensor.Slice(axis, start, end, step)),
            SliceOf(view.model, axis, start, end, step)};
  }
  return view;
}

void NaiveCopy(DType dtype, const std::vector<uint8_t>& from, const Model& from_model,
               std::vector<uint8_t>& to, const Model& to_model) {
  for (const auto& [index, address] : to_model) {
    for (int64_t half = 0; half < BitsOf(dtype) / 4; ++half) {
      const int64_t source = from_model.at(index) + half;
      const int64_t target = address + half;
      const int value = (from.at(source / 2) >> (source % 2 * 4)) & 15;
      uint8_t& byte = to.at(target / 2);
      byte = target % 2 == 0 ? (byte & 0xf0) | value : (byte & 0x0f) | (value << 4);
    }
  }
}

Modelled AnyTensorLike(const Tensor& tensor) {
  return AnyTensor(tensor.dtype(), {tensor.shape().begin(), tensor.shape().end()});
}

// `copy` must change the elements of `to`, and no other bit of its buffer.
void AssertCopies(const Modelled& from, const Modelled& to,
                  const std::function<absl::Status()>& copy) {
  std::vector<uint8_t> expected = BytesOf(to.tensor.set());
  NaiveCopy(to.tensor.dtype(), BytesOf(from.tensor.set()), from.model, expected, to.model);
  Must(copy());
  RC_ASSERT(BytesOf(to.tensor.set()) == expected);
}

TEST(TensorPropertyTest, AViewAndItsLayoutAddressTheModelsElements) {
  CheckProperty([] {
    const auto [view, model] = AnyView(AnyTensor(0));
    const Mapping buffer = Must(view.set().Map(MapMode::kRead));
    const Tensor received = Must(
        Must(TensorSet::Wrap(view.layout().spec(), {{buffer.data(), buffer.size()}})).tensor());
    RC_ASSERT(view.element_count() == std::ssize(model));
    for (const Tensor& tensor : {view, received}) {
      const TensorMapping mapping = Must(tensor.Map(MapMode::kRead));
      for (const auto& [index, address] : model) {
        RC_ASSERT(Must(mapping.At(index)) - buffer.data() == address / 2);
      }
    }
  });
}

TEST(TensorPropertyTest, CopiesBetweenAnyTwoLayouts) {
  CheckProperty([] {
    const Modelled view = AnyView(AnyTensor(0));
    const Modelled source = AnyTensorLike(view.tensor);
    const Modelled target = AnyTensorLike(view.tensor);
    AssertCopies(source, view, [&] { return view.tensor.CopyFrom(source.tensor); });
    AssertCopies(view, target, [&] { return target.tensor.CopyFrom(Must(view.tensor.Clone())); });
  });
}

TEST(TensorPropertyTest, CopiesPatchesWithTheCallersStrides) {
  CheckProperty([] {
    const Modelled whole = AnyTensor(1);
    Patch patch;
    Modelled part = whole;
    for (int64_t extent : whole.tensor.shape()) {
      patch.start.push_back(Pick(0, extent - 1) & (IsFourBit(whole.tensor.dtype()) ? ~1 : ~0));
      patch.end.push_back(Pick(patch.start.back() + 1, extent));
      part.model =
          SliceOf(part.model, patch.end.size() - 1, patch.start.back(), patch.end.back(), 1);
    }
    const Modelled caller = AnyTensorLike(Must(whole.tensor.View(patch)));
    const TensorMapping m = Must(caller.tensor.Map(MapMode::kReadWrite));
    AssertCopies(part, caller,
                 [&] { return whole.tensor.CopyPatchTo(patch, m.data(), m.size(), m.strides()); });
    FillPattern(caller.tensor.set(), 5000);
    AssertCopies(caller, part, [&] {
      return whole.tensor.CopyPatchFrom(patch, m.data(), m.size(), m.strides());
    });
  });
}

TEST(TensorPropertyTest, AnOverlappingCopyReadsBeforeItWrites) {
  CheckProperty([] {
    const Modelled whole = AnyTensor(2);
    RC_PRE(whole.tensor.rank() >= 2U);
    const auto rows = [&](int64_t start) {
      const int64_t end = start + whole.tensor.shape()[0] - 1;
      return Modelled{Must(whole.tensor.Slice(0, start, end)),
                      SliceOf(whole.model, 0, start, end, 1)};
    };
    const int64_t first = Pick(0, 1);
    AssertCopies(rows(first), rows(1 - first),
                 [&] { return rows(1 - first).tensor.CopyFrom(rows(first).tensor); });
  });
}

TEST(TensorPropertyTest, ClearingAViewSparesItsParent) {
  CheckProperty([] {
    const Modelled view = AnyView(AnyTensor(1));
    RC_PRE(view.tensor.spec().view);
    const Modelled zeros = AnyTensorLike(view.tensor);
    Must(zeros.tensor.set().Clear());
    AssertCopies(zeros, view, [&] { return view.tensor.Clear(); });
  });
}

}  // namespace
}  // namespace tensorbroker::test
