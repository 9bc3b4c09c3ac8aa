// Both ends of a service.

#include <utility>

#include "client/c/call.h"
#include "client/c/handles.h"

namespace c = tensorbroker::c;

tb_status tb_client_serve(const tb_client* client, const char* name,
                          const tb_serve_options* options, tb_server** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(client);
  TB_REQUIRE(name);
  return c::GiveHandle(out, [&] { return client->value->Serve(name, c::ValueOrDefault(options)); });
}

void tb_server_free(tb_server* server) { delete server; }

int tb_server_fd(tb_server* server) {
  TB_REQUIRE_OR(server, -1);
  return server->value->fd();
}

tb_status tb_server_receive(tb_server* server, int64_t timeout_ns, tb_request** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(server);
  TB_REQUIRE_TIME(timeout_ns);
  return c::GiveHandle(out, [&] { return server->value->Receive(absl::Nanoseconds(timeout_ns)); });
}

void tb_request_free(tb_request* request) { delete request; }

tb_status tb_request_frame(const tb_request* request, tb_frame** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(request);
  return c::GiveHandle(out, [&]() -> absl::StatusOr<tensorbroker::Frame> {
    if (request->value->frame()) return request->value->frame();
    return absl::FailedPreconditionError("this request has been answered");
  });
}

int64_t tb_request_deadline(const tb_request* request) {
  TB_REQUIRE_OR(request, 0);
  return request->value->deadline_ns();
}

tb_status tb_request_acquire(tb_request* request, const tb_layout* layout, tb_loan** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(request);
  TB_REQUIRE(layout);
  return c::GiveHandle(out, [&] {
    const absl::StatusOr<tensorbroker::Layout> checked =
        tensorbroker::Layout::Create(layout->value);
    return checked.ok() ? request->value->Acquire(*checked) : checked.status();
  });
}

tb_status tb_request_reply(tb_request* request, tb_loan** loan, const void* user_data,
                           size_t size) {
  TB_REQUIRE(request);
  TB_REQUIRE(loan);
  TB_REQUIRE(*loan);
  TB_REQUIRE_ARRAY(user_data, size);
  const tb_status status = c::Run([&] {
    return request->value->Reply(std::move(*(*loan)->value),
                                 {static_cast<const char*>(user_data), size});
  });
  if (status == TB_OK) delete std::exchange(*loan, nullptr);
  return status;
}

tb_status tb_request_fail(tb_request* request, tb_status error, const char* message) {
  TB_REQUIRE(request);
  const bool is_error = error > TB_OK && error <= TB_UNAUTHENTICATED;
  TB_REQUIRE_THAT(is_error, error, "a status other than TB_OK");
  TB_REQUIRE(message);
  return c::Run(
      [&] { return request->value->Fail({static_cast<absl::StatusCode>(error), message}); });
}

tb_status tb_client_create_caller(const tb_client* client, const char* name,
                                  const tb_caller_options* options, tb_caller** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(client);
  TB_REQUIRE(name);
  return c::GiveHandle(
      out, [&] { return client->value->CreateCaller(name, c::ValueOrDefault(options)); });
}

void tb_caller_free(tb_caller* caller) { delete caller; }

size_t tb_caller_worker_count(tb_caller* caller) {
  TB_REQUIRE_OR(caller, 0);
  return caller->value->worker_count();
}

int tb_caller_fd(tb_caller* caller) {
  TB_REQUIRE_OR(caller, -1);
  return caller->value->fd();
}

tb_status tb_caller_acquire(tb_caller* caller, const tb_layout* layout, int64_t timeout_ns,
                            tb_loan** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(caller);
  TB_REQUIRE(layout);
  TB_REQUIRE_TIME(timeout_ns);
  return c::GiveHandle(out, [&] {
    const absl::StatusOr<tensorbroker::Layout> checked =
        tensorbroker::Layout::Create(layout->value);
    return checked.ok() ? caller->value->Acquire(*checked, absl::Nanoseconds(timeout_ns))
                        : checked.status();
  });
}

tb_status tb_caller_send(tb_caller* caller, tb_loan** loan, const tb_call_options* options,
                         tb_pending_reply** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(caller);
  TB_REQUIRE(loan);
  TB_REQUIRE(*loan);
  const tb_status status = c::GiveHandle(out, [&] {
    return caller->value->Send(std::move(*(*loan)->value), c::ValueOrDefault(options));
  });
  if (status == TB_OK) delete std::exchange(*loan, nullptr);
  return status;
}

void tb_pending_reply_free(tb_pending_reply* reply) { delete reply; }

tb_status tb_pending_reply_wait(tb_pending_reply* reply, int64_t timeout_ns) {
  TB_REQUIRE(reply);
  TB_REQUIRE_TIME(timeout_ns);
  return c::Run([&] {
    return reply->value->Wait(absl::Nanoseconds(timeout_ns))
               ? absl::OkStatus()
               : absl::DeadlineExceededError("the reply has not come yet");
  });
}

bool tb_pending_reply_is_ready(const tb_pending_reply* reply) {
  TB_REQUIRE_OR(reply, false);
  return reply->value->ready();
}

tb_status tb_pending_reply_get(tb_pending_reply* reply, tb_frame** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(reply);
  return c::GiveHandle(out, [&] { return reply->value->Get(); });
}
