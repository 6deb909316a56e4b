/* Two frames that share a slot (transport/shm/slot_writer.hpp and consumer.hpp).
 *
 * Checked: whichever cell the next frame comes in, every frame arrives once and in order, and the two sides never
 * both wait. ring.pml has the bulk area and the ordering of memory.
 */

#define SLOTS 3
#define STEP 2
#define TURNS 6 /* The slot counters wrap here, */
#define MARKS 8 /* and the frames' own numbers here. */
#define JUNK 255

#define PLUS(turn, count) ((turn + count) % TURNS)
#define SINCE_RELEASE ((turn + TURNS - released) % TURNS)
#define IS_PUBLISHED(at) (slots[at % SLOTS].word == PLUS(at, 1))

typedef slot_type { byte word; bool half; byte first; byte second }
slot_type slots[SLOTS];
byte released;

inline publish(is_half) {
  d_step {
    slots[turn % SLOTS].word = PLUS(turn, 1);
    slots[turn % SLOTS].half = is_half;
    slots[turn % SLOTS].first = mark;
    turn = PLUS(turn, 1);
    mark = mark % MARKS + 1
  }
}

active proctype producer() {
  byte turn, vacant = JUNK, mark = 1;
  do
  :: d_step { vacant != JUNK -> slots[vacant].second = mark; mark = mark % MARKS + 1; vacant = JUNK }
  :: SINCE_RELEASE < SLOTS ->
     if
     :: vacant = turn % SLOTS;
#ifndef BROKEN_SECOND_NOT_CLEARED
        slots[vacant].second = 0;
#endif
        publish(true)
     :: slots[turn % SLOTS].second = JUNK; /* A longer frame's bytes. */
#ifndef BROKEN_PASSED_CELL_FILLED
        vacant = JUNK;
#endif
        publish(false)
     fi
  od
}

inline take(found) {
  d_step { assert(found == mark); mark = mark % MARKS + 1 }
}

inline leave_slot() {
  d_step {
    turn = PLUS(turn, 1);
    between = false;
    if :: SINCE_RELEASE >= STEP -> released = turn :: else fi
  }
}

active proctype consumer() {
  byte turn, second, mark = 1;
  bool between, passed;
  do
  :: !between && IS_PUBLISHED(turn) ->
     take(slots[turn % SLOTS].first);
     if :: slots[turn % SLOTS].half -> between = true :: else -> leave_slot() fi
  :: between ->
#ifndef BROKEN_SECOND_READ_FIRST
     passed = IS_PUBLISHED(PLUS(turn, 1));
     second = slots[turn % SLOTS].second;
#else
     second = slots[turn % SLOTS].second;
     passed = IS_PUBLISHED(PLUS(turn, 1));
#endif
     if
     :: second != 0 -> take(second); leave_slot()
     :: second == 0 && passed -> leave_slot()
     :: else -> slots[turn % SLOTS].second != 0 || IS_PUBLISHED(PLUS(turn, 1)) /* Polls until then. */
     fi;
     d_step { second = 0; passed = false }
  od
}
