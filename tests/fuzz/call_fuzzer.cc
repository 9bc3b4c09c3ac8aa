// An input is all that a daemon sends on broker.sock before it stops writing. The library makes two
// calls there, and each must come to an end without waiting for its deadline.

#include <sys/socket.h>
#include <unistd.h>

#include <boost/endian/conversion.hpp>

#include "client/src/session/grpc_channel.h"
#include "google/protobuf/stubs/logging.h"
#include "shm/runtime_dir.h"
#include "tensorbroker/v1/broker.pb.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/must.h"

namespace tensorbroker::fuzz {
namespace {

using test::Must;

// HTTP/2's frames and their flags.
enum Type : char { kData = 0, kHeaders = 1, kReset = 3, kSettings = 4, kPing = 6, kGoAway = 7 };
enum Flags : char { kNone = 0, kEndHeaders = 4, kEndBoth = 5 };

std::string BigEndian(uint32_t number) {
  boost::endian::native_to_big_inplace(number);
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

std::string Http2Frame(Type type, Flags flags, uint32_t stream, const std::string& payload) {
  return BigEndian(payload.size()).substr(1) + std::string{type, flags} + BigEndian(stream) +
         payload;
}

// In HPACK's literal form.
std::string Header(const std::string& name, const std::string& value) {
  return std::string{0, static_cast<char>(name.size())} + name + static_cast<char>(value.size()) +
         value;
}

std::string Opening() {
  return Header(":status", "200") + Header("content-type", "application/grpc");
}

std::string Answer(uint32_t stream) {
  v1::Grant grant;
  grant.add_buffers()->set_id(7);
  const std::string message = grant.SerializeAsString();
  return Http2Frame(kHeaders, kEndHeaders, stream, Opening()) +
         Http2Frame(kData, kNone, stream, '\0' + BigEndian(message.size()) + message) +
         Http2Frame(kHeaders, kEndBoth, stream, Header("grpc-status", "0"));
}

// The first call's result.
absl::StatusOr<v1::Grant> CallAgainst(std::string_view bytes) {
  static const std::string path = NewFolder() + kBrokerSocket;
  static const UniqueFd listener = Must(ListenUnix(path, SOCK_STREAM, 0600, std::nullopt));
  const auto channel = Must(internal::GrpcChannel::Connect(path, "token"));
  const UniqueFd daemon(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  Check(write(daemon.get(), bytes.data(), bytes.size()) >= 0);
  Check(shutdown(daemon.get(), SHUT_WR) == 0);

  const google::protobuf::LogSilencer quiet;
  const Deadline deadline = Deadline::After(absl::Minutes(1));
  v1::Grant first, second;
  absl::Status status = channel->Call("/s/First", v1::OpenRequest(), first, deadline);
  channel->Call("/s/Second", v1::OpenRequest(), second, deadline).IgnoreError();
  Check(!deadline.passed());
  if (!status.ok()) return status;
  return first;
}

}  // namespace

std::vector<std::string> Seeds() {
  const std::string settings = Http2Frame(kSettings, kNone, 0, "");
  const std::string refusal = Header("grpc-status", "5") + Header("grpc-message", "no %22name%22");
  std::vector<std::string> seeds = {
      settings + Answer(1) + Answer(3),
      settings + Http2Frame(kHeaders, kEndBoth, 1, Opening() + refusal),
      settings + Http2Frame(kPing, kNone, 0, "12345678") +
          Http2Frame(kReset, kNone, 1, BigEndian(7)) +
          Http2Frame(kGoAway, kNone, 0, BigEndian(1) + BigEndian(0))};
  // Or no input would get past the framing.
  Check(Must(CallAgainst(seeds[0])).buffers(0).id() == 7);
  Check(CallAgainst(seeds[1]).status() == absl::NotFoundError("no \"name\""));
  return seeds;
}

void Try(std::string_view input) { CallAgainst(input).IgnoreError(); }

}  // namespace tensorbroker::fuzz
