// Views of tensors and sets.

#include "client/c/call.h"
#include "client/c/handles.h"

namespace c = tensorbroker::c;

tb_status tb_tensor_slice(const tb_tensor* tensor, size_t axis, int64_t start, int64_t end,
                          int64_t step, tb_tensor** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(tensor);
  return c::GiveHandle(out, [&] { return tensor->value->Slice(axis, start, end, step); });
}

tb_status tb_tensor_select(const tb_tensor* tensor, size_t axis, int64_t index, tb_tensor** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(tensor);
  return c::GiveHandle(out, [&] { return tensor->value->Select(axis, index); });
}

tb_status tb_tensor_transpose(const tb_tensor* tensor, const size_t* order, size_t rank,
                              tb_tensor** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(tensor);
  TB_REQUIRE_ARRAY(order, rank);
  TB_REQUIRE_THAT(rank == tensor->value->rank(), rank, "the tensor's rank");
  return c::GiveHandle(out, [&] { return tensor->value->Transpose({order, rank}); });
}

tb_status tb_tensorset_crop(const tb_tensorset* set, double x, double y, double width,
                            double height, tb_tensorset** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(set);
  return c::GiveHandle(out, [&] { return set->get().Crop({x, y, width, height}); });
}

size_t tb_tensorset_part_count(const tb_tensorset* set) {
  TB_REQUIRE_OR(set, 0);
  return set->get().layout().parts().size();
}

tb_status tb_tensorset_part(const tb_tensorset* set, size_t index, tb_tensorset** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(set);
  return c::GiveHandle(out, [&] { return set->get().part(index); });
}
