/* A publisher: the caller's thread and the library's. Each comes round again as the next one. */

#define LOCK(condition) !locked && (condition) -> locked = true

inline ring(seats, seat) {
  if
  :: HAS(seats, seat) && asleep[seat] -> ring_bell(seat)
  :: d_step { HAS(seats, seat) && armed[seat] -> armed[seat] = false };
     doorbell[seat] = true;
#ifdef MUTANT_ARMED_LOADED_TWICE
     armed[seat] = false
#endif
  :: !HAS(seats, seat) || !(asleep[seat] || armed[seat])
  fi
}

inline exclude_claim(seats, seat, word) {
  d_step {
    n = (HAS(seats, seat) -> claims[seat * HELD + word] : 0);
    free_list = (n != 0 -> free_list & ~BIT(n - 1) : free_list)
  }
}

inline exclude_claims(seats, seat) {
  exclude_claim(seats, seat, 0);
#if HELD > 1
  exclude_claim(seats, seat, 1)
#endif
}

inline lend() {
  d_step {
    FAULT(publisher_starved, free_list == 0);
    for (slot : 0 .. SLOTS - 1) { if :: HAS(free_list, slot) -> break :: else fi }
    FAULT(slot_reused, HAS(loans, slot));
    for (n : 0 .. SEATS * HELD - 1) { FAULT(slot_reused, given[n] == slot + 1) }
    free_list = free_list & ~BIT(slot);
    loans = loans | BIT(slot);
    loan_marks = loan_marks | BIT(slot);
    loan_count++;
    contents[slot] = 0;
    slot = 0;
    locked = false
  }
}

inline acquire() {
  if
  :: atomic { LOCK(!quiet && loan_count < LOANS && free_list != 0); lend() }
  :: d_step {
       LOCK(!quiet && loan_count < LOANS && free_list == 0);
       free_list = (BIT(SLOTS) - 1) & ~loan_marks;
       for (n : 0 .. DEPTH - 1) {
         free_list = (head > n -> free_list & ~BIT(ring_slot[(head - n) % RING]) : free_list)
       }
       skip
     };
     EACH_SEAT(exclude_claims, applied);
     lend()
  fi
}

inline choose_loan() {
  if
  :: HAS(loans, 0) -> slot = 0
  :: HAS(loans, 1) -> slot = 1
  :: HAS(loans, 2) -> slot = 2
  :: HAS(loans, 3) -> slot = 3
  :: HAS(loans, 4) -> slot = 4
  fi
}

inline end_loan() {
  d_step {
    loans = loans & ~BIT(slot);
    loan_marks = loan_marks & ~BIT(slot);
    loan_count--;
    slot = 0;
    locked = false
  }
}

#define BEHIND(seat) (HAS(LOSSLESS & applied, seat) && WANTED(seat) + DEPTH <= head + 1)

inline stall(seat) {
  progress_loaded[seat] = true;
  stalled[seat] = true;
  if
#ifdef MUTANT_NO_STALL_RECHECK
  :: locked = false;
#else
  :: !BEHIND(seat)
  :: d_step { BEHIND(seat) -> locked = false };
#endif
     waits_on_progress[seat] = progress_loaded[seat];
     d_step { LOCK(!waits_on_progress[seat]) }
  fi;
  d_step { stalled[seat] = false; progress_loaded[seat] = false }
}

inline publish() {
#if LOSSLESS != 0 && !defined(MUTANT_NO_STALL)
  /* The list can change during a stall, so every seat is looked at again after one. */
  do
  :: BEHIND(0) -> stall(0)
#if SEATS > 1
  :: BEHIND(1) -> stall(1)
#endif
  :: else -> break
  od;
  skip;
#endif
  d_step { contents[slot] = head + 1; ring_slot[(head + 1) % RING] = slot }
  ring_sequence[(head + 1) % RING] = head + 1;
#ifdef MUTANT_NO_PUBLISH_FENCE
  EACH_SEAT(ring, applied);
  head++;
#else
  head++;
  EACH_SEAT(ring, applied);
#endif
  end_loan()
}

inline attach() {
  d_step {
#ifndef MUTANT_ACQUIRE_BEFORE_LIST
    has_applied;
#endif
#ifndef MUTANT_LOAN_MARKS_KEPT
    loan_marks = 0;
#endif
    presence = publishers * 4 + LIVE
  }
}

active proctype Caller() {
  byte slot, loans, loan_count;
  do
  :: HAS(publisher_threads, 0) ->
     {
       attach();
       do
       :: acquire()
       :: atomic { LOCK(!quiet && loans != 0 && head < FRAMES); choose_loan() }; publish()
#if LOANS > 1
       :: atomic { LOCK(!quiet && loans != 0); choose_loan(); end_loan() }
#endif
#ifdef ENDS
       :: d_step { LOCK(!quiet && loans == 0); presence = publishers * 4 + ENDED };
          EACH_SEAT(ring, applied);
          publisher_dead = true
#endif
       od
     } unless {
       d_step {
         publisher_dead ->
         for (n : 0 .. SEATS - 1) { waits_on_progress[n] = false; progress_loaded[n] = false }
         slot = 0; loans = 0; loan_count = 0;
         publisher_threads = publisher_threads & ~BIT(0)
       }
     }
  od
}

inline apply(seats, seat) {
  if
  :: d_step { HAS(seats & ~applied, seat) -> admit(seat) };
#ifndef MUTANT_SILENT_ADMISSION
     ring(seats, seat)
#endif
  :: d_step {
       HAS(applied & ~seats, seat) ->
#ifndef MUTANT_DISMISSAL_RAISES_NOTHING
       progress_loaded[seat] = false
#endif
     };
     waits_on_progress[seat] = false
  :: !HAS(seats ^ applied, seat)
  fi
}

active proctype LibraryThread() {
  byte fetched;
  do
  :: HAS(publisher_threads, 1) ->
     {
       do
       :: d_step { list_changed -> list_changed = false; fetched = listed };
          d_step { LOCK(true) };
          EACH_SEAT(apply, fetched);
          d_step { applied = fetched; fetched = 0; has_applied = true; locked = false }
       od
     } unless {
       d_step { publisher_dead -> fetched = 0; publisher_threads = publisher_threads & ~BIT(1) }
     }
  od
}
