/* A subscriber, which receives and releases in any order. */

/* These words only grow, so loading them one by one equals loading them at one instant. */
#define CHANGED (admitted[me] != seen_admitted[me] || presence != seen_presence[me] || \
                 head != seen_head[me])

inline forget() {
  seen_admitted[me] = 0; seen_presence[me] = 0; seen_head[me] = 0;
  claim = 0; slot = 0; sequence = 0
}

inline sleep() {
  bell_loaded[me] = true;
  asleep[me] = true;
  if
#ifdef MUTANT_NO_SLEEP_RECHECK
  :: true ->
#else
  :: CHANGED
  :: !CHANGED ->
#endif
     waits_on_bell[me] = bell_loaded[me];
     !waits_on_bell[me]
  fi;
  d_step { asleep[me] = false; bell_loaded[me] = false; forget() }
}

/* arm(), then the caller's poll of the fd. */
inline arm_and_poll() {
#ifdef MUTANT_ARM_BEFORE_EMPTYING
  armed[me] = true;
  doorbell[me] = false;
#else
  doorbell[me] = false;
  armed[me] = true;
#endif
#ifndef MUTANT_NO_ARM_RECHECK
  doorbell[me] = doorbell[me] || CHANGED;
#endif
  d_step { doorbell[me] -> forget() }
}

inline advance() {
  d_step {
    FAULT(frame_lost, HAS(LOSSLESS, me) && sequence != WANTED(me));
    cursor[me] = sequence + 1;
    forget()
  }
#if LOSSLESS != 0
  if
  :: HAS(LOSSLESS, me) && stalled[me] -> progress_loaded[me] = false; waits_on_progress[me] = false
  :: else
  fi
#endif
}

#ifdef MUTANT_NO_TAKE_RECHECK
#define STILL_IN_WINDOW true
#else
#define STILL_IN_WINDOW (sequence + DEPTH > head)
#endif

inline take() {
  if
  :: ring_sequence[sequence % RING] == sequence ->
     slot = ring_slot[sequence % RING];
     claims[claim] = slot + 1;
     if
     :: d_step {
          STILL_IN_WINDOW ->
          FAULT(slot_reused, contents[slot] != sequence);
          given[claim] = slot + 1
        };
        advance()
     :: !STILL_IN_WINDOW -> d_step { claims[claim] = 0; forget() }
     fi
  :: d_step { ring_sequence[sequence % RING] != sequence -> forget() }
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
  seen_head[me] = head;
  seen_presence[me] = presence;
#else
  seen_presence[me] = presence;
  seen_head[me] = head;
#endif
  if
  :: d_step {
       seen_admitted[me] != 0 && WANTED(me) <= seen_head[me] ->
       if
       :: HAS(LATEST, me) -> sequence = seen_head[me]
       :: !HAS(LATEST, me) && WANTED(me) + DEPTH > seen_head[me] -> sequence = WANTED(me)
       :: else -> sequence = seen_head[me] + 1 - DEPTH
       fi;
       seen_presence[me] = 0; seen_head[me] = 0
     };
     take()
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

inline release(word) {
  d_step { claims[word] != 0 -> claims[word] = 0; given[word] = 0 }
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
