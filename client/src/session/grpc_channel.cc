#include "client/src/session/grpc_channel.h"

#include <nghttp2/nghttp2.h>
#include <poll.h>

#include <array>
#include <boost/endian/conversion.hpp>
#include <cerrno>
#include <charconv>
#include <optional>
#include <utility>

#include "proto/layout_codec.h"
#include "proto/wire.h"
#include "shm/format.h"
#include "shm/os/event_count.h"
#include "shm/os/interruption.h"
#include "shm/out_of_memory.h"
#include "shm/scope_exit.h"
#include "shm/status_macros.h"

namespace tensorbroker::internal {
namespace {

constexpr size_t kPrefixBytes = 5;  // A flag for compression, and a big-endian size.

std::string_view AsText(const uint8_t* bytes, size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

nghttp2_nv HeaderField(std::string_view name, std::string_view value) {
  const auto bytes = [](std::string_view text) {
    return reinterpret_cast<uint8_t*>(const_cast<char*>(text.data()));
  };
  return {bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE};
}

absl::Status Http2Error(ssize_t code) {
  if (code == NGHTTP2_ERR_NOMEM) return kOutOfMemory;
  return absl::UnavailableError(nghttp2_strerror(static_cast<int>(code)));
}

// For a stream that ended with no status. The codes are those of gRPC's PROTOCOL-HTTP2.md.
absl::Status ResetError(uint32_t code) {
  const std::string text =
      Sprintf("tensorbrokerd cut the call off with %s", nghttp2_http2_strerror(code));
  switch (code) {
    case NGHTTP2_REFUSED_STREAM:  // nghttp2 also gives this to the calls that a GOAWAY leaves out.
      return absl::UnavailableError(text);
    case NGHTTP2_CANCEL:
      return absl::CancelledError(text);
    case NGHTTP2_ENHANCE_YOUR_CALM:  // gRPC's server sends this when it is short of memory.
      return absl::ResourceExhaustedError("tensorbrokerd has too many bytes of requests to read");
    case NGHTTP2_INADEQUATE_SECURITY:
      return absl::PermissionDeniedError(text);
    default:
      return absl::InternalError(text);
  }
}

std::string PercentDecode(std::string_view text) {
  std::string decoded;
  for (const char *next = text.data(), *end = next + text.size(); next != end;) {
    uint8_t byte = 0;
    const bool escaped = *next == '%' && end - next >= 3 &&
                         std::from_chars(next + 1, next + 3, byte, 16).ptr == next + 3;
    decoded += escaped ? static_cast<char>(byte) : *next;
    next += escaped ? 3 : 1;
  }
  return decoded;
}

std::string WithPrefix(const GrpcChannel::Message& message) {
  std::string bytes(kPrefixBytes, '\0');
  message.AppendToString(&bytes);
  boost::endian::store_big_u32(reinterpret_cast<uint8_t*>(&bytes[1]), bytes.size() - kPrefixBytes);
  return bytes;
}

absl::Status ParsePrefixed(std::string_view bytes, GrpcChannel::Message& message) {
  const auto* prefix = reinterpret_cast<const uint8_t*>(bytes.data());
  if (bytes.size() >= kPrefixBytes && prefix[0] == 0 &&
      boost::endian::load_big_u32(prefix + 1) == bytes.size() - kPrefixBytes &&
      message.ParseFromArray(prefix + kPrefixBytes,
                             static_cast<int>(bytes.size() - kPrefixBytes))) {
    return absl::OkStatus();
  }
  return absl::InternalError("tensorbrokerd's answer cannot be parsed");
}

}  // namespace

// One call. It lives on its caller's stack.
struct GrpcChannel::Stream {
  absl::Status Outcome() const {
    if (!failure.ok()) return failure;
    if (code) return {*code, PercentDecode(message)};
    return ResetError(reset_code);
  }

  int32_t id = 0;
  std::string_view request;  // What nghttp2 has yet to take.
  std::string response = {};
  std::optional<absl::StatusCode> code = {};
  std::string message = {};
  absl::Status failure = {};  // Our own, in taking the answer.
  bool closed = false;
  bool away = false;  // Its caller is running the program's code, and can take nothing over.
  uint32_t reset_code = NGHTTP2_NO_ERROR;
  EventCount changed = {};
};

// nghttp2 calls these under the lock. A stream whose caller has given up is not found.
struct GrpcChannel::Callbacks {
  static Stream* Find(void* channel, int32_t id) {
    const auto& streams = static_cast<GrpcChannel*>(channel)->streams_;
    const auto found = streams.find(id);
    return found == streams.end() ? nullptr : found->second;
  }

  // No exception may pass through nghttp2.
  static void Append(Stream& stream, std::string& to, std::string_view bytes) {
    stream.failure.Update(CatchOutOfMemory([&] {
      if (to.size() + bytes.size() > kPrefixBytes + kMaxMessageBytes) {
        return absl::ResourceExhaustedError(
            Sprintf("tensorbrokerd's answer has more than %d bytes", kMaxMessageBytes));
      }
      to.append(bytes);
      return absl::OkStatus();
    }));
  }

  static ssize_t ReadRequest(nghttp2_session*, int32_t id, uint8_t* to, size_t room,
                             uint32_t* flags, nghttp2_data_source*, void* channel) {
    Stream* const stream = Find(channel, id);
    if (stream == nullptr) return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;  // That resets it.
    const size_t size = stream->request.copy(reinterpret_cast<char*>(to), room);
    stream->request.remove_prefix(size);
    if (stream->request.empty()) *flags |= NGHTTP2_DATA_FLAG_EOF;
    return static_cast<ssize_t>(size);
  }

  static int OnHeader(nghttp2_session*, const nghttp2_frame* frame, const uint8_t* name_bytes,
                      size_t name_size, const uint8_t* value_bytes, size_t value_size, uint8_t,
                      void* channel) {
    Stream* const stream = Find(channel, frame->hd.stream_id);
    if (stream == nullptr) return 0;
    const std::string_view name = AsText(name_bytes, name_size);
    const std::string_view value = AsText(value_bytes, value_size);
    if (name == "grpc-message") Append(*stream, stream->message, value);
    if (name == "grpc-status") {
      int code = static_cast<int>(absl::StatusCode::kUnknown);
      std::from_chars(value.data(), value.data() + value.size(), code);
      stream->code = static_cast<absl::StatusCode>(code);
    }
    return 0;
  }

  static int OnData(nghttp2_session*, uint8_t, int32_t id, const uint8_t* bytes, size_t size,
                    void* channel) {
    if (Stream* stream = Find(channel, id)) Append(*stream, stream->response, AsText(bytes, size));
    return 0;
  }

  static int OnClose(nghttp2_session*, int32_t id, uint32_t reset_code, void* channel) {
    if (Stream* const stream = Find(channel, id)) {
      stream->closed = true;
      stream->reset_code = reset_code;
      stream->changed.Notify();
    }
    return 0;
  }
};

absl::StatusOr<std::shared_ptr<GrpcChannel>> GrpcChannel::Connect(const std::string& path,
                                                                  std::string token) {
  TB_ASSIGN_OR_RETURN(std::unique_ptr<Socket> socket, Socket::Connect(path, SOCK_STREAM));
  auto channel = std::make_shared<GrpcChannel>(std::move(socket), std::move(token));
  TB_RETURN_IF_ERROR(channel->Start());
  return channel;
}

GrpcChannel::GrpcChannel(std::unique_ptr<Socket> socket, std::string token)
    : socket_(std::move(socket)), token_(std::move(token)) {}

GrpcChannel::~GrpcChannel() { nghttp2_session_del(session_); }

absl::Status GrpcChannel::Start() {
  nghttp2_session_callbacks* callbacks = nullptr;
  if (nghttp2_session_callbacks_new(&callbacks) != 0) return kOutOfMemory;
  const ScopeExit free_callbacks([callbacks] { nghttp2_session_callbacks_del(callbacks); });
  nghttp2_session_callbacks_set_on_header_callback(callbacks, Callbacks::OnHeader);
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, Callbacks::OnData);
  nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, Callbacks::OnClose);
  // With windows as large as an answer, the daemon never waits for us to widen one.
  const std::array<nghttp2_settings_entry, 2> settings = {
      {{NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
       {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, kPrefixBytes + kMaxMessageBytes}}};
  const bool started =
      nghttp2_session_client_new(&session_, callbacks, this) == 0 &&
      nghttp2_submit_settings(session_, NGHTTP2_FLAG_NONE, settings.data(), settings.size()) == 0 &&
      nghttp2_session_set_local_window_size(session_, NGHTTP2_FLAG_NONE, 0, 4 * kMaxMessageBytes) ==
          0;
  return started ? absl::OkStatus() : kOutOfMemory;
}

absl::Status GrpcChannel::Call(std::string_view method, const Message& request, Message& response,
                               Deadline deadline) {
  const std::string bytes = WithPrefix(request);
  Stream stream{.request = bytes};
  {
    std::unique_lock lock(mutex_);
    const ScopeExit forget([&] { Forget(stream); });
    TB_RETURN_IF_ERROR(Submit(method, stream));
    TB_RETURN_IF_ERROR(Await(lock, stream, deadline));
  }
  TB_RETURN_IF_ERROR(stream.Outcome());
  return ParsePrefixed(stream.response, response);
}

absl::Status GrpcChannel::Submit(std::string_view method, Stream& stream) {
  if (broken_) return failure_;
  const std::array fields = {HeaderField(":method", "POST"),
                             HeaderField(":scheme", "http"),
                             HeaderField(":path", method),
                             HeaderField(":authority", "tensorbroker"),
                             HeaderField("content-type", "application/grpc"),
                             HeaderField("te", "trailers"),
                             HeaderField(wire::kTokenKey, token_)};
  nghttp2_data_provider body = {};
  body.read_callback = Callbacks::ReadRequest;
  const int32_t id =
      nghttp2_submit_request(session_, nullptr, fields.data(), fields.size(), &body, nullptr);
  if (id < 0) return Http2Error(id);
  stream.id = id;
  streams_[id] = &stream;
  return absl::OkStatus();
}

absl::Status GrpcChannel::Await(std::unique_lock<std::mutex>& lock, Stream& stream,
                                Deadline deadline) {
  for (Send(); !stream.closed; Send()) {
    if (broken_) return failure_;
    if (deadline.passed()) {
      return absl::DeadlineExceededError("tensorbrokerd did not answer in time");
    }
    if (InterruptionDue()) {
      HandOver(stream);
      stream.away = true;
      TB_RETURN_IF_ERROR(CheckInterruption(lock));
      stream.away = false;
      continue;
    }
    const bool reads = !std::exchange(has_reader_, true);
    if (!reads && unsent_.empty()) {
      stream.changed.Wait(lock, deadline);
      continue;
    }
    pollfd ready{socket_->fd(), 0, 0};
    if (reads) ready.events |= POLLIN;
    if (!unsent_.empty()) ready.events |= POLLOUT;
    lock.unlock();
    InterruptiblePoll({&ready, 1}, deadline);
    lock.lock();
    if (!reads) continue;
    has_reader_ = false;
    Receive();
  }
  return absl::OkStatus();
}

void GrpcChannel::Forget(const Stream& stream) {
  streams_.erase(stream.id);
  if (stream.id != 0 && !stream.closed && !broken_) {
    nghttp2_submit_rst_stream(session_, NGHTTP2_FLAG_NONE, stream.id, NGHTTP2_CANCEL);
    Send();
  }
  HandOver(stream);
}

void GrpcChannel::HandOver(const Stream& from) {
  if (has_reader_ && unsent_.empty()) return;
  for (const auto& [id, stream] : streams_) {
    if (stream != &from && !stream->closed && !stream->away) return stream->changed.Notify();
  }
}

void GrpcChannel::Send() {
  if (broken_) return;
  // nghttp2 gives one frame at a time. Gathered, a whole request takes one system call.
  absl::Status gathered = CatchOutOfMemory([this] {
    const uint8_t* bytes = nullptr;
    ssize_t size = 0;
    while ((size = nghttp2_session_mem_send(session_, &bytes)) > 0) unsent_ += AsText(bytes, size);
    return size == 0 ? absl::OkStatus() : Http2Error(size);
  });
  if (!gathered.ok()) return Break(std::move(gathered));
  if (unsent_.empty()) return;
  const ssize_t sent = send(socket_->fd(), unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
  if (sent >= 0) {
    unsent_.erase(0, sent);
  } else if (errno != EAGAIN) {
    // The reader finds the end, after any answers that came before it.
    unsent_.clear();
    HangUp();
  }
}

void GrpcChannel::Receive() {
  if (broken_) return;
  std::array<uint8_t, 16384> bytes;
  const ssize_t size = recv(socket_->fd(), bytes.data(), bytes.size(), 0);
  if (size < 0 && errno == EAGAIN) return;
  absl::Status taken = CatchOutOfMemory([&] {
    if (size <= 0) return absl::UnavailableError("it has hung up");
    const ssize_t result = nghttp2_session_mem_recv(session_, bytes.data(), size);
    if (result < 0) return Http2Error(result);
    // After a frame that breaks HTTP/2, nghttp2 reads nothing more and closes no stream.
    if (nghttp2_session_want_read(session_) == 0) return absl::UnavailableError("it is leaving");
    return absl::OkStatus();
  });
  if (!taken.ok()) Break(std::move(taken));
}

void GrpcChannel::Break(absl::Status why) {
  failure_ = std::move(why);
  broken_ = true;
  HangUp();
  for (const auto& [id, stream] : streams_) stream->changed.Notify();
}

}  // namespace tensorbroker::internal
