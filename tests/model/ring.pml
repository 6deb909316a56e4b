/* The shared-memory ring (transport/shm/producer.hpp and consumer.hpp), carrying frames for ever.
 *
 * Checked: every frame arrives once, in order and intact, and the two sides never both wait. The counters wrap.
 * Memory is weak: a plain store or load may happen at any time up to the next release by the same side.
 * A unit of the bulk area stands for a cache line, and a size of 0 for a frame that fits its slot.
 */

#define SLOTS 3
#define SLOT_STEP 2
#define TURNS 6 /* The slot counters wrap here, */
#define GAP 1
#define BULK 7
#define BULK_STEP 2
#define POSITIONS 14 /* and the byte counters here. */

#ifdef BROKEN_FRAME_TOO_LONG
#define LONGEST 5
#else
#define LONGEST 2 /* The most that the static_assert in ring.hpp allows. */
#endif

#define TURNS_BETWEEN(from, to) ((to + TURNS - from) % TURNS)
#define BYTES_BETWEEN(from, to) ((to + POSITIONS - from) % POSITIONS)
#define NEXT(turn) ((turn + 1) % TURNS)
#define MARK(turn) (turn + 1) /* What a frame holds. 0 is what has been read. */

typedef slot_type { byte turn; byte size; byte position; byte contents }
slot_type slots[SLOTS];
byte bulk[BULK];
byte released_slots, released_bytes;

#ifdef BROKEN_WRAP_NOT_COUNTED
#define END ((bytes + size) % POSITIONS)
#else
#define END ((start + size) % POSITIONS)
#endif
#define HAS_ROOM(free_slots, free_bytes) \
  (TURNS_BETWEEN(free_slots, turn) < SLOTS && BYTES_BETWEEN(free_bytes, END) <= BULK)
#ifdef BROKEN_PREPARED_WITHOUT_ROOM
#define IS_FREE(end) true
#else
#define IS_FREE(end) (BYTES_BETWEEN(seen_bytes, end) <= BULK)
#endif

inline write_frame() {
  d_step {
    slots[turn % SLOTS].position = start;
    slots[turn % SLOTS].contents = MARK(turn);
    for (i : 1 .. size) { bulk[start % BULK + i - 1] = MARK(turn) }
    i = 0
  }
}

inline publish() {
  d_step { slots[turn % SLOTS].turn = NEXT(turn); slots[turn % SLOTS].size = size }
}

active proctype producer() {
  byte turn, bytes, seen_slots, seen_bytes, size, start, i;
  bool may_prepare;
  do
  :: d_step { /* Idle time: it leaves a gap and writes to the line beyond, once after a frame. */
       may_prepare && IS_FREE((bytes + GAP + 1) % POSITIONS) ->
       bytes = (bytes + GAP) % POSITIONS;
       bulk[bytes % BULK] = 0;
       may_prepare = false
     }
  :: atomic {
       if :: size = 0 :: size = 1 :: size = LONGEST fi;
       start = (size <= BULK - bytes % BULK -> bytes : (bytes + BULK - bytes % BULK) % POSITIONS)
     }
     if
     :: HAS_ROOM(seen_slots, seen_bytes)
     :: else -> d_step {
          HAS_ROOM(released_slots, released_bytes);
          seen_slots = released_slots;
          seen_bytes = released_bytes
        }
     fi;
     if
     :: write_frame(); publish()
#ifdef BROKEN_PUBLISH_RELAXED
     :: publish(); write_frame()
#endif
     fi;
     d_step { turn = NEXT(turn); bytes = (start + size) % POSITIONS; may_prepare = may_prepare || size != 0; size = 0; start = 0 }
  od
}

inline read_frame() {
  d_step {
    assert(slots[turn % SLOTS].contents == MARK(turn));
    for (i : 1 .. size) {
      assert(bulk[start % BULK + i - 1] == MARK(turn));
      bulk[start % BULK + i - 1] = 0
    }
    slots[turn % SLOTS].contents = 0;
    i = 0
  }
}

inline release_if_due() {
  d_step {
    if
    :: TURNS_BETWEEN(released_slots, NEXT(turn)) >= SLOT_STEP || BYTES_BETWEEN(released_bytes, bytes) >= BULK_STEP ->
       released_slots = NEXT(turn);
       released_bytes = bytes
    :: else
    fi
  }
}

active proctype consumer() {
  byte turn, bytes, size, start, i;
  do
  :: d_step { slots[turn % SLOTS].turn == NEXT(turn) -> size = slots[turn % SLOTS].size }
     d_step {
       start = slots[turn % SLOTS].position;
       bytes = (size == 0 -> bytes : (start + size) % POSITIONS)
     }
     if
     :: read_frame(); release_if_due()
#ifdef BROKEN_RELEASE_RELAXED
     :: release_if_due(); read_frame()
#endif
     fi;
     d_step { turn = NEXT(turn); size = 0; start = 0 }
  od
}
