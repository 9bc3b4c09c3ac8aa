// Parsing a client's request. Two bytes on the wire can be an object of hundreds, so a request is
// sized before it is parsed.

#ifndef TENSORBROKER_DAEMON_SERVICES_REQUEST_PARSER_H_
#define TENSORBROKER_DAEMON_SERVICES_REQUEST_PARSER_H_

#include "absl/status/status.h"
#include "daemon/memory/headroom.h"
#include "google/protobuf/message.h"
#include "grpcpp/support/byte_buffer.h"

namespace tensorbroker::daemon {

// It leaves out the fields that it does not know, since they would be outside every limit.
absl::Status ParseRequest(grpc::ByteBuffer& bytes, Headroom& headroom,
                          google::protobuf::Message& request);

}  // namespace tensorbroker::daemon

#endif  // TENSORBROKER_DAEMON_SERVICES_REQUEST_PARSER_H_
