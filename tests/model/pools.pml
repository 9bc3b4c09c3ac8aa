/* Pool generations, for Spin: growing, shrinking, keeping a frame, and freeing or merging old pools.
 * streams.pml proves taking and publishing word by word, so here each is one step. The daemon's look
 * at the board is not, since it has no lock.
 *
 * The stream has depth 1 and one loan. Subscriber 0 is always there, and with KEEPS it shares a frame.
 * With JOINS, subscriber 1 comes, and dies at any moment. A MUTANT_* macro breaks one rule. */

#ifndef FRAMES
#define FRAMES 4
#endif
#define SLOTS 4
#define POOLS 5 /* Generation 0 is none. */
#define BIT(n) (1 << (n))
#define HAS(set, n) (((set) & BIT(n)) != 0)
#define BUFFER(generation, slot) buffers[(generation) * SLOTS + (slot)]

hidden byte slot_reused, publisher_starved, frame_lost;
#define FAULT(name, condition) assert(name || !(condition))

/* The ledger. */
byte buffers[POOLS * SLOTS]; /* 0 in an empty slot. */
byte serving[POOLS];         /* The pool that has each generation's frames, or 0. */
byte newest = 1, last_buffer = 3, listed = 1;

/* The board and the seats. A slot is stored plus 1, and 0 is none. */
byte next_loan = 1, loan, loan_mark, window, stamps[SLOTS], claims[2];

/* The publisher's private state. */
byte own_pool = 1, applied = 1, free_list, head;

/* For the checks alone. */
byte homes[SLOTS]; /* The buffer that each slot's frame was written in. */
byte held[2];      /* The buffer that each subscriber is reading. */
byte shared;       /* The buffer that Share has given out. */
bool dead;

hidden byte n, slot, pool, later, count;
hidden byte in_use, fits;

inline derive() {
  newest++;
  serving[newest] = newest;
  for (n : 0 .. SLOTS - 1) { BUFFER(newest, n) = BUFFER(newest - 1, n) }
}

inline count_slots(generation) {
  count = 0;
  for (n : 0 .. SLOTS - 1) { count = count + (BUFFER(generation, n) != 0) }
}

proctype Publisher() {
  do
  :: d_step {
       loan == 0 && head < FRAMES ->
       if
       :: free_list == 0 ->
          for (n : 0 .. SLOTS - 1) {
            free_list = free_list |
                        (BUFFER(own_pool, n) != 0 && window != n + 1 && claims[0] != n + 1 &&
                         !(HAS(applied, 1) && claims[1] == n + 1) -> BIT(n) : 0)
          }
       :: else
       fi;
       FAULT(publisher_starved, free_list == 0);
       for (n : 0 .. SLOTS - 1) { loan = (HAS(free_list, n) -> n + 1 : loan) }
       free_list = free_list & ~BIT(loan - 1);
       loan_mark = own_pool;
       n = BUFFER(own_pool, loan - 1);
       FAULT(slot_reused, n == 0 || n == shared || n == held[0] || n == held[1])
     }
  :: d_step {
       loan != 0 ->
       stamps[loan - 1] = loan_mark;
       homes[loan - 1] = BUFFER(loan_mark, loan - 1);
       window = loan; loan = 0; loan_mark = 0; head++
     }
  od
}

/* It fetches the seats, then the pool, and applies both in one step. */
proctype LibraryThread() {
  byte seats, generation;
  do
  :: d_step { listed != applied || newest != own_pool -> seats = listed };
#ifdef MUTANT_ADMITS_BEFORE_GROWING
     generation = own_pool;
#else
     generation = newest;
#endif
     d_step {
       count_slots(generation);
       if
#if !defined(MUTANT_NO_ROOM_CHECK) && !defined(MUTANT_ADMITS_BEFORE_GROWING)
       :: count < 3 + HAS(seats, 1)
       :: else ->
#else
       :: true ->
#endif
#ifndef MUTANT_KEEPS_FREE_LIST
          free_list = (generation != own_pool -> 0 : free_list);
#endif
          applied = seats; own_pool = generation; next_loan = generation
       fi;
       seats = 0; generation = 0
     }
  od
}

#define IS_ALIVE(seat) (seat == 0 || !dead)

proctype Subscriber(byte seat) {
  byte wanted;
  bool kept;
  do
  :: d_step { IS_ALIVE(seat) && HAS(applied, seat) && window != 0 -> claims[seat] = window };
     d_step {
       IS_ALIVE(seat) ->
       slot = claims[seat] - 1;
       pool = serving[stamps[slot]];
       FAULT(frame_lost, pool == 0 || BUFFER(pool, slot) != homes[slot]);
       held[seat] = homes[slot]
     };
     if
     :: true
#ifdef KEEPS
     :: d_step {
          seat == 0 && !kept ->
          kept = true;
          if
          :: BUFFER(newest, claims[0] - 1) == held[0] ->
             derive(); last_buffer++; BUFFER(newest, claims[0] - 1) = last_buffer
          :: else
          fi;
          wanted = newest
        };
#ifndef MUTANT_SHARES_AT_ONCE
        next_loan >= wanted;
#endif
        d_step { shared = held[0]; wanted = 0 }
#endif
     fi;
     d_step { IS_ALIVE(seat) -> claims[seat] = 0; held[seat] = 0 }
  od
}

/* What the daemon has seen: for each generation, a set of slots. */
byte used[POOLS], lendable;

inline note_slot() {
  pool = (slot != 0 -> stamps[slot - 1] : 0);
  used[pool] = used[pool] | (slot != 0 -> BIT(slot - 1) : 0)
}
inline look_at_loans() {
  d_step { used[loan_mark] = used[loan_mark] | (loan != 0 -> BIT(loan - 1) : 0) }
}
inline look_at_window() { d_step { slot = window; note_slot() } }
inline look_at_claims() {
  d_step { slot = claims[0]; note_slot() };
  d_step { slot = (HAS(listed, 1) -> claims[1] : 0); note_slot() }
}

/* Frees each pool that nothing needs, and merges into the next one each that it can stand in for. */
inline trim() {
  d_step {
    for (pool : 1 .. newest - 1) {
      in_use = 0;
      for (n : 1 .. pool) { in_use = in_use | (serving[n] == pool -> used[n] : 0) }
      later = pool + 1;
      do
      :: serving[later] != later -> later++
      :: else -> break
      od;
      fits = true;
#ifndef MUTANT_ALWAYS_MERGES
      for (n : 0 .. SLOTS - 1) {
        fits = fits && (BUFFER(pool, n) == 0 || BUFFER(pool, n) == BUFFER(later, n) ||
                        (pool < lendable && !HAS(in_use, n)))
      }
#endif
      later = (in_use == 0 && pool < lendable -> 0 : (fits -> later : pool));
      for (n : 1 .. pool) { serving[n] = (serving[n] == pool -> later : serving[n]) }
    }
    for (n : 0 .. POOLS - 1) { used[n] = 0 }
    lendable = 0
  }
}

inline shrink(dropped) {
  d_step { dead && !shrunk -> shrunk = true; derive(); BUFFER(newest, dropped) = 0 }
}

proctype Daemon() {
  bool joined, shrunk;
  do
#ifdef JOINS
  :: d_step {
       !joined ->
       joined = true; derive(); last_buffer++; BUFFER(newest, 3) = last_buffer; listed = 3
     }
  :: d_step { joined && !dead -> dead = true; held[1] = 0; listed = 1 }
  :: shrink(0)
  :: shrink(3)
#endif
  /* A frame moves from the next loan to a loan, the window and a claim: the order of looking. */
  :: d_step { newest > 1 -> lendable = next_loan };
#if defined(MUTANT_LOOKS_AT_CLAIMS_FIRST)
     look_at_loans(); look_at_claims(); look_at_window();
#elif defined(MUTANT_LOOKS_AT_LOANS_LAST)
     look_at_window(); look_at_claims(); look_at_loans();
#else
     look_at_loans(); look_at_window(); look_at_claims();
#endif
     trim()
  od
}

init {
  atomic {
    serving[1] = 1;
    BUFFER(1, 0) = 1; BUFFER(1, 1) = 2; BUFFER(1, 2) = 3;
    run Publisher(); run LibraryThread(); run Daemon(); run Subscriber(0);
#ifdef JOINS
    run Subscriber(1)
#endif
  }
}
