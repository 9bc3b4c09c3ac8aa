/* A worker of services.pml: CallBoard::Take and Announce, Assignment, and Peer::ReplyLoan. */

inline announce(added) {
#ifdef MUTANT_NEWS_BEFORE_STATE
  news = news | BIT(slot);
#endif
  d_step {
    flags[slot] = flags[slot] | (added);
    if
    :: ((added) & RELEASED) != 0 -> slot_users[slot] = slot_users[slot] & ~BIT(self); call = 0
    :: else
    fi
  };
#ifndef MUTANT_NEWS_BEFORE_STATE
  news = news | BIT(slot);
#endif
  RING(slot);
  RING(NEWS_BELL)
}

/* One turn of the loop in Take. */
inline take() {
  d_step { head != tail -> position = head };
  if
  :: d_step { position >= tail || tail - position > ENTRIES -> position = 0 }
  :: position < tail && tail - position <= ENTRIES ->
     slot = queue[position % ENTRIES];
#ifdef MUTANT_TAKES_WITH_A_STORE
     won = WAITS(slot, position);
#endif
     d_step {
#ifndef MUTANT_TAKES_WITH_A_STORE
       won = WAITS(slot, position);
#endif
       if
       :: won -> flags[slot] = TAKEN; value[slot] = self;
                 slot_users[slot] = slot_users[slot] | BIT(self)
       :: else -> slot = 0
       fi
     };
     d_step {
#ifdef MUTANT_MOVES_HEAD_BLINDLY
       head = (head < tail -> head + 1 : head);
#else
       head = (head == position -> head + 1 : head);
#endif
       position = 0;
       call = (won -> header[slot] % 8 : 0)
     }
  fi
}

inline count_as_begun() {
  begun[call]++;
  FAULT(begun_twice, begun[call] > 1 + RETRIES)
}

inline begin() {
#ifdef MUTANT_RUNS_BEFORE_MARKING
  d_step { count_as_begun() };
  flags[slot] = flags[slot] | BEGUN
#else
  d_step { flags[slot] = flags[slot] | BEGUN; count_as_begun() }
#endif
}

inline write_reply() {
#ifdef CHUNK
  if
  :: d_step {
       holder == 0 ->
       FAULT(chunk_reused, (chunk_users & ~dead) != 0 || chunk_taken);
       holder = HOLDER(self, BY_WORKER);
       chunk_users = chunk_users | BIT(self)
     };
     atomic {
       contents = call;
       header[slot] = REPLY + call;
       if
       :: chunk_users = chunk_users & ~BIT(self)
#ifdef VIEWS
       :: skip
#endif
       fi
     };
#ifdef MUTANT_SENDS_A_VIEWED_CHUNK_AWAY
     holder = HOLDER(self, BY_CALLER)
#else
     holder = HOLDER(self, BY_CALLER + HAS(chunk_users, self))
#endif
  :: d_step { holder != 0 -> header[slot] = FAILURE + call }
  fi
#else
  header[slot] = FAILURE + call
#endif
}

inline serve() {
  if
  :: d_step { returns < RETURNS -> returns++ }; announce(RELEASED)
#ifndef MUTANT_IGNORES_UNWANTED
  :: (flags[slot] & UNWANTED) != 0 -> announce(RELEASED)
  :: d_step { (flags[slot] & UNWANTED) == 0 -> FAULT(begun_after_cancel, HAS(cancelled, call)) };
#else
  :: FAULT(begun_after_cancel, HAS(cancelled, call));
#endif
     begin();
#ifdef MUTANT_ANSWERS_BEFORE_WRITING
     announce(ANSWERED);
#endif
     write_reply();
#ifdef VIEWS
     announce(ANSWERED);
#endif
     announce(ANSWERED | RELEASED)
  fi;
#if defined(CHUNK) && defined(VIEWS)
  if
  :: d_step { HAS(chunk_users, self) -> chunk_users = chunk_users & ~BIT(self) };
     release_chunk(BY_WORKER, position)
  :: else
  fi;
#endif
  d_step { won = false; slot = 0 }
}

proctype Worker(byte self) {
  byte position, slot, call;
  bool won;
  {
    do
    :: !won; take()
    :: won; serve()
    od
  } unless { d_step { HAS(dead, self) -> position = 0; slot = 0; call = 0; won = false } }
}

init {
  byte each;
  atomic { for (each : 0 .. WORKERS - 1) { run Worker(each) } }
}
