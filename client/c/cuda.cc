// Tensors on an NVIDIA GPU.

#include "tensorbroker/cuda.h"

#include <utility>

#include "client/c/call.h"
#include "client/c/enums.h"
#include "client/c/handles.h"

namespace c = tensorbroker::c;

tb_status tb_tensor_cuda_pointer(const tb_tensor* tensor, tb_map_mode mode, void** data,
                                 int* device) {
  TB_REQUIRE_OUT(data);
  TB_REQUIRE(tensor);
  TB_REQUIRE_MAP_MODE(mode);
  return c::Run([&] {
    const auto pointer = tensorbroker::GetCudaPointer(*tensor->value, *c::ToMapMode(mode));
    if (!pointer.ok()) return pointer.status();
    *data = pointer->data;
    if (device != nullptr) *device = pointer->device;
    return absl::OkStatus();
  });
}

tb_status tb_publisher_publish_after(tb_publisher* publisher, tb_loan** loan, CUstream_st* stream,
                                     const tb_publish_options* options) {
  TB_REQUIRE(publisher);
  TB_REQUIRE(loan);
  TB_REQUIRE(*loan);
  const tb_status status = c::Run([&] {
    return tensorbroker::PublishAfter(*publisher->value, std::move(*(*loan)->value), stream,
                                      c::ValueOrDefault(options));
  });
  if (status == TB_OK) delete std::exchange(*loan, nullptr);
  return status;
}

tb_status tb_publisher_await_published(tb_publisher* publisher, int64_t timeout_ns) {
  TB_REQUIRE(publisher);
  TB_REQUIRE_TIME(timeout_ns);
  return c::Run([&] {
    return tensorbroker::AwaitPublished(*publisher->value, absl::Nanoseconds(timeout_ns));
  });
}

tb_status tb_tensorset_release_after_cuda(const tb_tensorset* set, CUstream_st* stream) {
  TB_REQUIRE(set);
  return c::Run([&] { return tensorbroker::ReleaseAfter(set->get(), stream); });
}
