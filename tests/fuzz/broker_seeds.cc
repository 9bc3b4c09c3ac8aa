// What well-behaved clients send: the scripts that broker_fuzzer starts from.

#include "absl/strings/str_replace.h"
#include "tests/fuzz/call_script.h"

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
2 0 Broker.Subscribe hold: 1 name: "a" max_held: 9 wait_ms: 60000
2 0 Broker.List streams: true watch: 2
1 0 Broker.CreateStream hold: 1 name: "a" $PAIR $READERS
    geometry { depth: 1 loans: 1 slots: 16 elastic: true metadata_bytes: 8 }
2 0 Broker.KeepFrame hold: 3 attachment: 1 generation: 1 slot: 1
1 0 Broker.GetSeats hold: 1
1 0 Broker.ReplacePool hold: 1 serial: 1 $BYTES
2 0 Broker.GetPool hold: 1 generation: 2
0 0 Admin.ListStreams
2 0 Broker.Release holds: 1 next_hold: 4
)",
    R"(
1 0 Broker.CreateStream hold: 1 name: "a" $BYTES $READERS
    geometry { depth: 1 loans: 1 slots: 4 allow_lossless: true }
2 0 Broker.Subscribe hold: 1 name: "a" max_held: 1 delivery: 2
0 0 Broker.CreateStream hold: 1 name: "a" $BYTES wait_ms: 60000
    geometry { depth: 1 loans: 1 slots: 4 allow_lossless: true }
1 0 Client.Die
0 0 Broker.ReplacePool hold: 1 serial: 1 $BYTES only_slots: [0, 2]
0 0 Broker.ReplacePool hold: 1 serial: 2 $BYTES offer: 1 import { slot: 1 }
0 0 Broker.ReplacePool hold: 1 serial: 3 $BYTES offer: 2 import { slot: 2 kept: 1 }
2 0 Broker.List streams: true prefix: "a" describe: true
)",
    R"(
1 0 Broker.CreateStream hold: 1 name: "a" $BYTES offer: 1 geometry { depth: 1 loans: 1 slots: 3 }
1 0 Broker.ReplacePool hold: 1 serial: 1 $PAIR offer: 2
1 0 Broker.CreateStream hold: 2 name: "b" $BYTES
    geometry { depth: 2 loans: 1 slots: 9 packed: true }
1 0 Broker.Subscribe hold: 3 name: "b" max_held: 2
1 0 Broker.ReplacePool hold: 2 serial: 1 $PAIR
0 0 Admin.ListStreams
)",
    R"(
1 0 Broker.CreateStream hold: 1 name: "s/w" service: "s" $BYTES $SMALL $READERS
2 0 Broker.CreateStream hold: 1 name: "s/q" service: "s" peer: "s/w" $BYTES $SMALL
1 0 Broker.Subscribe hold: 2 name: "s/q" max_held: 1
1 0 Broker.CreateStream hold: 3 name: "s/r" service: "s" peer: "s/q" $BYTES $SMALL
2 0 Broker.Subscribe hold: 2 name: "s/r" max_held: 1
1 0 Broker.ReplacePool hold: 3 serial: 1 $PAIR
2 0 Broker.List streams: true service: "s"
2 0 Client.Die
)",
    R"(
1 0 Broker.AdoptStream hold: 1 offer: 1 id: 5 seats { max_held: 1 }
    stream { hold: 1 name: "a" $SMALL $READERS }
    pools { first_generation: 1 generation: 1 $PAIR $B0 $B1 $B2 $B3 $B4 $B5 }
    pools { first_generation: 2 generation: 2 $PAIR $B0 $B1 $B2 $B3 $B6 $B7 }
2 0 Broker.ReclaimSeat hold: 1 name: "a" stream: 5 key: 1
2 0 Broker.KeepFrame hold: 2 attachment: 1 generation: 1 slot: 0
2 0 Broker.KeepFrame hold: 3 attachment: 1 generation: 1 slot: 2
0 0 Admin.ListStreams
)",
    R"(
1 0 Broker.AdoptStream hold: 1 offer: 1 id: 5 seats { max_held: 1 }
    stream { hold: 1 name: "a" geometry { depth: 1 loans: 1 slots: 8 elastic: true } }
    pools { first_generation: 1 generation: 3 $BYTES slots: [0, 1, 4] $B0 $B1 $B2 }
1 0 Broker.Subscribe hold: 2 name: "a" max_held: 2
1 0 Broker.AdoptStream hold: 3 offer: 2 id: 6 stream { hold: 3 name: "b" $SMALL }
    pools { first_generation: 1 generation: 1 $BYTES }
1 0 Broker.GetSeats hold: 1
)"};

}  // namespace

std::vector<std::string> WellBehavedScripts() {
  std::vector<std::pair<std::string, std::string>> macros = {
      {"\n    ", " "},
      {"$BYTES", "layout { tensors { dtype: DTYPE_UINT8 shape: 8 } }"},
      {"$PAIR",
       "layout { tensors { dtype: DTYPE_UINT8 shape: 8 } "
       "tensors { dtype: DTYPE_UINT8 shape: 9 buffer: 1 } }"},
      {"$SMALL", "geometry { depth: 1 loans: 1 slots: 3 }"},
      {"$READERS", "permissions { readers { users: 2 } }"}};
  for (char id = '0'; id <= '7'; ++id) {
    macros.emplace_back(std::string("$B") + id,
                        std::string("buffers { memory: 'shm' id: ") + id + " }");
  }
  std::vector<std::string> seeds;
  for (const char* script : kScripts) seeds.push_back(absl::StrReplaceAll(script, macros));
  return seeds;
}

}  // namespace tensorbroker::fuzz
