// Publishers and their loans.

#include <utility>

#include "client/c/call.h"
#include "client/c/handles.h"
#include "shm/status_macros.h"

namespace c = tensorbroker::c;

namespace {

// Runs `forward(ForwardOptions)`, and frees the loan if that succeeds.
template <typename Forward>
tb_status ForwardWith(tb_loan** tensors, const tb_metadata* metadata,
                      const tb_publish_options* options, uint64_t* sequence,
                      const Forward& forward) {
  const tb_status status = c::GiveValue(sequence, [&] {
    tensorbroker::ForwardOptions all;
    if (options != nullptr) {
      all = {.timestamp_ns = options->value.timestamp_ns,
             .source = options->value.source,
             .keep_metadata = options->keep_metadata,
             .ready_fence = options->value.ready_fence,
             .timeout = options->value.timeout};
      if (options->has_user_data) all.user_data = options->user_data;
    }
    if (metadata != nullptr) all.metadata = *metadata->value;
    if (tensors != nullptr) all.tensors = &*(*tensors)->value;
    return forward(all);
  });
  if (status == TB_OK && tensors != nullptr) delete std::exchange(*tensors, nullptr);
  return status;
}

}  // namespace

tb_status tb_client_create_stream(const tb_client* client, const char* name,
                                  const tb_layout* layout, const tb_stream_options* options,
                                  tb_publisher** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(client);
  TB_REQUIRE(name);
  return c::GiveHandle(out, [&] {
    tensorbroker::StreamOptions stream = c::ValueOrDefault(options);
    if (layout != nullptr) stream.layout = layout->value;
    return client->value->CreateStream(name, stream);
  });
}

void tb_publisher_free(tb_publisher* publisher) { delete publisher; }

tb_status tb_publisher_acquire(tb_publisher* publisher, int64_t timeout_ns, tb_loan** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(publisher);
  TB_REQUIRE_TIME(timeout_ns);
  return c::GiveHandle(out,
                       [&] { return publisher->value->Acquire(absl::Nanoseconds(timeout_ns)); });
}

tb_status tb_publisher_acquire_with_layout(tb_publisher* publisher, const tb_layout* layout,
                                           int64_t timeout_ns, tb_loan** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(publisher);
  TB_REQUIRE(layout);
  TB_REQUIRE_TIME(timeout_ns);
  return c::GiveHandle(out, [&] {
    const absl::StatusOr<tensorbroker::Layout> checked =
        tensorbroker::Layout::Create(layout->value);
    return checked.ok() ? publisher->value->Acquire(*checked, absl::Nanoseconds(timeout_ns))
                        : checked.status();
  });
}

int tb_publisher_fd(tb_publisher* publisher) {
  TB_REQUIRE_OR(publisher, -1);
  return publisher->value->fd();
}

tb_status tb_publisher_publish(tb_publisher* publisher, tb_loan** loan,
                               const tb_publish_options* options, uint64_t* sequence) {
  TB_REQUIRE(publisher);
  TB_REQUIRE(loan);
  TB_REQUIRE(*loan);
  const tb_status status = c::GiveValue(sequence, [&] {
    tensorbroker::Loan& lent = *(*loan)->value;
    return options != nullptr ? publisher->value->Publish(std::move(lent), options->value)
                              : publisher->value->Publish(std::move(lent));
  });
  if (status == TB_OK) delete std::exchange(*loan, nullptr);
  return status;
}

tb_status tb_publisher_forward(tb_publisher* publisher, const tb_tensorset* frame,
                               tb_loan** tensors, const tb_metadata* metadata,
                               const tb_publish_options* options, uint64_t* sequence) {
  TB_REQUIRE(publisher);
  TB_REQUIRE(frame);
  if (tensors != nullptr) TB_REQUIRE(*tensors);
  return ForwardWith(tensors, metadata, options, sequence,
                     [&](const auto& all) -> absl::StatusOr<uint64_t> {
                       TB_ASSIGN_OR_RETURN(const tensorbroker::Frame whole,
                                           tensorbroker::Frame::From(frame->get()));
                       return publisher->value->Forward(whole, all);
                     });
}

tb_status tb_publisher_forward_parts(tb_publisher* publisher, const tb_tensorset* const* parts,
                                     size_t count, tb_loan** tensors, const tb_metadata* metadata,
                                     const tb_publish_options* options, uint64_t* sequence) {
  TB_REQUIRE(publisher);
  TB_REQUIRE_PARTS(parts, count);
  if (tensors != nullptr) TB_REQUIRE(*tensors);
  return ForwardWith(tensors, metadata, options, sequence,
                     [&](const auto& all) -> absl::StatusOr<uint64_t> {
                       TB_ASSIGN_OR_RETURN(const auto frames, c::FramesOf({parts, count}));
                       return publisher->value->Forward(frames, all);
                     });
}

tb_status tb_publisher_set_layout(tb_publisher* publisher, const tb_layout* layout) {
  TB_REQUIRE(publisher);
  TB_REQUIRE(layout);
  return c::Run([&] { return publisher->value->SetLayout(layout->value); });
}

tb_status tb_publisher_end(tb_publisher* publisher) {
  TB_REQUIRE(publisher);
  return c::Run([&] { return publisher->value->End(); });
}

tb_status tb_publisher_wait_for_subscribers(tb_publisher* publisher, size_t count,
                                            int64_t timeout_ns) {
  TB_REQUIRE(publisher);
  TB_REQUIRE_TIME(timeout_ns);
  return c::Run(
      [&] { return publisher->value->WaitForSubscribers(count, absl::Nanoseconds(timeout_ns)); });
}

size_t tb_publisher_subscriber_count(const tb_publisher* publisher) {
  TB_REQUIRE_OR(publisher, 0);
  return publisher->value->subscriber_count();
}

uint64_t tb_publisher_stream_id(const tb_publisher* publisher) {
  TB_REQUIRE_OR(publisher, 0);
  return publisher->value->stream_id();
}

bool tb_publisher_is_orphaned(const tb_publisher* publisher) {
  TB_REQUIRE_OR(publisher, false);
  return publisher->value->orphaned();
}

void tb_loan_free(tb_loan* loan) { delete loan; }

const tb_tensorset* tb_loan_tensorset(const tb_loan* loan) {
  TB_REQUIRE_OR(loan, nullptr);
  return &loan->set;
}

tb_status tb_loan_bytes(const tb_loan* loan, size_t buffer, void** data, size_t* size) {
  TB_REQUIRE_OUT(data);
  TB_REQUIRE(loan);
  return c::GiveBytes(data, size, [&] { return loan->value->bytes(buffer); });
}

uint32_t tb_loan_slot(const tb_loan* loan) {
  TB_REQUIRE_OR(loan, 0);
  return loan->value->slot();
}

tb_status tb_loan_set_layout(tb_loan* loan, const tb_layout* layout) {
  TB_REQUIRE(loan);
  TB_REQUIRE(layout);
  return c::Run([&] {
    const absl::StatusOr<tensorbroker::Layout> checked =
        tensorbroker::Layout::Create(layout->value);
    return checked.ok() ? loan->value->SetLayout(*checked) : checked.status();
  });
}

tb_status tb_loan_set_metadata(tb_loan* loan, const tb_metadata* metadata) {
  TB_REQUIRE(loan);
  TB_REQUIRE(metadata);
  return c::Run([&] { return loan->value->SetMetadata(*metadata->value); });
}
