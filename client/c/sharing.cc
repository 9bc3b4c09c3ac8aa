// Tickets, names and listings.

#include <string>

#include "client/c/call.h"
#include "client/c/enums.h"
#include "client/c/handles.h"

namespace c = tensorbroker::c;

namespace {

template <typename Shared>
tb_status GiveTicket(const Shared& shared, tb_access access, int64_t lifetime_ns, char** out) {
  return c::Run([&] {
    const absl::StatusOr<std::string> ticket =
        shared.Share(*c::ToAccess(access), absl::Nanoseconds(lifetime_ns));
    if (ticket.ok()) *out = c::NewString(*ticket);
    return ticket.status();
  });
}

// Null, with the error text set, if `function` was asked for an entry that is not there.
const tensorbroker::ListEntry* EntryOf(const char* function, const tb_list* list, size_t index) {
  if (list == nullptr) {
    c::NullArgument(function, "list");
    return nullptr;
  }
  if (index >= list->value->size()) {
    c::BadArgument(function, "index", static_cast<int64_t>(index), "below tb_list_count");
    return nullptr;
  }
  return &(*list->value)[index];
}

}  // namespace

tb_status tb_tensor_share(const tb_tensor* tensor, tb_access access, int64_t lifetime_ns,
                          char** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(tensor);
  TB_REQUIRE_ACCESS(access);
  TB_REQUIRE_TIME(lifetime_ns);
  return GiveTicket(*tensor->value, access, lifetime_ns, out);
}

tb_status tb_tensorset_share(const tb_tensorset* set, tb_access access, int64_t lifetime_ns,
                             char** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(set);
  TB_REQUIRE_ACCESS(access);
  TB_REQUIRE_TIME(lifetime_ns);
  return GiveTicket(set->get(), access, lifetime_ns, out);
}

tb_status tb_client_redeem_tensor(const tb_client* client, const char* ticket, tb_tensor** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(client);
  TB_REQUIRE(ticket);
  return c::GiveHandle(out, [&] { return client->value->Redeem(ticket); });
}

tb_status tb_client_redeem_tensorset(const tb_client* client, const char* ticket,
                                     tb_tensorset** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(client);
  TB_REQUIRE(ticket);
  return c::GiveHandle(out, [&] { return client->value->RedeemSet(ticket); });
}

tb_status tb_tensor_bind(const tb_tensor* tensor, const char* name, const tb_bind_options* options,
                         uint64_t* generation) {
  TB_REQUIRE(tensor);
  TB_REQUIRE(name);
  return c::GiveValue(generation,
                      [&] { return tensor->value->Bind(name, c::ValueOrDefault(options)); });
}

tb_status tb_tensorset_bind(const tb_tensorset* set, const char* name,
                            const tb_bind_options* options, uint64_t* generation) {
  TB_REQUIRE(set);
  TB_REQUIRE(name);
  return c::GiveValue(generation,
                      [&] { return set->get().Bind(name, c::ValueOrDefault(options)); });
}

tb_status tb_client_unbind(const tb_client* client, const char* name) {
  TB_REQUIRE(client);
  TB_REQUIRE(name);
  return c::Run([&] { return client->value->Unbind(name); });
}

tb_status tb_client_open_tensor(const tb_client* client, const char* name,
                                const tb_open_options* options, tb_tensor** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(client);
  TB_REQUIRE(name);
  return c::GiveHandle(out, [&] { return client->value->Open(name, c::ValueOrDefault(options)); });
}

tb_status tb_client_open_tensorset(const tb_client* client, const char* name,
                                   const tb_open_options* options, tb_tensorset** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(client);
  TB_REQUIRE(name);
  return c::GiveHandle(out,
                       [&] { return client->value->OpenSet(name, c::ValueOrDefault(options)); });
}

tb_status tb_client_list_names(const tb_client* client, const char* prefix, tb_list** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(client);
  TB_REQUIRE(prefix);
  return c::GiveHandle(out, [&] { return client->value->ListNames(prefix); });
}

tb_status tb_client_list_streams(const tb_client* client, const char* prefix, tb_list** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(client);
  TB_REQUIRE(prefix);
  return c::GiveHandle(out, [&] { return client->value->ListStreams(prefix); });
}

void tb_list_free(tb_list* list) { delete list; }

size_t tb_list_count(const tb_list* list) {
  TB_REQUIRE_OR(list, 0);
  return list->value->size();
}

const char* tb_list_name(const tb_list* list, size_t index) {
  const tensorbroker::ListEntry* const entry = EntryOf(__func__, list, index);
  return entry != nullptr ? entry->name.c_str() : nullptr;
}

uint64_t tb_list_generation(const tb_list* list, size_t index) {
  const tensorbroker::ListEntry* const entry = EntryOf(__func__, list, index);
  return entry != nullptr ? entry->generation : 0;
}

tb_access tb_list_access(const tb_list* list, size_t index) {
  const tensorbroker::ListEntry* const entry = EntryOf(__func__, list, index);
  return entry != nullptr ? c::FromAccess(entry->access) : 0;
}

const char* tb_list_writer(const tb_list* list, size_t index) {
  const tensorbroker::ListEntry* const entry = EntryOf(__func__, list, index);
  return entry != nullptr ? entry->writer.c_str() : nullptr;
}

tb_status tb_client_describe_stream(const tb_client* client, const char* name,
                                    tb_stream_description** out) {
  TB_REQUIRE_OUT(out);
  TB_REQUIRE(client);
  TB_REQUIRE(name);
  return c::GiveHandle(out, [&] { return client->value->DescribeStream(name); });
}

void tb_stream_description_free(tb_stream_description* stream) { delete stream; }

uint64_t tb_stream_description_id(const tb_stream_description* stream) {
  TB_REQUIRE_OR(stream, 0);
  return stream->value->id;
}

const tb_layout* tb_stream_description_layout(const tb_stream_description* stream) {
  TB_REQUIRE_OR(stream, nullptr);
  return &stream->layout;
}

uint32_t tb_stream_description_depth(const tb_stream_description* stream) {
  TB_REQUIRE_OR(stream, 0);
  return stream->value->depth;
}

bool tb_stream_description_allow_lossless(const tb_stream_description* stream) {
  TB_REQUIRE_OR(stream, false);
  return stream->value->allow_lossless;
}
