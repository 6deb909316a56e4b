/* The claim word of a split copy (proto/rendezvous/claim.hpp and copy.hpp), used by one copy after another.
 *
 * Checked: each piece of each copy is moved exactly once, however late a side is, and although a sender gives
 * pieces back. One side of each copy may walk away while it holds no piece, and the other then finishes alone.
 * For each copy, the sender is at either end.
 * All accesses are to one word, so they have a single order even though they are relaxed.
 * ASSUMED: the generation does not come round again, after 2^24 copies, while a sender is late.
 */

#define COPIES 2
#define PIECES 2
#define NONE 255

typedef state { byte front; byte back; byte generation }
state word;
byte moved[COPIES * PIECES];

#define COPIED(copy) (moved[copy * PIECES] + moved[copy * PIECES + 1] == PIECES)

inline load() {
  d_step { seen.front = word.front; seen.back = word.back; seen.generation = word.generation }
}

inline compare_exchange(new_front, new_back, new_generation) {
  d_step {
#ifdef BROKEN_PLAIN_STORE
    swapped = 1;
#else
    swapped = word.front == seen.front && word.back == seen.back && word.generation == seen.generation;
#endif
    if
    :: swapped -> word.front = new_front; word.back = new_back; word.generation = new_generation
    :: else
    fi
  }
}

#ifdef BROKEN_TAKE_IGNORES_GENERATION
#define CAN_TAKE(from) (from.front < from.back)
#else
#define CAN_TAKE(from) (from.generation == ours && from.front < from.back)
#endif

inline take(at_front) {
  do
  :: load();
     if
     :: !CAN_TAKE(seen) -> piece = NONE; break
     :: else -> compare_exchange(seen.front + at_front, seen.back - 1 + at_front, seen.generation)
     fi;
     if
     :: swapped -> piece = (at_front -> seen.front : seen.back - 1); break
     :: else
     fi
  od
}

inline give_back(at_front) {
  do
  :: load();
     if
#ifndef BROKEN_GIVE_BACK_IGNORES_GENERATION
     :: seen.generation != ours -> swapped = 0; break
#endif
     :: else -> compare_exchange(seen.front - at_front, seen.back + 1 - at_front, seen.generation)
     fi;
     if
     :: swapped -> break
     :: else
     fi
  od
}

inline move() {
  d_step {
    assert(piece < PIECES && moved[copy * PIECES + piece] == 0);
    moved[copy * PIECES + piece] = 1;
    piece = NONE
  }
}

/* push_frames, and push_share, which never gives back. */
proctype sender(byte copy, ours; bit stays, in_front) {
  state seen;
  byte piece;
  bit swapped;
  do
  :: !stays -> break
  :: take(in_front);
     if
     :: piece == NONE -> break
     :: piece != NONE -> move()
     :: piece != NONE -> /* There is no room in the ring. */
        give_back(in_front);
#ifndef BROKEN_KEPT_PIECE_FORGOTTEN
        if
        :: !swapped -> move()
        :: else
        fi
#endif
     fi
  od
}

/* pull, and pull_if_stalled, which looks again for a piece that has come back. */
proctype receiver(byte copy, ours; bit stays, in_front) {
  state seen;
  byte piece;
  bit swapped;
  do
  :: !stays -> break
  :: COPIED(copy) -> break
  :: CAN_TAKE(word) ->
     take(in_front);
     if
     :: piece != NONE -> move()
     :: else
     fi
  od
}

init {
  state seen;
  byte copy;
  bit swapped, sender_stays, sender_in_front;
  for (copy : 0 .. COPIES - 1) {
    load();
    if
#ifndef BROKEN_OPENS_WHILE_IN_USE
    :: seen.front < seen.back -> swapped = 0
#endif
    :: else -> compare_exchange(0, PIECES, seen.generation + 1)
    fi;
    atomic {
      if :: sender_stays = 0 :: sender_stays = 1 fi;
      if :: sender_in_front = 0 :: sender_in_front = 1 fi;
      if
      :: swapped ->
         run receiver(copy, seen.generation + 1, !sender_stays, !sender_in_front);
         run sender(copy, seen.generation + 1, sender_stays, sender_in_front)
      :: else -> moved[copy * PIECES] = 1; moved[copy * PIECES + 1] = 1 /* The receiver copies alone. */
      fi
    }
  }
  _nr_pr == 1;
  for (copy : 0 .. COPIES - 1) { assert(COPIED(copy)) }
}
