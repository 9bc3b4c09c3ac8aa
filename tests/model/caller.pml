/* The caller of services.pml: CallTable, CallSlots, ReplyPool, and the waits of CallerCore. */

/* What its lock guards. Calls are numbered from 0, and `queued`, `ended` and `reply_taken` are sets
 * of them. */
bool locked, chunk_taken;
byte sent, queued, ended, reply_taken, retried[CALLS];
byte used_slots, call_in[SLOTS], position_in[SLOTS];
#define IS_IN(slot, call) (HAS(used_slots, slot) && call_in[slot] == (call))
#define SLOT_OF(call) (IS_IN(0, call) -> 0 : (IS_IN(SLOTS - 1, call) -> SLOTS - 1 : NONE))

/* Scratch, for the thread that has the lock. */
byte at, seen, drained, held_word;

#define LOCK(condition) d_step { !locked && (condition) -> locked = true }

inline end_call(call) {
  ended = ended | BIT(call);
#ifndef MUTANT_ENDS_SILENTLY
  RING(NEWS_BELL);
  if
  :: SLOT_OF(call) != NONE -> RING(SLOT_OF(call))
  :: else
  fi
#endif
}

inline free_slot() {
  used_slots = used_slots & ~BIT(at);
  call_in[at] = 0;
  position_in[at] = 0;
#ifndef MUTANT_FREES_SILENTLY
  RING(at)
#endif
}

/* Channel::TakeReply. */
inline take_reply() {
  FAULT(wrong_reply, header[at] != FAILURE + call_in[at] &&
                     (header[at] != REPLY + call_in[at] || contents != call_in[at]));
  reply_taken = reply_taken | BIT(call_in[at]);
  if
  :: header[at] >= REPLY -> chunk_taken = true
  :: else
  fi;
  if
  :: !HAS(ended, call_in[at]) -> end_call(call_in[at])
  :: else
  fi
}

#if defined(MUTANT_FAILS_WHAT_WAS_TAKEN)
#define WAS_BEGUN true
#elif defined(MUTANT_REPEATS_WHAT_WAS_BEGUN)
#define WAS_BEGUN false
#else
#define WAS_BEGUN ((seen & BEGUN) != 0)
#endif

#ifdef MUTANT_FREES_WHEN_ANSWERED
#define LET_GO (RELEASED | ANSWERED)
#else
#define LET_GO RELEASED
#endif

/* Acts on slot `at`. It loads the state once, and the rest is private or rings a bell. */
inline examine(known_dead) {
  seen = flags[at];
  if
  :: HAS(used_slots, at) && (seen & WAITING) == 0 ->
     if
     :: (seen & ANSWERED) != 0 && !HAS(reply_taken, call_in[at]) -> take_reply()
     :: else
     fi;
     if
     :: (seen & LET_GO) != 0 || HAS(known_dead, value[at]) ->
        if
        :: HAS(ended, call_in[at])
        :: !HAS(ended, call_in[at]) && WAS_BEGUN && retried[call_in[at]] == RETRIES ->
           FAULT(failed_unbegun, begun[call_in[at]] <= RETRIES);
           end_call(call_in[at])
        :: else ->
           queued = queued | BIT(call_in[at]);
           retried[call_in[at]] = retried[call_in[at]] + WAS_BEGUN
        fi;
        free_slot()
     :: else
     fi
  :: else
  fi;
  seen = 0;
  at = 0
}

inline look(call) {
  if
  :: SLOT_OF(call) != NONE -> at = SLOT_OF(call); examine(0)
  :: else
  fi
}

/* The tail is the caller's own count of positions. */
inline post() {
  d_step {
    at = LOWEST(~used_slots);
    FAULT(slot_reused, (slot_users[at] & ~dead) != 0);
    used_slots = used_slots | BIT(at);
    call_in[at] = LOWEST(queued);
    queued = queued & (queued - 1);
    position_in[at] = tail;
    header[at] = REQUEST + call_in[at];
    flags[at] = WAITING;
    value[at] = tail
  };
#ifdef MUTANT_TAIL_BEFORE_ENTRY
  tail++;
  d_step { queue[(tail - 1) % ENTRIES] = at; at = 0 }
#else
  queue[tail % ENTRIES] = at;
  d_step { tail++; at = 0 }
#endif
}

#ifdef MUTANT_OVERWRITES_THE_OLDEST
#define OLDEST_WAITS false
#else
#define OLDEST_WAITS WAITS(queue[tail % ENTRIES], tail - ENTRIES)
#endif

/* PostQueued, with HasRoom. */
inline post_queued() {
  do
  :: queued == 0 || used_slots == BIT(SLOTS) - 1 -> break
  :: d_step { queued != 0 && used_slots != BIT(SLOTS) - 1 -> seen = head };
     if
     :: d_step { seen + ENTRIES > tail -> seen = 0 }
     :: d_step { seen + ENTRIES <= tail && OLDEST_WAITS -> seen = 0 }; break
     :: seen + ENTRIES <= tail && !OLDEST_WAITS ->
        d_step { head = (head == seen -> tail - ENTRIES + 1 : head); seen = 0 }
     fi;
     post()
  od
}

inline advance() {
  d_step { drained = news; news = 0 };
  do
  :: d_step { drained != 0 -> at = LOWEST(drained); drained = drained & (drained - 1); examine(0) }
  :: else -> break
  od;
  post_queued()
}

/* GiveUp, with Withdraw. */
inline give_up(call) {
  d_step {
    end_call(call);
    at = SLOT_OF(call);
    if
    :: at == NONE -> queued = queued & ~BIT(call)
    :: at != NONE && WAITS(at, position_in[at]) -> flags[at] = 0; value[at] = 0; free_slot(); at = NONE
    :: else
    fi
  };
  d_step {
    if
    :: at != NONE ->
#ifdef MUTANT_FREES_WHEN_CANCELLED
       free_slot();
#endif
       flags[at] = flags[at] | UNWANTED
    :: else
    fi;
    at = 0;
    cancelled = cancelled | BIT(call)
  }
}

/* ReplyPool::Reclaim. Nobody else writes the word of a chunk whose worker is dead. */
inline reclaim() {
  if
  :: holder != 0 && HAS(buried, holder / 4 - 1) ->
#ifdef MUTANT_RECLAIMS_A_HELD_REPLY
     holder = 0
#else
     holder = (chunk_taken -> holder / 4 * 4 + BY_CALLER : 0)
#endif
  :: else
  fi
}

inline observe() {
#ifdef MUTANT_RECLAIMS_BEFORE_READING
  d_step { reclaim() };
#endif
  d_step { at = 0; examine(buried) };
#if SLOTS > 1
  d_step { at = 1; examine(buried) };
#endif
#if defined(CHUNK) && !defined(MUTANT_RECLAIMS_NOTHING)
  d_step { reclaim() };
#endif
  advance()
}

#define BELL_OF(call) (SLOT_OF(call) != NONE -> SLOT_OF(call) : NEWS_BELL)

/* One turn of the loop in Wait. */
inline wait(call) {
  d_step { look(call) };
  advance();
  if
  :: d_step { HAS(ended, call) -> locked = false }
  :: d_step { !HAS(ended, call) -> listens_to = BELL_OF(call) };
     d_step {
       if
#ifndef MUTANT_NO_SLOT_RECHECK
       :: listens_to != NEWS_BELL && (flags[listens_to] & (ANSWERED | RELEASED)) != 0 -> look(call)
#endif
#ifndef MUTANT_NO_NEWS_RECHECK
       :: listens_to == NEWS_BELL && news != 0 -> rung = true
#endif
       :: else
       fi;
       locked = false
     };
     d_step { rung -> rung = false; listens_to = NONE }
  fi
}

/* It sends the calls, and at any point waits for the newest or the oldest that has not ended. */
#define UNFINISHED ((BIT(sent) - 1) & ~ended)
byte awaited;
active proctype Program() {
  do
  :: d_step { !locked && sent < CALLS && queued != 0 -> queued = queued | BIT(sent); sent++ }
  :: d_step { !locked && sent < CALLS && queued == 0 -> locked = true; queued = BIT(sent); sent++ };
     post_queued();
     locked = false
  :: if
     :: d_step { !locked && UNFINISHED != 0 -> locked = true; awaited = LOWEST(UNFINISHED) }
     :: d_step { !locked && sent > 0 && !HAS(ended, sent - 1) -> locked = true; awaited = sent - 1 }
     fi;
     do
     :: wait(awaited);
        if
        :: d_step { HAS(ended, awaited) -> awaited = 0 }; break
        :: LOCK(!HAS(ended, awaited))
        fi
     od
  od
}

/* The session's thread, which hears of deaths, and any other thread of the program. */
#define MAY_CANCEL(call) (!locked && !quiet && cancels < CANCELS && HAS(UNFINISHED, call))
active proctype Others() {
  byte victim;
  do
  :: d_step { !locked && buried != dead -> locked = true; buried = dead };
     observe();
     locked = false
#if CANCELS > 0
  :: if
     :: d_step { MAY_CANCEL(0) -> locked = true; victim = 0 }
     :: d_step { MAY_CANCEL(1) -> locked = true; victim = 1 }
     :: d_step { MAY_CANCEL(2) -> locked = true; victim = 2 }
     fi;
     give_up(victim);
     advance();
     atomic { cancels++; victim = 0; locked = false }
#endif
#ifdef CHUNK
  :: d_step { !locked && chunk_taken -> locked = true; chunk_taken = false };
     release_chunk(BY_CALLER, held_word);
     locked = false
#endif
  /* A worker's later ring must not hide that the thread was left asleep. */
  :: d_step { !locked && listens_to != NONE && !rung && HAS(ended, awaited) -> FAULT(call_stuck, true) }
  od
}
