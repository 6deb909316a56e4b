/* Frames in the baton among those of a ring (transport/shm/baton.hpp and intake.hpp).
 *
 * Checked: whichever way each frame takes, it arrives once and in order, and a sound baton is never taken for
 * a damaged one. The consumer hands the baton back at any time after it has taken the frame, as a reply would.
 */

#define SLOTS 3
#define TURNS 6 /* The slot counters wrap here, */
#define MARKS 8 /* and the frames' own numbers here. */

#define NEXT(turn) ((turn + 1) % TURNS)
#define IS_PUBLISHED (word[turn % SLOTS] == NEXT(turn) + 1)

byte word[SLOTS], body[SLOTS], released;
bool for_consumer;
byte follows, in_baton;

active proctype producer() {
  byte turn, mark;
  do
  :: d_step { !for_consumer -> in_baton = mark; follows = turn; for_consumer = true; mark = (mark + 1) % MARKS }
  :: d_step {
       (turn + TURNS - released) % TURNS < SLOTS ->
       body[turn % SLOTS] = mark;
       word[turn % SLOTS] = NEXT(turn) + 1;
       turn = NEXT(turn);
       mark = (mark + 1) % MARKS
     }
  od
}

inline take(found) {
  d_step { assert(found == mark); mark = (mark + 1) % MARKS }
}

#ifndef BROKEN_TURN_IGNORED
#define IS_NEXT (for_consumer && !held && follows == turn)
#else
#define IS_NEXT (for_consumer && !held)
#endif
#define LOOK_AT_BATON d_step { has_come = for_consumer && !held; is_next = IS_NEXT }

active proctype consumer() {
  byte turn, mark;
  bool held, in_ring, has_come, is_next;
  do
  :: d_step { held -> held = false; for_consumer = false }
  :: true ->
#ifndef BROKEN_BATON_READ_FIRST
     in_ring = IS_PUBLISHED;
     LOOK_AT_BATON;
#else
     LOOK_AT_BATON;
     in_ring = IS_PUBLISHED;
#endif
     /* baton::is_early. It reads the ring anew, as the frame that the baton follows may have come since. */
     if
     :: has_come && !is_next ->
#ifndef BROKEN_RING_NOT_READ_AGAIN
        assert((follows + TURNS - turn) % TURNS <= SLOTS && IS_PUBLISHED)
#else
        assert(in_ring)
#endif
     :: else
     fi;
     if
     :: is_next -> take(in_baton); held = true
     :: !is_next && in_ring -> take(body[turn % SLOTS]); d_step { turn = NEXT(turn); released = turn }
     :: else
     fi;
     d_step { in_ring = false; has_come = false; is_next = false }
  od
}
