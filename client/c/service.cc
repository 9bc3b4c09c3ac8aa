// Both ends of a service.

#include <algorithm>
#include <utility>

#include "client/c/call.h"
#include "client/c/handles.h"
#include "shm/status_macros.h"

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

tb_status tb_server_receive_batch(tb_server* server, size_t most, int64_t wait_ns,
                                  int64_t timeout_ns, tb_request** out, size_t* count) {
  TB_REQUIRE_BATCH(out, count, wait_ns, timeout_ns);
  TB_REQUIRE(server);
  return c::GiveHandles(out, count, [&] {
    return server->value->ReceiveBatch(most, absl::Nanoseconds(wait_ns),
                                       absl::Nanoseconds(timeout_ns));
  });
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

bool tb_request_is_wanted(const tb_request* request) {
  TB_REQUIRE_OR(request, false);
  return request->value->wanted();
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

tb_status tb_caller_take_ready(tb_caller* caller, size_t most, uint64_t* tags, size_t* count) {
  TB_REQUIRE(count);
  *count = 0;
  TB_REQUIRE(caller);
  TB_REQUIRE_ARRAY(tags, most);
  return c::GiveValue(count, [&]() -> absl::StatusOr<size_t> {
    TB_ASSIGN_OR_RETURN(const std::vector<uint64_t> ready, caller->value->TakeReady(most));
    std::ranges::copy(ready, tags);
    return ready.size();
  });
}

tb_status tb_caller_try_acquire(tb_caller* caller, const tb_layout* layout, tb_loan** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(caller);
  TB_REQUIRE(layout);
  return c::Run([&]() -> absl::Status {
    TB_ASSIGN_OR_RETURN(const auto checked, tensorbroker::Layout::Create(layout->value));
    TB_ASSIGN_OR_RETURN(std::optional<tensorbroker::Loan> loan, caller->value->TryAcquire(checked));
    if (loan) *out = new tb_loan{*std::move(loan)};
    return absl::OkStatus();
  });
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

tb_status tb_caller_forward(tb_caller* caller, const tb_tensorset* frame,
                            const tb_call_options* options, tb_pending_reply** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(caller);
  TB_REQUIRE(frame);
  return c::GiveHandle(out, [&]() -> absl::StatusOr<tensorbroker::PendingReply> {
    TB_ASSIGN_OR_RETURN(const auto whole, tensorbroker::Frame::From(frame->get()));
    return caller->value->Forward(whole, c::ValueOrDefault(options));
  });
}

tb_status tb_caller_forward_parts(tb_caller* caller, const tb_tensorset* const* parts, size_t count,
                                  const tb_call_options* options, tb_pending_reply** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(caller);
  TB_REQUIRE_PARTS(parts, count);
  return c::GiveHandle(out, [&]() -> absl::StatusOr<tensorbroker::PendingReply> {
    TB_ASSIGN_OR_RETURN(const auto frames, c::FramesOf({parts, count}));
    return caller->value->Forward(frames, c::ValueOrDefault(options));
  });
}

void tb_pending_reply_free(tb_pending_reply* reply) { delete reply; }

tb_status tb_pending_reply_cancel(tb_pending_reply* reply) {
  TB_REQUIRE(reply);
  return c::Run([&] { reply->value->Cancel(); });
}

tb_status tb_pending_reply_watch(tb_pending_reply* reply, uint64_t tag) {
  TB_REQUIRE(reply);
  return c::Run([&] { return reply->value->Watch(tag); });
}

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
