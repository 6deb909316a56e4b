/* Frames that run on over a second slot (transport/shm/slot_writer.hpp and consumer.hpp).
 *
 * Checked: whatever bytes cover that slot's word, the consumer takes only frames that have been published.
 * ring.pml has the bulk area and the ordering of memory.
 */

#define SLOTS 4
#define TURNS 12 /* The counters wrap here. */

#define PLUS(turn, count) ((turn + count) % TURNS)
#define IN_USE ((turn + TURNS - released) % TURNS)
#define WORD(turn) words[(turn) % SLOTS]

byte words[SLOTS];
byte widths[SLOTS]; /* Of the frames that are published and unread. */
byte released;

inline publish(width) {
  d_step { WORD(turn) = PLUS(turn, 1); widths[turn % SLOTS] = width; turn = PLUS(turn, width) }
}

active proctype producer() {
  byte turn, bytes;
  do
  :: IN_USE < SLOTS -> publish(1)
  :: IN_USE + 2 <= SLOTS && turn % SLOTS + 2 <= SLOTS ->
     atomic { select(bytes : 0 .. TURNS - 1); WORD(turn + 1) = bytes; bytes = 0 }
     if
#ifndef BROKEN_COVERED_WORD_UNCHECKED
     :: WORD(turn + 1) == PLUS(turn, 2 + SLOTS) ->
        WORD(turn + 1) = PLUS(turn, 2 + TURNS - SLOTS);
        publish(1)
     :: else -> publish(2)
#else
     :: publish(2)
#endif
     fi
  od
}

active proctype consumer() {
  byte turn, width;
  do
  :: d_step {
       WORD(turn) == PLUS(turn, 1) ->
       width = widths[turn % SLOTS];
       assert(width != 0);
       widths[turn % SLOTS] = 0
     }
     d_step { turn = PLUS(turn, width); released = turn; width = 0 }
  od
}
