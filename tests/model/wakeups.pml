/* How a service's workers sleep and are woken, for Spin: ServerCore, its callers, and the kernel's
 * epoll. services.pml has the slots, so here a queue is only a count, and Take is one step. With
 * ENTRIES it is a queue of that length, and Take has the steps of the code.
 *
 * POLLS is the set of workers that wait on Server::fd. With JOINS, worker 1 hears of caller 0 late.
 * With TIMEOUTS a wait may end at any moment, with CANCELS a request may be withdrawn, and with
 * CRASHES one worker may die. ALARMS counts other events in an epoll, such as a third caller's.
 * A MUTANT_* macro breaks one rule. */

#ifndef WORKERS  /* 2 or 3. */
#define WORKERS 2
#endif
#ifndef CALLERS  /* 1 or 2. */
#define CALLERS 2
#endif
#ifndef REQUESTS /* Of all callers together. */
#define REQUESTS 3
#endif
#ifndef POLLS
#define POLLS 0
#endif

#define BIT(n) (1 << (n))
#define HAS(set, n) (((set) & BIT(n)) != 0)

hidden byte wakeup_lost;
#define FAULT(name, condition) assert(name || !(condition))

/* The boards. With ENTRIES, `waiting` is a set of positions. */
byte sleepers, waiting[CALLERS], head, tail;
#define ALL_WAITING (waiting[0] + (CALLERS > 1 -> waiting[CALLERS - 1] : 0))

/* The kernel: each epoll's events and the oldest of them, and the workers inside epoll_wait. */
#define ALARM CALLERS
byte events[WORKERS], oldest_event[WORKERS], in_epoll_wait, dead;

/* Whether worker 1 has yet to add caller 0, and the set of workers that hold their own lock. */
#ifdef JOINS
bool joining = true;
#else
bool joining;
#endif
byte locked;
#define KNOWS(worker, caller) !(joining && (worker) == 1 && (caller) == 0)

/* For the checks alone: the workers that wait and those that have left Receive, and the callers
 * that have a ring to make or have yet to hear of a death. */
byte idle, away, ringing, untold;
byte requests, alarms;

inline add_event(worker, source) {
  oldest_event[worker] = (events[worker] == 0 -> source : oldest_event[worker]);
  events[worker] = events[worker] | BIT(source);
  in_epoll_wait = in_epoll_wait & ~BIT(worker)
}

/* WakeAWorker. The kernel adds the event to one epoll after another, and stops at the first that has
 * a thread inside epoll_wait. A thread that polls the epoll's descriptor does not stop it. The order
 * is that in which the workers added the bell, so here it differs between the callers. */
#define NEXT_EPOLL ((self + passed) % WORKERS)
inline ring() {
  d_step {
    passed = (sleepers != 0 -> 0 : WORKERS);
    ringing = (sleepers != 0 -> ringing | BIT(self) : ringing & ~BIT(self))
  };
  do
  :: d_step {
       passed < WORKERS ->
       reached = NEXT_EPOLL;
       if
       :: KNOWS(reached, self) && !HAS(dead, reached) ->
          passed = (HAS(in_epoll_wait, reached) -> WORKERS : passed + 1);
          add_event(reached, self)
       :: else -> passed++
       fi;
       reached = 0;
       ringing = (passed < WORKERS -> ringing : ringing & ~BIT(self))
     }
  :: passed == WORKERS -> break
  od
}

#ifdef ENTRIES
#define MAY_POST (requests < REQUESTS && (tail < ENTRIES || !HAS(waiting[0], tail - ENTRIES)))
inline post() {
  head = (head + ENTRIES == tail -> head + 1 : head);
  waiting[0] = waiting[0] | BIT(tail);
  tail++
}
inline withdraw() { waiting[0] = waiting[0] & (waiting[0] - 1) }
#else
#define MAY_POST (requests < REQUESTS)
inline post() { waiting[self]++ }
inline withdraw() { waiting[self]-- }
#endif

proctype Caller(byte self) {
  byte passed = WORKERS, reached, rings;
  do
#ifdef MUTANT_RINGS_BEFORE_POSTING
  :: d_step { MAY_POST -> requests++ }; ring(); atomic { post() }
#else
  :: d_step { MAY_POST -> requests++; ringing = ringing | BIT(self); post() }; ring()
#endif
#ifdef CANCELS
  :: d_step { waiting[self] != 0 -> withdraw() }
#endif
  /* CallTable::Observe. */
  :: d_step { HAS(untold, self) -> rings = (waiting[self] < WORKERS -> waiting[self] : WORKERS - 1) };
#ifndef MUTANT_DEATH_RINGS_NOTHING
     do
     :: d_step { rings > 0 -> rings-- }; ring()
     :: else -> break
     od;
#endif
     untold = untold & ~BIT(self)
  od
}

#define PEER ((turn + looked) % CALLERS)

#ifdef ENTRIES
/* A head that is more than a queue behind the tail may only be old, so it is loaded again. */
#ifdef MUTANT_TRUSTS_AN_OLD_HEAD
#define GIVES_UP true
#else
#define GIVES_UP (position >= tail)
#endif
#define IN_QUEUE (position < tail && tail - position <= ENTRIES)

/* CallBoard::HasRequests, and then Take. */
inline try_take() {
  position = tail;
  d_step { looked = (head >= position); position = 0 };
  do
  :: d_step { looked == 0 && !won -> position = head };
     if
     :: d_step { !IN_QUEUE -> looked = GIVES_UP; position = 0 }
     :: IN_QUEUE ->
        d_step { won = HAS(waiting[0], position); waiting[0] = waiting[0] & ~BIT(position) };
        d_step {
          head = (head == position -> position + 1 : head);
#ifdef MUTANT_STOPS_AT_A_CANCELLED_ENTRY
          looked = !won;
#endif
          position = 0
        }
     fi
  :: d_step { looked != 0 || won -> looked = 0 }; break
  od
}
#else
inline look() {
  if
  :: !won && KNOWS(self, PEER) && waiting[PEER] != 0 ->
     waiting[PEER]--;
     won = true;
     turn = (PEER + 1) % CALLERS
  :: else
  fi
}

/* TryTake. */
inline try_take() {
  atomic { look() };
#if CALLERS > 1
  d_step { looked = 1; look(); looked = 0 }
#endif
}
#endif

inline set_asleep() { sleepers = sleepers | BIT(self) }

/* The event that woke it is the oldest. It looks at that caller first, since no other worker was
 * woken for that request. */
#ifdef MUTANT_TURNS_ONLY_TO_A_LONE_RING
#define TURNS (events[self] == BIT(oldest_event[self]))
#else
#define TURNS (events[self] != 0)
#endif

inline sleep() {
  d_step {
    !won ->
    locked = locked & ~BIT(self);
    idle = idle | BIT(self);
    in_epoll_wait = in_epoll_wait | (events[self] == 0 -> BIT(self) : 0)
  };
  d_step {
#ifndef TIMEOUTS
    !HAS(in_epoll_wait, self) ->
#endif
    in_epoll_wait = in_epoll_wait & ~BIT(self);
    turn = (TURNS && oldest_event[self] != ALARM -> oldest_event[self] : turn);
    events[self] = 0;
    oldest_event[self] = 0;
    idle = idle & ~BIT(self);
    locked = locked | BIT(self)
  }
}

/* ServerCore::Take, with time to wait. */
inline receive() {
#ifdef MUTANT_LOOKS_BEFORE_ASLEEP
  try_take();
  set_asleep();
#else
  set_asleep();
  try_take();
#endif
  do
  :: won -> break
  :: sleep();
#ifdef MUTANT_TIMES_OUT_WITHOUT_LOOKING
     if
     :: break
     :: skip
     fi;
#endif
     try_take();
#ifdef TIMEOUTS
     if
     :: break
     :: skip
     fi
#endif
  od
}

/* The same with no time, each time that fd() is readable. */
inline poll_and_receive() {
  do
  :: d_step { idle = idle | BIT(self); locked = locked & ~BIT(self) };
     d_step { events[self] != 0 -> idle = idle & ~BIT(self); locked = locked | BIT(self) };
     try_take();
     if
     :: won
     :: else -> /* Settle. */
        set_asleep();
#ifdef MUTANT_SETTLES_AFTER_LOOKING
        try_take();
#endif
        d_step { events[self] = 0; oldest_event[self] = 0 };
#ifndef MUTANT_SETTLES_AFTER_LOOKING
        try_take()
#endif
     fi;
     if
     :: won -> break
     :: else
     fi
  od;
#ifndef MUTANT_LEAVES_FD_LOW
  atomic { add_event(self, ALARM) }
#endif
}

proctype Worker(byte self) {
  byte turn, looked, position;
  bool won;
  {
    do
    :: if
       :: d_step { HAS(POLLS, self) -> away = away & ~BIT(self) }; poll_and_receive()
       :: d_step { !HAS(POLLS, self) -> away = away & ~BIT(self); locked = locked | BIT(self) };
          receive()
       fi;
       atomic {
         sleepers = sleepers & ~BIT(self);
         away = away | BIT(self);
         locked = locked & ~BIT(self);
         won = false
       }
    od
  } unless { d_step { HAS(dead, self) -> turn = 0; looked = 0; won = false } }
}

/* ServerCore::AddPeer. */
inline join() {
  d_step { joining && !HAS(locked, 1) -> joining = false; locked = locked | BIT(WORKERS) };
  d_step {
#ifndef MUTANT_JOINS_WITHOUT_LOOKING
    if
    :: waiting[0] != 0 -> add_event(1, ALARM)
    :: else
    fi;
#endif
    locked = locked & ~BIT(WORKERS)
  }
}

inline kill(worker) {
  dead = BIT(worker);
  untold = BIT(CALLERS) - 1;
  away = away | dead;
  idle = idle & ~dead;
  locked = locked & ~dead;
  in_epoll_wait = in_epoll_wait & ~dead;
  events[worker] = 0;
  oldest_event[worker] = 0
}

/* Nobody has a step to finish. A worker that is away may never come back, whether it is busy or has
 * closed, and no caller need post again. */
#define RESTS(worker) (HAS(away, worker) || (HAS(idle, worker) && events[worker] == 0))
#define AT_REST (RESTS(0) && RESTS(1) && RESTS(WORKERS - 1) && \
                 (ringing | untold | locked) == 0 && !joining)

init {
  byte each;
  atomic {
    away = BIT(WORKERS) - 1;
    for (each : 0 .. WORKERS - 1) {
      /* One that polls begins with a Receive, which is as good as the look in fd(). */
      events[each] = (HAS(POLLS, each) -> BIT(ALARM) : 0);
      run Worker(each)
    }
    for (each : 0 .. CALLERS - 1) { run Caller(each) }
  };
  do
  :: d_step { AT_REST -> FAULT(wakeup_lost, idle != 0 && ALL_WAITING != 0) }
  :: join()
#ifdef ALARMS
  :: d_step { alarms < ALARMS -> alarms++; add_event(0, ALARM) }
  :: d_step { alarms < ALARMS -> alarms++; add_event(1, ALARM) }
#endif
#ifdef CRASHES
  :: d_step { dead == 0 -> kill(0) }
  :: d_step { dead == 0 -> kill(1) }
#endif
  od
}
