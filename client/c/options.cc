// Options and their setters. The call that takes them checks their values.

#include "client/c/call.h"
#include "client/c/enums.h"
#include "client/c/handles.h"

namespace c = tensorbroker::c;

namespace {

tensorbroker::Principals& PrincipalsWith(tb_access access, tensorbroker::Permissions& permissions) {
  return access == TB_ACCESS_READ_WRITE ? permissions.writers : permissions.readers;
}

template <typename Options>
tb_status SetUserData(Options& options, const void* data, size_t size) {
  return c::Run([&] {
    const char* const bytes = static_cast<const char*>(data);
    options.user_data.assign(bytes, bytes + size);
    options.value.user_data = options.user_data;
  });
}

}  // namespace

tb_status tb_connect_options_create(tb_connect_options** out) {
  TB_REQUIRE_OUT(out);
  return c::Run([&] { *out = new tb_connect_options; });
}

void tb_connect_options_free(tb_connect_options* options) { delete options; }

tb_status tb_connect_options_set_runtime_dir(tb_connect_options* options, const char* directory) {
  TB_REQUIRE(options);
  TB_REQUIRE(directory);
  return c::Run([&] { options->value.runtime_dir = directory; });
}

tb_status tb_connect_options_set_timeout(tb_connect_options* options, int64_t timeout_ns) {
  TB_REQUIRE(options);
  TB_REQUIRE_TIME(timeout_ns);
  options->value.timeout = absl::Nanoseconds(timeout_ns);
  return TB_OK;
}

tb_status tb_connect_options_set_name(tb_connect_options* options, const char* name) {
  TB_REQUIRE(options);
  TB_REQUIRE(name);
  return c::Run([&] { options->value.name = name; });
}

tb_status tb_image_options_create(tb_image_options** out) {
  TB_REQUIRE_OUT(out);
  return c::Run([&] { *out = new tb_image_options; });
}

void tb_image_options_free(tb_image_options* options) { delete options; }

tb_status tb_image_options_set_alignment(tb_image_options* options, int64_t row_bytes, int64_t rows,
                                         int64_t plane_bytes) {
  TB_REQUIRE(options);
  options->value.row_alignment = row_bytes;
  options->value.height_alignment = rows;
  options->value.plane_alignment = plane_bytes;
  return TB_OK;
}

tb_status tb_image_options_set_planes(tb_image_options* options, const int64_t* row_strides,
                                      const uint64_t* offsets, size_t count) {
  TB_REQUIRE(options);
  TB_REQUIRE_ARRAY(row_strides, count);
  TB_REQUIRE_ARRAY(offsets, count);
  return c::Run([&] {
    options->value.row_strides.assign(row_strides, row_strides + count);
    options->value.plane_offsets.assign(offsets, offsets + count);
  });
}

tb_status tb_image_options_set_buffer_per_plane(tb_image_options* options, bool buffer_per_plane) {
  TB_REQUIRE(options);
  options->value.buffer_per_plane = buffer_per_plane;
  return TB_OK;
}

tb_status tb_allocate_options_create(tb_allocate_options** out) {
  TB_REQUIRE_OUT(out);
  return c::Run([&] { *out = new tb_allocate_options; });
}

void tb_allocate_options_free(tb_allocate_options* options) { delete options; }

tb_status tb_allocate_options_add_memory(tb_allocate_options* options, const char* memory) {
  TB_REQUIRE(options);
  TB_REQUIRE(memory);
  return c::Run([&] { options->value.memory.emplace_back(memory); });
}

tb_status tb_bind_options_create(tb_bind_options** out) {
  TB_REQUIRE_OUT(out);
  return c::Run([&] { *out = new tb_bind_options; });
}

void tb_bind_options_free(tb_bind_options* options) { delete options; }

tb_status tb_bind_options_allow_user(tb_bind_options* options, uint32_t uid, tb_access access) {
  TB_REQUIRE(options);
  TB_REQUIRE_ACCESS(access);
  return c::Run([&] { PrincipalsWith(access, options->value).users.push_back(uid); });
}

tb_status tb_bind_options_allow_group(tb_bind_options* options, uint32_t gid, tb_access access) {
  TB_REQUIRE(options);
  TB_REQUIRE_ACCESS(access);
  return c::Run([&] { PrincipalsWith(access, options->value).groups.push_back(gid); });
}

tb_status tb_open_options_create(tb_open_options** out) {
  TB_REQUIRE_OUT(out);
  return c::Run([&] { *out = new tb_open_options; });
}

void tb_open_options_free(tb_open_options* options) { delete options; }

tb_status tb_open_options_set_access(tb_open_options* options, tb_access access) {
  TB_REQUIRE(options);
  TB_REQUIRE_ACCESS(access);
  options->value.access = *c::ToAccess(access);
  return TB_OK;
}

tb_status tb_open_options_set_newer_than(tb_open_options* options, uint64_t generation) {
  TB_REQUIRE(options);
  options->value.newer_than = generation;
  return TB_OK;
}

tb_status tb_open_options_set_wait(tb_open_options* options, int64_t wait_ns) {
  TB_REQUIRE(options);
  TB_REQUIRE_TIME(wait_ns);
  options->value.wait = absl::Nanoseconds(wait_ns);
  return TB_OK;
}

tb_status tb_stream_options_create(tb_stream_options** out) {
  TB_REQUIRE_OUT(out);
  return c::Run([&] { *out = new tb_stream_options; });
}

void tb_stream_options_free(tb_stream_options* options) { delete options; }

tb_status tb_stream_options_set_depth(tb_stream_options* options, uint32_t depth) {
  TB_REQUIRE(options);
  options->value.depth = depth;
  return TB_OK;
}

tb_status tb_stream_options_set_loans(tb_stream_options* options, uint32_t loans) {
  TB_REQUIRE(options);
  options->value.loans = loans;
  return TB_OK;
}

tb_status tb_stream_options_set_slots(tb_stream_options* options, uint32_t slots) {
  TB_REQUIRE(options);
  options->value.slots = slots;
  return TB_OK;
}

tb_status tb_stream_options_set_allow_lossless(tb_stream_options* options, bool allow) {
  TB_REQUIRE(options);
  options->value.allow_lossless = allow;
  return TB_OK;
}

tb_status tb_stream_options_set_wait(tb_stream_options* options, int64_t wait_ns) {
  TB_REQUIRE(options);
  TB_REQUIRE_TIME(wait_ns);
  options->value.wait = absl::Nanoseconds(wait_ns);
  return TB_OK;
}

tb_status tb_stream_options_add_memory(tb_stream_options* options, const char* memory) {
  TB_REQUIRE(options);
  TB_REQUIRE(memory);
  return c::Run([&] { options->value.memory.emplace_back(memory); });
}

tb_status tb_stream_options_add_imported_slot(tb_stream_options* options, const int* fds,
                                              size_t count) {
  TB_REQUIRE(options);
  TB_REQUIRE_ARRAY(fds, count);
  return c::Run([&] { options->value.pool.emplace_back(fds, fds + count); });
}

tb_status tb_stream_options_allow_user(tb_stream_options* options, uint32_t uid, tb_access access) {
  TB_REQUIRE(options);
  TB_REQUIRE_ACCESS(access);
  return c::Run([&] { PrincipalsWith(access, options->value.permissions).users.push_back(uid); });
}

tb_status tb_stream_options_allow_group(tb_stream_options* options, uint32_t gid,
                                        tb_access access) {
  TB_REQUIRE(options);
  TB_REQUIRE_ACCESS(access);
  return c::Run([&] { PrincipalsWith(access, options->value.permissions).groups.push_back(gid); });
}

tb_status tb_publish_options_create(tb_publish_options** out) {
  TB_REQUIRE_OUT(out);
  return c::Run([&] { *out = new tb_publish_options; });
}

void tb_publish_options_free(tb_publish_options* options) { delete options; }

tb_status tb_publish_options_reset(tb_publish_options* options) {
  TB_REQUIRE(options);
  *options = {};
  return TB_OK;
}

tb_status tb_publish_options_set_timestamp(tb_publish_options* options, int64_t timestamp_ns) {
  TB_REQUIRE(options);
  options->value.timestamp_ns = timestamp_ns;
  return TB_OK;
}

tb_status tb_publish_options_set_source(tb_publish_options* options, uint64_t stream_id,
                                        uint64_t sequence) {
  TB_REQUIRE(options);
  options->value.source = {stream_id, sequence};
  return TB_OK;
}

tb_status tb_publish_options_add_source(tb_publish_options* options, const tb_frame* frame) {
  TB_REQUIRE(options);
  TB_REQUIRE(frame);
  return c::Run([&] { options->value.source.Add(*frame->value); });
}

tb_status tb_publish_options_set_keep_metadata(tb_publish_options* options, bool keep) {
  TB_REQUIRE(options);
  options->keep_metadata = keep;
  return TB_OK;
}

tb_status tb_publish_options_set_user_data(tb_publish_options* options, const void* data,
                                           size_t size) {
  static_assert(TB_MAX_USER_DATA <= tensorbroker::kMaxUserData);
  TB_REQUIRE(options);
  TB_REQUIRE_ARRAY(data, size);
  options->has_user_data = true;
  return SetUserData(*options, data, size);
}

tb_status tb_publish_options_set_ready_fence(tb_publish_options* options, int sync_file) {
  TB_REQUIRE(options);
  options->value.ready_fence = sync_file;
  return TB_OK;
}

tb_status tb_publish_options_set_timeout(tb_publish_options* options, int64_t timeout_ns) {
  TB_REQUIRE(options);
  TB_REQUIRE_TIME(timeout_ns);
  options->value.timeout = absl::Nanoseconds(timeout_ns);
  return TB_OK;
}

tb_status tb_subscribe_options_create(tb_subscribe_options** out) {
  TB_REQUIRE_OUT(out);
  return c::Run([&] { *out = new tb_subscribe_options; });
}

void tb_subscribe_options_free(tb_subscribe_options* options) { delete options; }

tb_status tb_subscribe_options_set_delivery(tb_subscribe_options* options, tb_delivery delivery) {
  TB_REQUIRE(options);
  TB_REQUIRE_THAT(c::ToDelivery(delivery), delivery, "TB_DELIVERY_QUEUE, _LATEST or _LOSSLESS");
  options->value.delivery = *c::ToDelivery(delivery);
  return TB_OK;
}

tb_status tb_subscribe_options_set_max_held(tb_subscribe_options* options, uint32_t max_held) {
  TB_REQUIRE(options);
  options->value.max_held = max_held;
  return TB_OK;
}

tb_status tb_subscribe_options_set_backlog(tb_subscribe_options* options, uint32_t backlog) {
  TB_REQUIRE(options);
  options->value.backlog = backlog;
  return TB_OK;
}

tb_status tb_subscribe_options_set_spin(tb_subscribe_options* options, int64_t spin_ns) {
  TB_REQUIRE(options);
  TB_REQUIRE_TIME(spin_ns);
  options->value.spin = absl::Nanoseconds(spin_ns);
  return TB_OK;
}

tb_status tb_subscribe_options_set_wait(tb_subscribe_options* options, int64_t wait_ns) {
  TB_REQUIRE(options);
  TB_REQUIRE_TIME(wait_ns);
  options->value.wait = absl::Nanoseconds(wait_ns);
  return TB_OK;
}

tb_status tb_subscribe_options_set_history(tb_subscribe_options* options, uint32_t history) {
  TB_REQUIRE(options);
  options->value.history = history;
  return TB_OK;
}

tb_status tb_serve_options_create(tb_serve_options** out) {
  TB_REQUIRE_OUT(out);
  return c::Run([&] { *out = new tb_serve_options; });
}

void tb_serve_options_free(tb_serve_options* options) { delete options; }

tb_status tb_serve_options_set_max_outstanding(tb_serve_options* options, uint32_t count) {
  TB_REQUIRE(options);
  options->value.max_outstanding = count;
  return TB_OK;
}

tb_status tb_serve_options_set_spin(tb_serve_options* options, int64_t spin_ns) {
  TB_REQUIRE(options);
  TB_REQUIRE_TIME(spin_ns);
  options->value.spin = absl::Nanoseconds(spin_ns);
  return TB_OK;
}

tb_status tb_serve_options_add_memory(tb_serve_options* options, const char* memory) {
  TB_REQUIRE(options);
  TB_REQUIRE(memory);
  return c::Run([&] { options->value.memory.emplace_back(memory); });
}

tb_status tb_serve_options_allow_user(tb_serve_options* options, uint32_t uid, tb_access access) {
  TB_REQUIRE(options);
  TB_REQUIRE_ACCESS(access);
  return c::Run([&] { PrincipalsWith(access, options->value.permissions).users.push_back(uid); });
}

tb_status tb_serve_options_allow_group(tb_serve_options* options, uint32_t gid, tb_access access) {
  TB_REQUIRE(options);
  TB_REQUIRE_ACCESS(access);
  return c::Run([&] { PrincipalsWith(access, options->value.permissions).groups.push_back(gid); });
}

tb_status tb_caller_options_create(tb_caller_options** out) {
  TB_REQUIRE_OUT(out);
  return c::Run([&] { *out = new tb_caller_options; });
}

void tb_caller_options_free(tb_caller_options* options) { delete options; }

tb_status tb_caller_options_set_spin(tb_caller_options* options, int64_t spin_ns) {
  TB_REQUIRE(options);
  TB_REQUIRE_TIME(spin_ns);
  options->value.spin = absl::Nanoseconds(spin_ns);
  return TB_OK;
}

tb_status tb_caller_options_add_memory(tb_caller_options* options, const char* memory) {
  TB_REQUIRE(options);
  TB_REQUIRE(memory);
  return c::Run([&] { options->value.memory.emplace_back(memory); });
}

tb_status tb_call_options_create(tb_call_options** out) {
  TB_REQUIRE_OUT(out);
  return c::Run([&] { *out = new tb_call_options; });
}

void tb_call_options_free(tb_call_options* options) { delete options; }

tb_status tb_call_options_set_timeout(tb_call_options* options, int64_t timeout_ns) {
  TB_REQUIRE(options);
  TB_REQUIRE_TIME(timeout_ns);
  options->value.timeout = absl::Nanoseconds(timeout_ns);
  return TB_OK;
}

tb_status tb_call_options_set_retries(tb_call_options* options, uint32_t retries) {
  TB_REQUIRE(options);
  options->value.retries = retries;
  return TB_OK;
}

tb_status tb_call_options_set_user_data(tb_call_options* options, const void* data, size_t size) {
  TB_REQUIRE(options);
  TB_REQUIRE_ARRAY(data, size);
  return SetUserData(*options, data, size);
}
