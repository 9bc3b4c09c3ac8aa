// Handing a tensor to a driver by its descriptor, and to or from another library by DLPack.

#include "client/c/call.h"
#include "client/c/enums.h"
#include "client/c/handles.h"
#include "tensorbroker/dlpack.h"

namespace c = tensorbroker::c;

tb_status tb_tensor_export(const tb_tensor* tensor, tb_map_mode mode, tb_export** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(tensor);
  TB_REQUIRE_MAP_MODE(mode);
  return c::GiveHandle(out, [&] { return tensor->value->Export(*c::ToMapMode(mode)); });
}

void tb_export_free(tb_export* exported) { delete exported; }

int tb_export_fd(const tb_export* exported) {
  TB_REQUIRE_OR(exported, -1);
  return exported->value->fd;
}

tb_fd_type tb_export_fd_type(const tb_export* exported) {
  TB_REQUIRE_OR(exported, TB_FD_TYPE_UNKNOWN);
  return c::FromFdType(exported->value->buffer.type());
}

uint64_t tb_export_offset(const tb_export* exported) {
  TB_REQUIRE_OR(exported, 0);
  return exported->value->offset;
}

const int64_t* tb_export_strides(const tb_export* exported) {
  TB_REQUIRE_OR(exported, nullptr);
  return exported->value->strides.data();
}

uint64_t tb_export_buffer_size(const tb_export* exported) {
  TB_REQUIRE_OR(exported, 0);
  return exported->value->buffer.size();
}

uint64_t tb_export_buffer_id(const tb_export* exported) {
  TB_REQUIRE_OR(exported, 0);
  return exported->value->buffer.id();
}

tb_status tb_tensor_export_dlpack(const tb_tensor* tensor, DLManagedTensorVersioned** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(tensor);
  return c::GiveValue(out, [&] { return tensorbroker::ExportDlpack(*tensor->value); });
}

tb_status tb_tensor_export_legacy_dlpack(const tb_tensor* tensor, DLManagedTensor** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(tensor);
  return c::GiveValue(out, [&] { return tensorbroker::ExportLegacyDlpack(*tensor->value); });
}

tb_status tb_tensor_import_dlpack(DLManagedTensorVersioned* source, tb_tensor** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(source);
  return c::GiveHandle(out, [&] { return tensorbroker::ImportDlpack(source); });
}

tb_status tb_tensor_import_legacy_dlpack(DLManagedTensor* source, tb_tensor** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(source);
  return c::GiveHandle(out, [&] { return tensorbroker::ImportLegacyDlpack(source); });
}
