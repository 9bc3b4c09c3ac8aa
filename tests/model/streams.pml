/* The stream protocol of docs/streams-protocol.md, for Spin. Each access to a shared word is one
 * step; d_step and atomic enclose only private work, or one system call.
 *
 * CMakeLists.txt sets the sizes below for each run. ENDS lets a publisher end the stream,
 * BY_SEQUENCE lets a subscriber take frames out of turn, and DEVICE lets it leave one to a device.
 * With ADAPTS the window drops frames that no subscriber wants.
 * A MUTANT_* macro breaks one rule. One without a memory fence makes the store after the load. */

#ifndef DEPTH
#define DEPTH 1
#endif
#ifndef LOANS
#define LOANS 1
#endif
#ifndef HELD       /* max_held: 1 or 2. */
#define HELD 1
#endif
#ifndef SEATS      /* Subscribers over the whole run: 1 or 2. */
#define SEATS 1
#endif
#ifndef ROOM       /* Subscribers at one time. */
#define ROOM SEATS
#endif
#ifndef PUBLISHERS /* One after another. */
#define PUBLISHERS 1
#endif
#ifndef FRAMES
#define FRAMES 2
#endif
#ifndef CRASHES    /* Of any party. */
#define CRASHES 0
#endif
#ifndef LOSSLESS   /* This and the next are sets of seats, one bit each. */
#define LOSSLESS 0
#endif
#ifndef LATEST
#define LATEST 0
#endif
#ifndef DOORBELL   /* Subscribers wait on their fd instead of their futex. */
#define DOORBELL 0
#endif

#ifdef MUTANT_ONE_SLOT_SHORT
#define SLOTS (DEPTH + LOANS + ROOM * HELD - 1)
#else
#define SLOTS (DEPTH + LOANS + ROOM * HELD)
#endif
#ifdef MUTANT_SHORT_RING
#define RING DEPTH
#else
#define RING (DEPTH + 1)
#endif

#define BIT(n) (1 << (n))
#define HAS(set, n) (((set) & BIT(n)) != 0)

/* The faults. They stay 0, and are here to give each assertion a name in Spin's report. */
hidden byte slot_reused, publisher_starved, wakeup_lost, frame_lost;
#define FAULT(name, condition) assert(name || !(condition))

/* The board. */
byte head, tail = 1; /* One word has both. */
byte ring_sequence[RING], ring_slot[RING];
byte presence = 1;
#define LIVE 0
#define GONE 1
#define ENDED 2
#define STATE(word) ((word) % 4)

/* The seats. Five counters are only ever compared with their last loaded value, so each is one
 * bit here: `bell_loaded` and `progress_loaded` last until the word is raised, and `armed`,
 * `napped` and `new_stall` from when it is raised until the other side loads it. */
byte claims[SEATS * HELD], cursor[SEATS], admitted[SEATS];
bool asleep[SEATS], stalled[SEATS];
bool armed[SEATS], napped[SEATS], new_stall[SEATS], bell_loaded[SEATS], progress_loaded[SEATS];
#define WANTED(seat) (cursor[seat] != 0 -> cursor[seat] : admitted[seat])

/* The kernel: who is inside a futex wait, which doorbells are readable, and who has died. */
bool waits_on_bell[SEATS], waits_on_progress[SEATS], doorbell[SEATS];
byte publisher_threads, dead_subscribers, buried; /* Sets. A death is reported once buried. */
bool publisher_dead, daemon_dead;
byte fenced;                                      /* The slots that a device is reading. */

/* The daemon's ledger, which survives its crash, and its notice to the publisher. */
byte listed, subscriptions, publishers;
bool attached, list_changed;

/* The publisher's private state. */
bool locked, has_applied;
byte applied, dismissed, free_list, slowest_cursor;

/* What each subscriber last loaded. */
byte seen_admitted[SEATS], seen_presence[SEATS], seen_head[SEATS], seen_tail[SEATS];

/* For the checks alone. */
byte contents[SLOTS];     /* The frame in each slot, or 0. */
byte given[SEATS * HELD]; /* The claims whose frames the caller has. */
byte crashes;
bool quiet;               /* Nobody starts anything new. */
hidden byte n;            /* Scratch, inside one d_step. */

/* Whoever admits also keeps head still. */
inline admit(seat) { admitted[seat] = (admitted[seat] == 0 -> head + 1 : admitted[seat]) }

inline ring_bell(seat) {
  bell_loaded[seat] = false;
  waits_on_bell[seat] = false
}

/* For any news but a frame. */
inline ring_always(seats, seat) {
  if
  :: d_step { HAS(seats, seat) && DOORBELL -> doorbell[seat] = true }
  :: HAS(seats, seat) && !DOORBELL -> ring_bell(seat)
  :: !HAS(seats, seat)
  fi
}

#if SEATS == 1
#define EACH_SEAT(step, seats) step(seats, 0)
#else
#define EACH_SEAT(step, seats) step(seats, 0); step(seats, 1)
#endif

#include "publisher.pml"
#include "subscriber.pml"
#include "daemon.pml"

#ifdef DEVICE
/* It outlives the subscriber that gave it work. */
active proctype Device() {
  do
  :: d_step { fenced != 0 -> fenced = fenced & (fenced - 1) }
  od
}
#endif

/* Kills any party between any two of its steps. */
active proctype Fate() {
  do
  :: !quiet && crashes < CRASHES ->
     atomic {
       crashes++;
       if
       :: publisher_threads > 0 -> publisher_dead = true
       :: HAS(listed, 0) -> dead_subscribers = dead_subscribers | BIT(0)
       :: HAS(listed, 1) -> dead_subscribers = dead_subscribers | BIT(1)
       :: daemon_dead = true
       fi
     }
  :: quiet = true; break
  od;

  /* From any state, the calls in progress run until nobody can move. Whoever is asleep then must
   * have nothing to wake for: no later frame can hide a lost wake-up. */
  timeout;
  d_step {
    for (n : 0 .. SEATS - 1) {
      FAULT(wakeup_lost, HAS(listed, n) &&
                         (seen_admitted[n] == 0 || WANTED(n) <= head ||
                          (seen_presence[n] != presence && STATE(presence) != LIVE)))
    }
    for (n : 0 .. SEATS - 1) { FAULT(publisher_starved, waits_on_progress[n]) }
  }
}
