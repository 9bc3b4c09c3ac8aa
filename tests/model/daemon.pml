/* The daemon. A crash loses its place in the code and keeps its ledger. */

inline admit_and_ring(seats, seat) {
  if
  :: d_step { HAS(seats, seat) -> admit(seat) };
#ifndef MUTANT_SILENT_DAEMON
     ring_always(seats, seat)
#endif
  :: !HAS(seats, seat)
  fi
}

inline settle_without_publisher() {
  presence = (STATE(presence) == LIVE -> presence + GONE : presence);
  EACH_SEAT(admit_and_ring, listed)
}

#define HAS_ROOM ((listed & 1) + (listed >> 1) < ROOM)

active proctype Daemon() {
  do
  :: {
       /* It cannot know how far its predecessor got, so it does the last step again. */
#ifndef MUTANT_RESTART_REPEATS_NOTHING
       if
       :: d_step { attached -> list_changed = true }
       :: !attached && crashes > 0 -> settle_without_publisher()
       :: !attached && crashes == 0
       fi;
#endif
       do
       :: d_step {
            !quiet && subscriptions < SEATS && HAS_ROOM ->
            listed = listed | BIT(subscriptions);
            subscriptions++
          };
          if
          :: d_step { attached -> list_changed = true }
          :: !attached -> admit_and_ring(listed, subscriptions - 1)
          fi
       :: d_step { (listed & buried) != 0 -> listed = listed & ~buried };
          list_changed = attached
       :: d_step {
            !quiet && !attached && publishers < PUBLISHERS ->
            attached = true; list_changed = true;
            publishers++; publisher_threads = BIT(0) | BIT(1)
          }
       :: d_step {
            attached && publisher_threads == 0 ->
            attached = false; list_changed = false; publisher_dead = false;
            locked = false; has_applied = false; applied = 0; dismissed = 0;
            free_list = 0; slowest_cursor = 0
          };
          settle_without_publisher()
       od
     } unless {
       d_step { daemon_dead -> daemon_dead = false }
     }
  od
}
