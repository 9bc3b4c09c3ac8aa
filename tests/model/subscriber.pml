/* A subscriber, which receives and releases in any order. */

/* These words only grow, so loading them one by one equals loading them at one instant. */
#define CHANGED (admitted[me] != seen_admitted[me] || presence != seen_presence[me] || \
                 head != seen_head[me])

inline forget() {
  seen_admitted[me] = 0; seen_presence[me] = 0; seen_head[me] = 0; seen_tail[me] = 0;
  claim = 0; slot = 0; sequence = 0
}

inline sleep() {
#if defined(MUTANT_NAP_BEFORE_BELL)
  napped[me] = true; asleep[me] = true; bell_loaded[me] = true;
#elif defined(MUTANT_NO_SLEEP_FENCE)
  bell_loaded[me] = true; napped[me] = true;
#else
  bell_loaded[me] = true; napped[me] = true; asleep[me] = true;
#endif
  if
#ifdef MUTANT_NO_SLEEP_RECHECK
  :: true ->
#else
  :: CHANGED
  :: !CHANGED ->
#endif
#ifdef MUTANT_NO_SLEEP_FENCE
     asleep[me] = true;
#endif
     waits_on_bell[me] = bell_loaded[me];
     !waits_on_bell[me]
  fi;
  d_step { asleep[me] = false; bell_loaded[me] = false; forget() }
}

/* arm(), then the caller's poll of the fd. */
inline arm_and_poll() {
#if defined(MUTANT_ARM_BEFORE_EMPTYING)
  armed[me] = true;
  doorbell[me] = false;
#elif defined(MUTANT_NO_ARM_FENCE)
  doorbell[me] = CHANGED;
  armed[me] = true;
#else
  doorbell[me] = false;
  armed[me] = true;
#endif
#if !defined(MUTANT_NO_ARM_RECHECK) && !defined(MUTANT_NO_ARM_FENCE)
  doorbell[me] = doorbell[me] || CHANGED;
#endif
  d_step { doorbell[me] -> forget() }
}

inline wake_stalled() {
  if
  :: HAS(LOSSLESS, me) && stalled[me] ->
     if
     :: d_step { new_stall[me] -> new_stall[me] = false };
        progress_loaded[me] = false; waits_on_progress[me] = false
     :: !new_stall[me]
     fi
  :: else
  fi
}

/* The cursor moves past a frame that was due, whether it was had or not. */
inline pass() {
#ifdef MUTANT_NO_PASS_FENCE
  wake_stalled();
  skip;
#endif
  d_step {
    FAULT(frame_lost, HAS(LOSSLESS, me) && (sequence != WANTED(me) || given[claim] == 0));
    cursor[me] = sequence + 1;
    forget()
  }
#if LOSSLESS != 0 && !defined(MUTANT_NO_PASS_FENCE)
  wake_stalled()
#endif
}

#ifdef MUTANT_NO_TAKE_RECHECK
#define STILL_IN_WINDOW true
#else
#define STILL_IN_WINDOW (sequence >= tail)
#endif

inline give() {
  FAULT(slot_reused, contents[slot] != sequence);
  given[claim] = slot + 1;
  slot = 0
}

inline take() {
  if
  :: ring_sequence[sequence % RING] == sequence ->
     slot = ring_slot[sequence % RING];
#ifdef MUTANT_NO_TAKE_FENCE
     if
     :: STILL_IN_WINDOW -> d_step { claims[claim] = slot + 1; give() }
     :: !STILL_IN_WINDOW
     fi
#else
     claims[claim] = slot + 1;
     if
     :: d_step { STILL_IN_WINDOW -> give() }
     :: !STILL_IN_WINDOW -> d_step { claims[claim] = 0; slot = 0 }
     fi
#endif
  :: ring_sequence[sequence % RING] != sequence
  fi
}

inline load_admitted(word) {
  d_step {
    claims[me * HELD + word] == 0 && HAS(listed, me) ->
    claim = me * HELD + word;
#ifdef MUTANT_NO_ADMISSION
    admit(me);
#endif
    seen_admitted[me] = admitted[me]
  }
}

inline receive() {
  if
  :: load_admitted(0)
#if HELD > 1
  :: atomic { claims[me * HELD] != 0 && claims[me * HELD + 1] == 0 -> load_admitted(1) }
#endif
  fi;
#ifdef MUTANT_HEAD_BEFORE_PRESENCE
  d_step { seen_head[me] = head; seen_tail[me] = tail };
  seen_presence[me] = presence;
#else
  seen_presence[me] = presence;
  d_step { seen_head[me] = head; seen_tail[me] = tail };
#endif
  if
  :: d_step {
       seen_admitted[me] != 0 && WANTED(me) <= seen_head[me] ->
       if
       :: HAS(LATEST, me) -> sequence = seen_head[me]
       :: !HAS(LATEST, me) && WANTED(me) >= seen_tail[me] -> sequence = WANTED(me)
       :: else -> sequence = seen_tail[me]
       fi;
       seen_presence[me] = 0; seen_head[me] = 0; seen_tail[me] = 0
     };
     take();
     pass()
#ifdef BY_SEQUENCE
  /* Take(sequence), or a queue that has lost two races and so skips ahead. */
  :: atomic {
       !quiet && seen_admitted[me] != 0 && seen_head[me] > 0 ->
       if
       :: sequence = seen_head[me]
       :: DEPTH > 1 && seen_head[me] > 1 -> sequence = seen_head[me] - 1
       fi;
       seen_presence[me] = 0; seen_head[me] = 0; seen_tail[me] = 0
     };
     take();
     if
     :: !HAS(LOSSLESS, me) && sequence >= WANTED(me) -> pass()
     :: d_step { forget() }
     fi
#endif
  :: d_step {
       seen_admitted[me] == 0 || WANTED(me) > seen_head[me] ->
       /* Here Receive reports the end of the stream, so no frame may be left. */
       FAULT(frame_lost, seen_admitted[me] != 0 && STATE(presence) == ENDED &&
                         seen_presence[me] == presence && WANTED(me) <= head)
     };
#if DOORBELL
     arm_and_poll()
#else
     sleep()
#endif
  fi
}

/* ReleaseAfter puts the device's fence on the slot. The claim stays until that has signalled. */
inline release(word) {
  if
  :: d_step {
       claims[word] != 0 && !HAS(fenced, claims[word] - 1) -> claims[word] = 0; given[word] = 0
     }
#ifdef DEVICE
  :: d_step { !quiet && given[word] != 0 -> fenced = fenced | BIT(given[word] - 1); given[word] = 0 }
#endif
  fi
}

active [SEATS] proctype Subscriber() {
  byte me = _pid - 2; /* The publisher's two threads come first. */
  byte claim, slot, sequence;
  {
    do
    :: receive()
    :: release(me * HELD)
#if HELD > 1
    :: release(me * HELD + 1)
#endif
    od
  } unless {
    d_step {
      HAS(dead_subscribers, me) ->
      for (n : me * HELD .. me * HELD + HELD - 1) { given[n] = 0 }
      forget();
      waits_on_bell[me] = false; bell_loaded[me] = false;
      buried = buried | BIT(me)
    }
  }
}
