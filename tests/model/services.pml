/* One caller's board, of docs/services-protocol.md, for Spin: its queue, its slots, its bells and
 * one chunk for replies. Each access to a shared word is one step. wakeups.pml has how workers
 * sleep, so here they simply wait until the queue has an entry.
 *
 * CMakeLists.txt sets the sizes below for each run. With CHUNK a reply needs the chunk, and is an
 * error if that is not free. With VIEWS a worker may keep views of a request and of its reply after
 * it has answered. A MUTANT_* macro breaks one rule. */

#ifndef WORKERS
#define WORKERS 2
#endif
#ifndef CALLS
#define CALLS 2
#endif
#ifndef SLOTS   /* 1 or 2. */
#define SLOTS 1
#endif
#ifndef ENTRIES /* Of the queue. */
#define ENTRIES (2 * SLOTS)
#endif
#ifndef RETRIES /* Of each call. */
#define RETRIES 0
#endif
#ifndef CANCELS /* A deadline that passes takes the same steps. */
#define CANCELS 0
#endif
#ifndef CRASHES /* Of workers. One that closes is one that dies between two requests. */
#define CRASHES 0
#endif
#ifndef RETURNS /* Requests that a worker takes and gives back. */
#define RETURNS 0
#endif

#define BIT(n) (1 << (n))
#define HAS(set, n) (((set) & BIT(n)) != 0)
#define LOWEST(set) (HAS(set, 0) -> 0 : (HAS(set, 1) -> 1 : (HAS(set, 2) -> 2 : 3)))
#define NONE 255

/* The faults. They stay 0, and are here to give each assertion a name in Spin's report. */
hidden byte begun_twice, begun_after_cancel, failed_unbegun, slot_reused, chunk_reused,
            chunk_leaked, wrong_reply, call_stuck;
#define FAULT(name, condition) assert(name || !(condition))

/* The board. One word has a slot's `flags` and `value`. */
#define WAITING 1
#define TAKEN 2
#define BEGUN 4
#define ANSWERED 8
#define RELEASED 16
#define UNWANTED 64
byte head, tail, queue[ENTRIES], flags[SLOTS], value[SLOTS], news;
#define WAITS(slot, position) (flags[slot] == WAITING && value[slot] == (position))

/* A slot's header is a kind of message, plus the number of its call. */
#define REQUEST 0
#define FAILURE 8
#define REPLY 16
byte header[SLOTS];

/* The chunk's holder, which is 0 if it is free, and the call whose reply is in it. */
#define BY_WORKER 1
#define BY_CALLER 2
#define HOLDER(worker, who) (((worker) + 1) * 4 + (who))
byte holder, contents;

/* The bells: one for each slot, and the board's. One thread listens, so a bell's two counters come
 * down to which bell that is, and whether it has rung since. */
#define NEWS_BELL SLOTS
byte listens_to = NONE;
bool rung;
#define RING(bell) rung = rung || listens_to == (bell)

/* Sets of workers: those that have died, and those of which the daemon has told the caller. */
byte dead, buried;

/* For the checks alone. All but `begun` and the counts are sets. */
byte begun[CALLS], cancelled, slot_users[SLOTS], chunk_users;
byte crashes, cancels, returns;
bool quiet; /* Nobody starts anything new. */

/* ReplyHolder::Release. `word` is scratch, and ends as 0. */
inline try_release(who, word) {
  if
  :: (word & who) == 0 -> word = 0
#ifndef MUTANT_RELEASES_WITH_A_STORE
  :: (word & who) != 0 && holder != word -> word = holder
#endif
  :: else -> holder = ((word & 3) == who -> 0 : word - who); word = 0
  fi
}

inline release_chunk(who, word) {
  word = holder;
  d_step { try_release(who, word) };
  d_step { try_release(who, word); word = 0 }
}

#include "caller.pml"
#include "worker.pml"

/* Kills any worker between any two of its steps. */
active proctype Fate() {
  do
  :: d_step { !quiet && crashes < CRASHES && !HAS(dead, 0) -> crashes++; dead = dead | BIT(0) }
#if CRASHES > 1
  :: d_step { !quiet && crashes < CRASHES && !HAS(dead, 1) -> crashes++; dead = dead | BIT(1) }
#endif
#if CRASHES + CANCELS > 0
  :: quiet = true; break
#else
  :: break
#endif
  od;

  /* From any state, all run on until nobody can move. While a worker lives, every call must have
   * ended by then, and the thread that waited must know. */
  timeout;
  d_step {
    FAULT(call_stuck, crashes < WORKERS && (ended != BIT(CALLS) - 1 || listens_to != NONE));
    FAULT(chunk_leaked, used_slots == 0 && !chunk_taken && holder != 0)
  }
}
