/* The sleep and wake handshake (transport/shm/ring.hpp, connection.hpp and shm.hpp).
 *
 * Checked: a receiver never sleeps for good while a frame waits for it. Parking an idle ring is the same as a
 * sleep without a timeout, and a producer that waits for room uses the same handshake with the roles swapped.
 *
 * Each side has a store buffer. The sender has no fence, so its load of the flag may overtake its store of a frame.
 * ASSUMED: a store that is in the buffer when the flag is raised has left it `store_delay` later.
 */

#define FRAMES 3

byte published;         /* Frames that the receiver can see. */
byte buffered;          /* Frames that are still in the sender's store buffer. */
byte older_than_flag;   /* How many of those were there when the flag was last raised. */
bit flag;
bit lowering;           /* The receiver's store of 0 to the flag is still in its buffer. */
byte doorbell;          /* Bytes on the socket. */
bit delay_over = 1;     /* now >= reliable_from_ */

active proctype hardware() {
end:
  do
  :: d_step {
       buffered > 0;
       buffered--;
       published++;
       older_than_flag = (older_than_flag > 0 -> older_than_flag - 1 : 0)
     }
  :: d_step { lowering -> lowering = 0; flag = 0 }
#ifdef BROKEN_STORE_OUTLASTS_DELAY
  :: d_step { !delay_over -> delay_over = 1 }
#else
  :: d_step { !delay_over && older_than_flag == 0 -> delay_over = 1 }
#endif
  od
}

active proctype sender() {
  byte sent;
  bit seen;
  for (sent : 1 .. FRAMES) {
#ifdef BROKEN_FLAG_LOADED_FIRST
    seen = flag;
    buffered++;
#else
    buffered++;
    seen = flag;
#endif
    if
    :: seen ->
       d_step { buffered == 0 -> seen = flag; flag = 0 } /* An exchange empties the buffer. */
       doorbell = doorbell + seen
    :: else
    fi
  }
}

inline request_wake() {
  d_step {
    !lowering;
    raised = !flag;
    flag = 1;
    older_than_flag = (raised -> buffered : older_than_flag)
  }
#ifdef BROKEN_DELAY_NOT_RESTARTED
  raised = raised && first;
  first = 0;
#endif
  d_step { delay_over = delay_over && !raised; reliable = delay_over }
#ifdef BROKEN_NO_SECOND_LOOK
  reliable = 1
#endif
}

active proctype receiver() {
  byte received;
  bit raised, reliable, has_work, first = 1;
  do
  :: received == FRAMES -> break
  :: received < published -> received++
  :: received < FRAMES ->
#ifdef BROKEN_LOOKS_BEFORE_ASKING
     has_work = received < published;
     request_wake();
#else
     request_wake();
     has_work = received < published;
#endif
     if
     :: has_work -> received++
     :: !has_work && doorbell > 0 -> doorbell--; lowering = 1
     /* The timeout, or a signal, leaves the request standing. */
     :: !has_work && !reliable
     /* Another peer's doorbell withdraws it. Once the sender is done, nothing may depend on that. */
     :: !has_work && published + buffered < FRAMES -> lowering = 1
     fi
  od
}
