// The calls behind Client. Times are in seconds.

#include <vector>

#include "client/python/src/arguments.h"

namespace tensorbroker::python {
namespace {

void Connect(PyClient* self, const std::string& runtime_dir, double timeout,
             const std::string& name) {
  const ConnectOptions options = {
      .runtime_dir = runtime_dir, .timeout = absl::Seconds(timeout), .name = name};
  new (self) PyClient{Blocking([&] { return Client::Connect(options); }),
                      nb::bytes(runtime_dir.data(), runtime_dir.size())};
}

// Runs `call` on the client, for a handle of the same daemon.
template <typename Call>
nb::object FromClient(const PyClient& client, Call call) {
  return ToPython(Blocking([&] { return call(client.value); }), client.home);
}

template <typename Self>
nb::object CloneHandle(const PyClient& self, const Self& source, const MemoryKinds& memory) {
  return FromClient(self, [&, value = source.get()](const Client& client) {
    return client.Clone(value, {.memory = memory});
  });
}

template <auto kOpen>
nb::object OpenHandle(const PyClient& self, const std::string& name, bool writable,
                      uint64_t newer_than, double wait) {
  const OpenOptions options = {.access = writable ? Access::kReadWrite : Access::kRead,
                               .newer_than = newer_than,
                               .wait = absl::Seconds(wait)};
  return FromClient(self, [&](const Client& client) { return (client.*kOpen)(name, options); });
}

template <auto kRedeem>
nb::object RedeemHandle(const PyClient& self, const std::string& ticket) {
  return FromClient(self, [&](const Client& client) { return (client.*kRedeem)(ticket); });
}

template <auto kList>
nb::dict Listed(const PyClient& self, const std::string& prefix) {
  nb::dict names;
  for (const ListEntry& entry : Blocking([&] { return (self.value.*kList)(prefix); })) {
    names[nb::cast(entry.name)] = nb::make_tuple(entry.generation, entry.writer);
  }
  return names;
}

nb::object DescribeStream(const PyClient& self, const std::string& name) {
  StreamDescription stream = Blocking([&] { return self.value.DescribeStream(name); });
  return DataClass("StreamDescription")(stream.id, std::move(stream.layout), stream.depth,
                                        stream.metadata_bytes, stream.allow_lossless);
}

nb::object CreateSet(const PyClient& self, const Layout& layout, const MemoryKinds& memory) {
  return FromClient(self, [&](const Client& client) {
    return client.CreateSet(layout.spec(), {.memory = memory});
  });
}

void Unbind(const PyClient& self, const std::string& name) {
  Blocking([&] { return self.value.Unbind(name); });
}

}  // namespace

void BindClient(nb::module_& module) {
  nb::class_<PyClient> client(module, "Client");
  BindStreams(module, client);
  BindServices(module, client);
  Def(client, "__init__", &Connect, "runtime_dir"_a, "timeout"_a, "name"_a);
  Def(client, "create_set", &CreateSet, "layout"_a, "memory"_a);
  Def(client, "clone", &CloneHandle<PyTensor>, "data"_a, "memory"_a);
  Def(client, "clone_set", &CloneHandle<PySet>, "data"_a, "memory"_a);
  Def(client, "open", &OpenHandle<&Client::Open>, "name"_a, "writable"_a, "newer_than"_a, "wait"_a);
  Def(client, "open_set", &OpenHandle<&Client::OpenSet>, "name"_a, "writable"_a, "newer_than"_a,
      "wait"_a);
  Def(client, "redeem", &RedeemHandle<&Client::Redeem>, "ticket"_a);
  Def(client, "redeem_set", &RedeemHandle<&Client::RedeemSet>, "ticket"_a);
  Def(client, "unbind", &Unbind, "name"_a);
  Def(client, "list_names", &Listed<&Client::ListNames>, "prefix"_a);
  Def(client, "list_streams", &Listed<&Client::ListStreams>, "prefix"_a);
  Def(client, "describe_stream", &DescribeStream, "name"_a);
}

}  // namespace tensorbroker::python
