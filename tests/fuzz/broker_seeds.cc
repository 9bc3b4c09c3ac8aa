// What well-behaved clients send: the scripts that broker_fuzzer starts from.

#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "proto/layout_codec.h"
#include "tests/fuzz/call_script.h"
#include "tests/support/stamp.h"

namespace tensorbroker::fuzz {
namespace {

// A line that is indented continues the one before it. Client 0 is root.
constexpr const char* kScripts[] = {
    R"(
1 0 Broker.Allocate hold: 1 $PAIR memory: "shm" deliver: true
1 0 Broker.Share selection { hold: 1 $BYTES buffers: 1 } lifetime_ms: 60000
2 0 Broker.Redeem hold: 1 ticket: "0" single_tensor: true
2 0 Broker.Open hold: 2 name: "a" wait_ms: 60000
1 0 Broker.Bind selection { hold: 1 $PAIR buffers: [0, 1] } name: "a" $READERS
2 0 Broker.List prefix: "a"
0 0 Admin.ListNames page_size: 1
0 0 Admin.ListBuffers page_size: 1
0 0 Admin.GetBuffer id: 1
1 0 Broker.Release holds: 1 next_hold: 3 pending: 2
1 0 Broker.Unbind name: "a"
)",
    R"(
1 0 Broker.Allocate hold: 1 $BYTES offer: 1
1 0 Broker.Bind selection { hold: 1 $BYTES buffers: 0 } name: "b"
1 0 Broker.Share selection { hold: 1 $BYTES buffers: 0 } access: 1 lifetime_ms: 60000
1 0 Client.Die
0 0 Admin.Watch
0 0 Admin.ListClients
0 0 Admin.GetStats
0 0 Admin.RevokeTickets buffer: 0
0 0 Admin.Unbind name: "b"
)",
    R"(
2 0 Broker.Subscribe hold: 1 name: "a" room: 5 backlog: 2 wait_ms: 60000
2 0 Broker.List streams: true watch: 2
1 0 Broker.CreateStream hold: 1 name: "a" $LARGE $READERS
    geometry { depth: 1 loans: 1 slots: 64 elastic: true adaptive_window: true metadata_bytes: 800 }
1 0 Broker.UpdateTable hold: 1
2 0 Broker.KeepFrame hold: 3 attachment: 1 block: 1
1 0 Broker.UpdateTable hold: 1 since: 1 commit: [0, 2]
1 0 Broker.UpdateTable hold: 1 renew: 2
2 0 Broker.UpdateSeat hold: 1 room: 8
1 0 Broker.UpdateTable hold: 1 resize { $BYTE_TENSOR }
1 0 Broker.UpdateTable hold: 1 drop: [0, 2]
2 0 Broker.UpdateSeat hold: 1 room: 2 since: 1 released_retired: true
0 0 Admin.ListStreams
2 0 Broker.Release holds: 1 next_hold: 4
)",
    R"(
1 0 Broker.CreateStream hold: 1 name: "a" $BYTES $READERS
    geometry { depth: 1 loans: 1 slots: 4 allow_lossless: true }
2 0 Broker.Subscribe hold: 1 name: "a" room: 1 delivery: 2
0 0 Broker.CreateStream hold: 1 name: "a" $BYTES $READERS wait_ms: 60000
    geometry { depth: 2 loans: 1 slots: 5 allow_lossless: true }
1 0 Client.Die
2 0 Broker.UpdateSeat hold: 1 room: 1 epoch: 1
0 0 Broker.UpdateTable hold: 1 offer: 1 add { $BYTES first_slot: 1 count: 1 }
0 0 Broker.UpdateTable hold: 1 offer: 2 add { $BYTES first_slot: 2 count: 1 } retire: 5
2 0 Broker.List streams: true prefix: "a" describe: true
)",
    R"(
1 0 Broker.CreateStream hold: 1 name: "a" $BYTES offer: 1 geometry { depth: 1 loans: 1 slots: 3 }
1 0 Broker.UpdateTable hold: 1 offer: 2 resize { $TWO_TENSORS }
1 0 Broker.CreateStream hold: 2 name: "b" $BYTES geometry { depth: 2 loans: 1 slots: 99 elastic: true }
1 0 Broker.Subscribe hold: 3 name: "b" room: 40
1 0 Broker.UpdateTable hold: 2 add { $LARGE first_slot: 0 count: 1 use: BLOCK_OVERSIZE }
1 0 Broker.UpdateTable hold: 2 add { $BYTES first_slot: 0 count: 8 use: BLOCK_ANNEX }
0 0 Admin.ListStreams
)",
    R"(
1 0 Broker.Serve hold: 1 name: "s" $READERS
2 0 Broker.OpenChannel hold: 1 name: "s"
2 0 Broker.UpdateService hold: 1
2 0 Broker.OpenChannel hold: 2 name: "s" service: 1
2 0 Broker.UpdateService hold: 2 add { $BYTES count: 8 }
2 0 Broker.UpdateService hold: 2 since: 1 add { $LARGE count: 1 memory: "shm" }
1 0 Broker.UpdateService hold: 1
1 0 Broker.UpdateService hold: 1 channel: 1 add { $BYTES count: 8 }
1 0 Broker.UpdateService hold: 1 channel: 1 add { $LARGE count: 1 }
1 0 Broker.KeepFrame hold: 2 attachment: 1 channel: 1 block: 1
2 0 Broker.KeepFrame hold: 3 attachment: 2 channel: 1 block: 3
0 0 Admin.ListServices
0 0 Admin.ListBuffers
1 0 Broker.UpdateService hold: 1 channel: 1 drop: 2
2 0 Broker.UpdateService hold: 2 drop: [0, 1]
1 0 Broker.UpdateService hold: 1 channel: 1 add { $BYTES count: 4 }
1 0 Broker.UpdateService hold: 1 closing: true
2 0 Client.Die
0 0 Admin.ListServices
)",
    R"(
2 0 Broker.OpenChannel hold: 1 name: "a"
1 0 Broker.Serve hold: 1 name: "s" max_outstanding: 2 $READERS
0 0 Broker.Serve hold: 1 name: "s" heals: true owner: 1 $READERS
2 0 Broker.OpenChannel hold: 2 name: "s" service: 1
0 0 Broker.OpenChannel hold: 2 name: "s" service: 1
0 0 Broker.UpdateService hold: 1 channel: 2 add { $BYTES count: 2 }
1 0 Broker.Serve hold: 2 name: "s" permissions { readers { users: 3 } }
2 0 Broker.UpdateService hold: 2
0 0 Admin.ListServices page_size: 1
1 0 Client.Die
0 0 Broker.Release holds: 1 next_hold: 3
0 0 Admin.ListServices page_token: "a"
2 0 Broker.Serve hold: 3 name: "s"
0 0 Broker.UpdateService hold: 2 drop: 0
0 0 Admin.ListServices
)",
    R"(
1 0 Broker.AdoptStream hold: 1 offer: 1 id: 5 seats { room: 1 }
    stream { hold: 1 name: "a" $BYTES $SMALL $READERS }
    blocks { id: 1 first_slot: 0 count: 1 retired: true $MEMORY }
    blocks { id: 2 first_slot: 1 count: 1 $MEMORY } blocks { id: 3 first_slot: 2 count: 1 $MEMORY }
    blocks { id: 4 first_slot: 0 count: 1 $MEMORY }
2 0 Broker.ReclaimSeat hold: 1 name: "a" stream: 5 key: 1
2 0 Broker.KeepFrame hold: 2 attachment: 1 block: 0
2 0 Broker.KeepFrame hold: 3 attachment: 1 block: 2
0 0 Admin.ListStreams
)",
    R"(
1 0 Broker.AdoptStream hold: 1 offer: 1 id: 5 seats { room: 1 backlog: 3 } epoch: 2
    stream { hold: 1 name: "a" $BYTES geometry { depth: 1 loans: 1 slots: 64 elastic: true } }
    blocks { id: 1 first_slot: 0 count: 8 $MEMORY } blocks { id: 2 first_slot: 8 count: 4 }
1 0 Broker.Subscribe hold: 2 name: "a" room: 2
1 0 Broker.AdoptStream hold: 3 offer: 2 id: 6 stream { hold: 3 name: "b" $BYTES $SMALL }
1 0 Broker.UpdateTable hold: 1
)",
    R"(
0 0 Broker.AdoptStream hold: 1 offer: 1 id: 5
    stream { hold: 1 name: "a" $BYTES geometry { depth: 1 loans: 1 slots: 64 elastic: true }
    permissions { readers { users: [1, 2] } } }
    blocks { id: 1 first_slot: 0 count: 8 $MEMORY }
1 0 Broker.Subscribe hold: 1 name: "a" room: 2
1 0 Broker.CreateStream hold: 2 name: "b" $BYTES $SMALL $READERS
2 0 Broker.Subscribe hold: 1 name: "b" room: 1
2 0 Broker.Subscribe hold: 2 name: "b" room: 1 delivery: 1 upstream: 5 hops: 1
2 0 Broker.UpdateSeat hold: 2 room: 2
2 0 Broker.Allocate hold: 3 $BYTES
2 0 Broker.Allocate hold: 4 $BYTES
2 0 Broker.Share selection { hold: 3 more_holds: 4 $BYTES buffers: 1 story: "s" } lifetime_ms: 60000
0 0 Broker.Redeem hold: 2 ticket: "0"
1 0 Client.Die
0 0 Admin.ListStreams
)"};

}  // namespace

std::vector<std::string> WellBehavedScripts() {
  const std::string bytes = "tensors { dtype: DTYPE_UINT8 shape: 8 }";
  const std::string pair = bytes + " tensors { dtype: DTYPE_UINT8 shape: 9 buffer: 1 }";
  const std::vector<std::pair<std::string, std::string>> macros = {
      {"\n    ", " "},
      {"$BYTES", "layout { " + bytes + " }"},
      {"$BYTE_TENSOR", bytes},
      {"$PAIR", "layout { " + pair + " }"},
      {"$TWO_TENSORS", pair},
      {"$LARGE", "layout { tensors { dtype: DTYPE_UINT8 shape: 70000 } }"},
      {"$MEMORY",
       "layout: '" +
           absl::CEscape(
               ToProto(test::Must(Layout::Create(LayoutOf(test::Bytes(8))))).SerializeAsString()) +
           "' buffers { memory: 'shm' }"},
      {"$SMALL", "geometry { depth: 1 loans: 1 slots: 3 }"},
      {"$READERS", "permissions { readers { users: 2 } }"}};
  std::vector<std::string> seeds;
  for (const char* script : kScripts) seeds.push_back(absl::StrReplaceAll(script, macros));
  return seeds;
}

}  // namespace tensorbroker::fuzz
