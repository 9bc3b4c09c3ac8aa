// Connecting, and new memory: allocated, imported or cloned.

#include "client/c/call.h"
#include "client/c/enums.h"
#include "client/c/handles.h"
#include "tensorbroker/version.h"

namespace c = tensorbroker::c;

const char* tb_version() { return tensorbroker::Version().data(); }  // A whole literal.

int64_t tb_monotonic_ns() { return tensorbroker::MonotonicNanos(); }

tb_status tb_client_connect(const tb_connect_options* options, tb_client** out) {
  TB_REQUIRE_OUT(out);
  tb_last_error();  // After dlopen, this allocates the thread's text while there is memory for it.
  return c::GiveHandle(out,
                       [&] { return tensorbroker::Client::Connect(c::ValueOrDefault(options)); });
}

void tb_client_free(tb_client* client) { delete client; }

tb_status tb_client_create_tensor(const tb_client* client, tb_dtype dtype, const int64_t* shape,
                                  size_t rank, const tb_allocate_options* options,
                                  tb_tensor** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(client);
  TB_REQUIRE_DTYPE(dtype);
  TB_REQUIRE_ARRAY(shape, rank);
  TB_REQUIRE_THAT(rank <= tensorbroker::kMaxRank, rank, "at most 8");
  return c::GiveHandle(out, [&] {
    return client->value->CreateTensor(
        {.dtype = *c::ToDType(dtype), .shape = {shape, shape + rank}}, c::ValueOrDefault(options));
  });
}

tb_status tb_client_create_tensorset(const tb_client* client, const tb_layout* layout,
                                     const tb_allocate_options* options, tb_tensorset** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(client);
  TB_REQUIRE(layout);
  return c::GiveHandle(
      out, [&] { return client->value->CreateSet(layout->value, c::ValueOrDefault(options)); });
}

tb_status tb_client_import_tensorset(const tb_client* client, const tb_layout* layout,
                                     const int* fds, size_t count, tb_tensorset** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(client);
  TB_REQUIRE(layout);
  TB_REQUIRE_ARRAY(fds, count);
  return c::GiveHandle(out, [&] { return client->value->ImportSet(layout->value, {fds, count}); });
}

tb_status tb_client_clone_tensor(const tb_client* client, const tb_tensor* tensor,
                                 const tb_allocate_options* options, tb_tensor** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(client);
  TB_REQUIRE(tensor);
  return c::GiveHandle(
      out, [&] { return client->value->Clone(*tensor->value, c::ValueOrDefault(options)); });
}

tb_status tb_client_clone_tensorset(const tb_client* client, const tb_tensorset* set,
                                    const tb_allocate_options* options, tb_tensorset** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(client);
  TB_REQUIRE(set);
  return c::GiveHandle(
      out, [&] { return client->value->Clone(set->get(), c::ValueOrDefault(options)); });
}
