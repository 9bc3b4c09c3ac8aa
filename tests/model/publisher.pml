/* A publisher: the caller's thread and the library's. Each comes round again as the next one. */

#define LOCK(condition) !locked && (condition) -> locked = true

inline ring(seats, seat) {
  if
  :: HAS(seats, seat) && asleep[seat] ->
     if
     :: d_step { napped[seat] -> napped[seat] = false }; ring_bell(seat)
     :: !napped[seat]
     fi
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

/* The entry of the frame after `newest` gets the slot that the next loan is likely to have. */
inline announce(newest) {
  d_step {
    for (n : 0 .. SLOTS - 1) {
      if
      :: HAS(free_list, n) ->
         ring_slot[(newest + 1) % RING] = n;
         ring_sequence[(newest + 1) % RING] = newest + 1;
         break
      :: else
      fi
    }
    skip
  }
}

inline advance_head() { d_step { head++; tail = (tail + DEPTH <= head -> tail + 1 : tail) } }

inline keep_pending(seats, seat) {
#ifndef MUTANT_TRIMS_PENDING
  oldest = (HAS(seats & ~LATEST, seat) && WANTED(seat) < oldest -> WANTED(seat) : oldest)
#else
  skip
#endif
}

/* `newest` is the publisher's own copy of head, and `oldest` of tail. */
inline find_free_slots(newest) {
#ifdef ADAPTS
  oldest = newest;
  EACH_SEAT(keep_pending, applied);
#ifndef MUTANT_NO_TRIM_FENCE
  tail = (oldest > tail -> oldest : tail);
#endif
#endif
  d_step {
    free_list = (BIT(SLOTS) - 1) & ~loans;
    for (n : 0 .. DEPTH - 1) {
      free_list = (newest > n && newest - n >= tail && newest - n >= oldest ->
                   free_list & ~BIT(ring_slot[(newest - n) % RING]) : free_list)
    }
    skip
  };
  EACH_SEAT(exclude_claims, applied);
#ifdef ADAPTS
  d_step { tail = (oldest > tail -> oldest : tail); oldest = 0 }
#endif
}

#ifdef MUTANT_LENDS_FENCED
#define USABLE free_list
#else
#define USABLE (free_list & ~fenced)
#endif

/* Fenced slots leave the list. With none left, Acquire lets go of the lock and tries again. */
inline lend() {
  d_step {
    FAULT(publisher_starved, free_list == 0);
    free_list = USABLE;
    if
    :: free_list == 0
    :: else ->
       for (slot : 0 .. SLOTS - 1) { if :: HAS(free_list, slot) -> break :: else fi }
       FAULT(slot_reused, HAS(loans | fenced, slot));
       for (n : 0 .. SEATS * HELD - 1) { FAULT(slot_reused, given[n] == slot + 1) }
       free_list = free_list & ~BIT(slot);
       loans = loans | BIT(slot);
       loan_count++;
       contents[slot] = 0;
       slot = 0
    fi;
    locked = false
  }
}

inline acquire() {
  if
  :: atomic { LOCK(!quiet && loan_count < LOANS && free_list != 0); lend() }
  :: d_step { LOCK(!quiet && loan_count < LOANS && free_list == 0) }; find_free_slots(head);
     announce(head); lend()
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
    loan_count--;
    slot = 0;
    locked = false
  }
}

#define IS_BEHIND(at) ((at) + DEPTH <= head + 1)

inline stall(seat) {
  locked = false;
  progress_loaded[seat] = true;
  new_stall[seat] = true;
#ifndef MUTANT_NO_STALL_FENCE
  stalled[seat] = true;
#endif
  if
#ifdef MUTANT_NO_STALL_RECHECK
  :: true ->
#else
  :: HAS(dismissed, seat) || !IS_BEHIND(WANTED(seat))
  :: !HAS(dismissed, seat) && IS_BEHIND(WANTED(seat)) ->
#endif
#ifdef MUTANT_NO_STALL_FENCE
     stalled[seat] = true;
#endif
     waits_on_progress[seat] = progress_loaded[seat];
     !waits_on_progress[seat]
  fi;
  d_step { stalled[seat] = false; progress_loaded[seat] = false };
  d_step { LOCK(true) }
}

inline load_cursor(seats, seat) {
  if
  :: d_step {
       HAS(seats, seat) && !IS_BEHIND(slowest) && WANTED(seat) < slowest ->
       slowest = WANTED(seat);
       blocker = seat
     }
  :: !HAS(seats, seat) || IS_BEHIND(slowest) || WANTED(seat) >= slowest
  fi
}

/* The list can change during a stall, so every seat is looked at again after one. */
inline await_lossless() {
  do
  :: !IS_BEHIND(slowest_cursor) -> break
  :: d_step { IS_BEHIND(slowest_cursor) -> slowest = FRAMES + 1 };
     EACH_SEAT(load_cursor, LOSSLESS & applied);
     if
     :: d_step { IS_BEHIND(slowest) -> slowest = 0 }; stall(blocker)
     :: d_step { !IS_BEHIND(slowest) -> slowest_cursor = slowest; slowest = 0; blocker = 0 }
     fi
  od;
  skip
}

/* The next frame's slot is found early, except in a pool that devices use. */
inline look_ahead(newest) {
#ifdef DEVICE
  skip
#else
  if
  :: free_list == 0 -> find_free_slots(newest);
#ifndef MUTANT_NO_SCAN_FENCE
     announce(newest)
#endif
#ifdef LARGE_SLOTS
  :: free_list != 0 -> find_free_slots(newest); announce(newest)
#endif
  :: free_list != 0
  fi
#endif
}

inline publish() {
#if LOSSLESS != 0 && !defined(MUTANT_NO_STALL)
  await_lossless();
#endif
  d_step { contents[slot] = head + 1; ring_slot[(head + 1) % RING] = slot }
  ring_sequence[(head + 1) % RING] = head + 1;
#if defined(MUTANT_NO_PUBLISH_FENCE)
  EACH_SEAT(ring, applied);
  advance_head();
#elif defined(MUTANT_NO_SCAN_FENCE)
  look_ahead(head + 1);
  advance_head();
  EACH_SEAT(ring, applied);
#elif defined(MUTANT_ANNOUNCE_BEFORE_HEAD)
  announce(head + 1);
  advance_head();
  EACH_SEAT(ring, applied);
  look_ahead(head);
#else
  advance_head();
  announce(head);
  EACH_SEAT(ring, applied);
  look_ahead(head);
#endif
  end_loan()
}

inline attach() {
  presence = publishers * 4 + LIVE;
#ifndef MUTANT_ACQUIRE_BEFORE_LIST
  has_applied
#endif
}

active proctype Caller() {
  byte slot, loans, loan_count, slowest, blocker, oldest;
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
          EACH_SEAT(ring_always, applied);
          publisher_dead = true
#endif
       od
     } unless {
       d_step {
         publisher_dead ->
         for (n : 0 .. SEATS - 1) { waits_on_progress[n] = false; progress_loaded[n] = false }
         slot = 0; loans = 0; loan_count = 0; slowest = 0; blocker = 0; oldest = 0;
         publisher_threads = publisher_threads & ~BIT(0)
       }
     }
  od
}

inline apply(seats, seat) {
  if
  :: d_step { HAS(seats & ~applied, seat) -> admit(seat); napped[seat] = !DOORBELL };
#ifndef MUTANT_SILENT_ADMISSION
     ring_always(seats, seat)
#endif
  :: d_step { HAS(applied & ~seats, seat) -> dismissed = dismissed | (BIT(seat) & LOSSLESS) };
#ifndef MUTANT_DISMISSAL_RAISES_NOTHING
     progress_loaded[seat] = false;
#endif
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
          d_step {
            LOCK(true);
#ifndef MUTANT_OLD_CURSORS_KEPT
            slowest_cursor = 0
#endif
          };
          EACH_SEAT(apply, fetched);
          d_step { applied = fetched; fetched = 0; has_applied = true; locked = false }
       od
     } unless {
       d_step { publisher_dead -> fetched = 0; publisher_threads = publisher_threads & ~BIT(1) }
     }
  od
}
