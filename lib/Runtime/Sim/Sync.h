// How threads wait for each other: in a warp, a block and a cluster.

#ifndef KB_RUNTIME_SIM_SYNC_H
#define KB_RUNTIME_SIM_SYNC_H

#include "State.h"

namespace kb::sim {

/// Suspends the thread until something makes its lane runnable again.
void park(Thread &thread);
/// Suspends the thread until its block's next turn.
void yieldTurn(Thread &thread);

/// Waits for the warp's other lanes, and returns once the last to come has
/// carried out `instruction` for all of them.
void joinWarp(Thread &thread, SimInstruction instruction);

void clusterArrive(Thread &thread);
void clusterWait(Thread &thread);

/// Checks that the thread leaves no store behind.
void checkStoresDone(Thread &thread);
/// Ends the thread's fiber. Those who waited for it alone go on.
[[noreturn]] void exitThread(Thread &thread);

} // namespace kb::sim

#endif // KB_RUNTIME_SIM_SYNC_H
