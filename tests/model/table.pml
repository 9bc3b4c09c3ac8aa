/* The table of blocks, for Spin: room that grows and shrinks, blocks that are replaced, kept and
 * dropped, and healing. streams.pml proves taking and publishing word by word, so here each is one
 * step. A search of the claims is not, nor is the publisher's look for blocks to drop.
 *
 * The stream has depth 1, one loan and one subscriber. With GROWS its room goes between 1 and 2,
 * with KEEPS it shares a frame, with RENEWS the publisher replaces a block, and with HEALS the daemon
 * loses its state once, at any moment. A MUTANT_* macro breaks one rule. */

#ifndef FRAMES
#define FRAMES 4
#endif
#define SLOTS 4
#define BIT(n) (1 << (n))
#define HAS(set, n) (((set) & BIT(n)) != 0)
#define COUNT(table) ((table[0] != 0) + (table[1] != 0) + (table[2] != 0) + (table[3] != 0))
#define NEEDED(room) (2 + (room))
#define COPY(to, from) to[0] = from[0]; to[1] = from[1]; to[2] = from[2]; to[3] = from[3]
#define ALL_OF(table) ((BIT(table[0]) | BIT(table[1]) | BIT(table[2]) | BIT(table[3])) & ~1)

hidden byte slot_reused, publisher_starved, frame_lost, n;
#define FAULT(name, condition) assert(name || !(condition))

/* The ledger. Block 0 is none. A block that exists and is in no slot is retired. */
byte listed[SLOTS], listed_room = 1, version = 1, last_block = 3;
short existing = BIT(1) | BIT(2) | BIT(3);
bool forgotten, has_forgotten;

/* The board and the seat. A slot is stored plus 1, and 0 is none. */
byte window, header_block[SLOTS], claims[2], applied = 1, seat_room = 1;

/* The publisher's table that is in force, and its other private state. */
byte own[SLOTS], free_list, loan, head;
short own_retired;
bool locked;

/* For the checks alone. */
byte held_block[2], shared_block;

inline fill() {
  for (n : 0 .. SLOTS - 1) {
    if
    :: listed[n] == 0 && COUNT(listed) < NEEDED(listed_room) ->
       last_block++; listed[n] = last_block; existing = existing | BIT(last_block)
    :: else
    fi
  }
  skip
}

#define CLAIMED(word) ((word) < seat_room && claims[word] != 0 -> BIT(claims[word] - 1) : 0)

inline search() {
  d_step {
    !locked && loan == 0 && free_list == 0 && head < FRAMES -> locked = true;
    for (n : 0 .. SLOTS - 1) {
      free_list = free_list | (own[n] != 0 && window != n + 1 -> BIT(n) : 0)
    }
    skip
  };
#ifdef MUTANT_SEARCHES_UPWARDS
  free_list = free_list & ~CLAIMED(0);
  free_list = free_list & ~CLAIMED(1);
#else
  free_list = free_list & ~CLAIMED(1);
  free_list = free_list & ~CLAIMED(0);
#endif
  d_step { FAULT(publisher_starved, free_list == 0); locked = false }
}

inline lend(slot) {
  d_step {
    !locked && loan == 0 && HAS(free_list, slot) && head < FRAMES ->
    for (n : 0 .. 1) { FAULT(slot_reused, claims[n] == slot + 1 && held_block[n] != 0) }
    FAULT(slot_reused, own[slot] == shared_block);
    free_list = free_list & ~BIT(slot);
    loan = slot + 1;
    header_block[slot] = own[slot]
  }
}

active proctype Caller() {
  d_step { listed[0] = 1; listed[1] = 2; listed[2] = 3; COPY(own, listed) };
  do
  :: search()
  :: lend(0)
  :: lend(1)
  :: lend(2)
  :: lend(3)
  :: d_step { !locked && loan != 0 -> window = loan; loan = 0; head++ }
  od
}

#define BLOCK_IN(word) ((word) != 0 -> BIT(header_block[(word) - 1]) : 0)
#define BLOCK_CLAIMED(word) ((word) < seat_room -> BLOCK_IN(claims[word]) : 0)

/* A frame moves from a loan to the window to a claim, so they are looked at in that order. */
inline drop_unused() {
#if defined(MUTANT_LOOKS_AT_LOANS_LAST)
  d_step { own_retired != 0 && !forgotten -> unused = own_retired & ~BLOCK_IN(window) };
  unused = unused & ~BLOCK_CLAIMED(1);
  unused = unused & ~BLOCK_CLAIMED(0);
  unused = unused & ~BLOCK_IN(loan);
#elif defined(MUTANT_LOOKS_AT_CLAIMS_FIRST)
  d_step { own_retired != 0 && !forgotten -> unused = own_retired & ~BLOCK_IN(loan) };
  unused = unused & ~BLOCK_CLAIMED(1);
  unused = unused & ~BLOCK_CLAIMED(0);
  unused = unused & ~BLOCK_IN(window);
#else
  d_step { own_retired != 0 && !forgotten && !locked -> unused = own_retired & ~BLOCK_IN(loan) };
  unused = unused & ~BLOCK_IN(window);
  unused = unused & ~BLOCK_CLAIMED(1);
  unused = unused & ~BLOCK_CLAIMED(0);
#endif
  d_step {
    unused = (forgotten -> 0 : unused);
    existing = existing & ~unused; own_retired = own_retired & ~unused; unused = 0
  }
}

active proctype LibraryThread() {
  byte fetched[SLOTS], fetched_room, fetched_version;
  short fetched_retired, unused;
  bool renewed;
  own[0] != 0;
  do
  :: d_step {
       !forgotten && version != applied ->
#ifndef MUTANT_APPLIES_A_SHORT_TABLE
       fill();
#endif
       COPY(fetched, listed); fetched_room = listed_room; fetched_version = version;
       fetched_retired = existing & ~ALL_OF(listed)
     };
     d_step {
       !locked ->
       COPY(own, fetched); own_retired = fetched_retired; seat_room = fetched_room;
       applied = fetched_version;
#ifndef MUTANT_KEEPS_FREE_LIST
       free_list = 0;
#endif
       for (n : 0 .. SLOTS - 1) { fetched[n] = 0 }
       fetched_room = 0; fetched_version = 0; fetched_retired = 0
     }
  :: drop_unused()
#ifdef RENEWS
  :: d_step { !forgotten && !renewed -> renewed = true; listed[0] = 0; fill(); version++ }
#endif
  /* AdoptStream, with the table that is in force. */
  :: d_step {
       forgotten -> forgotten = false;
       COPY(listed, own); listed_room = seat_room; version++;
#ifdef MUTANT_ADOPTS_NO_RETIRED_BLOCK
       existing = ALL_OF(own)
#else
       existing = ALL_OF(own) | own_retired
#endif
     }
  od
}

inline take(word) {
  d_step {
    word < room && claims[word] == 0 && window != 0 && taken < head ->
    taken = head; claims[word] = window; held_block[word] = header_block[window - 1]
  }
}

inline release(word) {
  d_step {
    claims[word] != 0 ->
    /* Until now it may still have had to map the block. */
    FAULT(frame_lost, !forgotten && !HAS(existing, held_block[word]));
    claims[word] = 0; held_block[word] = 0
  }
}

inline shrink() {
  if
  :: d_step { room == 2 && claims[0] == 0 && claims[1] != 0 ->
              claims[0] = claims[1]; held_block[0] = held_block[1] };
     d_step { claims[1] = 0; held_block[1] = 0; room = 1 }
  :: d_step { room == 2 && claims[1] == 0 -> room = 1 }
  fi;
  /* The daemon retires the last slot's block, whatever frame is in it. */
  d_step {
    !forgotten -> listed_room = 1; version++;
    listed[3] = (COUNT(listed) > NEEDED(1) -> 0 : listed[3])
  }
}

inline keep() {
  d_step {
    !forgotten && !has_kept && claims[0] != 0 -> has_kept = true; same_daemon = has_forgotten;
    listed[claims[0] - 1] = (listed[claims[0] - 1] == held_block[0] -> 0 : listed[claims[0] - 1]);
    version++; kept_in = version
  };
#ifndef MUTANT_SHARES_AT_ONCE
  applied >= kept_in;
#endif
  d_step {
#ifdef MUTANT_SHARES_THROUGH_HEALING
    shared_block = held_block[0];
#else
    shared_block = (same_daemon == has_forgotten -> held_block[0] : 0);
#endif
    kept_in = 0; same_daemon = false
  }
}

active proctype Subscriber() {
  byte room = 1, granted_in, kept_in, taken, growths;
  bool has_kept, same_daemon;
  own[0] != 0;
  do
  :: take(0)
  :: take(1)
  :: release(0)
  :: release(1)
#ifdef GROWS
  :: d_step {
       !forgotten && room == 1 && granted_in == 0 && growths < GROWS -> growths++;
       listed_room = 2; fill(); version++; granted_in = version
     }
#if defined(MUTANT_USES_ROOM_AT_ONCE)
  :: d_step { granted_in != 0 -> room = 2; granted_in = 0 }
#elif defined(MUTANT_TRUSTS_A_LOST_GRANT)
  :: d_step { granted_in != 0 && applied >= granted_in -> room = 2; granted_in = 0 }
#else
  :: d_step { granted_in != 0 && applied >= granted_in -> room = seat_room; granted_in = 0 }
#endif
  :: shrink()
#endif
#ifdef KEEPS
  :: keep()
#endif
  od
}

#ifdef HEALS
active proctype Fate() {
  d_step { own[0] != 0 -> forgotten = true; has_forgotten = true }
}
#endif
