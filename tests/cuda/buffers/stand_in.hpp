// What the stand-in for the CUDA runtime offers beyond it. The functions are null where the real one is
// linked.
#pragma once

namespace stand_in {

/// After `successes` more asynchronous copies, the next is refused with cudaErrorECCUncorrectable.
[[gnu::weak]] void fail_copy_after(int successes);

/// While this is set, no allocation of another process can be mapped, as when its GPU is hidden from this
/// one.
[[gnu::weak]] void refuse_mappings(bool refused);

/// How many allocations of other processes are mapped, and how many have been in all.
[[gnu::weak]] int mappings_open();
[[gnu::weak]] int mappings_made();

/// While this is set, no asynchronous copy is carried out.
[[gnu::weak]] void hold_copies(bool held);

/// Calls so far that a real runtime may keep waiting until kernels end: making a stream, pinning, unmapping.
[[gnu::weak]] int stalling_calls();
[[gnu::weak]] int event_queries();

/// Streams, events and pinned blocks that exist.
[[gnu::weak]] int objects_alive();

}  // namespace stand_in
