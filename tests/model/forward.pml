/* Forwarding, for Spin: one frame goes down a chain of stages, each with a seat of its own on the
 * stream that has its memory. The frame has left that stream's window, so only claims keep it.
 *
 * Stage 0 has received it. With YIELDS a stage may give it up before the next has taken it. With
 * CRASHES a stage may die at any step, and its seat goes at any later one, or with LINGERS only once
 * the next stage has passed the frame. A MUTANT_* macro breaks one rule. */

#ifndef STAGES
#define STAGES 4
#endif
#ifndef CRASHES
#define CRASHES 0
#endif

hidden byte slot_reused, frame_lost;
#define FAULT(name, condition) assert(name || !(condition))

/* The first stream's board and seats. A seat that is not listed is not searched. */
bool header_names_it = true, overwritten, locked;
bool claim[STAGES], listed[STAGES];

/* Each stage's own stream: the frame is in its window, and the next stage's cursor is past it. */
bool published[STAGES], passed[STAGES];

/* For the checks alone. */
bool reading[STAGES], dead[STAGES], chain_broke;
byte crashes;

inline search(first) {
  found = false;
  seat = first;
  do
  :: seat < STAGES ->
#ifdef MUTANT_SEARCHES_DOWNSTREAM_FIRST
     d_step { found = found || (listed[STAGES - 1 + first - seat] && claim[STAGES - 1 + first - seat]); seat++ }
#else
     d_step { found = found || (listed[seat] && claim[seat]); seat++ }
#endif
  :: else -> break
  od
}

proctype publisher() {
  byte seat;
  bool found;
  do
  :: locked = true;
     search(0);
     if
     :: found
     :: else ->
#ifdef MUTANT_NO_VOID_FENCE
        search(1);
#endif
#ifndef MUTANT_NO_VOID
        header_names_it = false;
#endif
#if !defined(MUTANT_NO_SECOND_SEARCH) && !defined(MUTANT_NO_VOID_FENCE)
        search(1);
#endif
        if
        :: found
        :: else -> locked = false; overwritten = true; break
        fi
     fi;
     locked = false
  od
}

proctype stage(byte self) {
  bool intact = true;
  {
    if
    :: self == 0
    :: else ->
       published[self - 1];
#ifdef MUTANT_PASSES_BEFORE_CLAIMING
       passed[self - 1] = true;
#endif
#ifndef MUTANT_CLAIMS_BEFORE_ADMISSION
       d_step { !locked -> listed[self] = true };
#endif
#ifdef MUTANT_NO_HAND_OVER_FENCE
       intact = header_names_it;
       claim[self] = true;
#else
       claim[self] = true;
#ifndef MUTANT_NO_HAND_OVER_CHECK
       intact = header_names_it;
#endif
#endif
       FAULT(frame_lost, !intact && !chain_broke);
       passed[self - 1] = true
    fi;
    if
    :: intact ->
       reading[self] = true;
       published[self] = true;
       if
       :: self == STAGES - 1 || passed[self]
#ifdef YIELDS
       :: chain_broke = true
#endif
       fi;
       reading[self] = false
    :: else
    fi;
    claim[self] = false
  } unless { dead[self] }
}

/* The kernel, and then the daemon or the publisher, which drop a dead stage's seat. */
proctype reaper(byte victim) {
  d_step { crashes < CRASHES -> crashes++; dead[victim] = true; reading[victim] = false };
#if defined(LINGERS) && !defined(MUTANT_SEAT_GOES_AT_ONCE)
  !published[victim] || passed[victim] || victim == STAGES - 1 || dead[victim + 1];
#endif
#ifndef LINGERS
  chain_broke = true;
#endif
  d_step { !locked -> listed[victim] = false }
}

proctype judge(byte reader) {
  d_step { reading[reader] && overwritten -> FAULT(slot_reused, true) }
}

init {
  byte each;
  atomic {
    claim[0] = true;
    listed[0] = true;
    run publisher();
    for (each : 0 .. STAGES - 1) {
      run stage(each);
      run judge(each);
      run reaper(each)
    }
  }
}
