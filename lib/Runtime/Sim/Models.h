// The models of the instructions in SimAbi.h. Each takes its operands from
// `Thread::words` and leaves its results there.

#ifndef KB_RUNTIME_SIM_MODELS_H
#define KB_RUNTIME_SIM_MODELS_H

#include "Access.h"

namespace kb::sim {

/// Carries out `warp.instruction`. `leader` is the lowest live lane.
void executeForWarp(Warp &warp, Thread &leader);

// WarpModels.cpp
void shuffle(Warp &warp);
void ballot(Warp &warp);
void warpSum(Warp &warp);
void warpMax(Warp &warp);
void loadMatrix(Warp &warp);
void storeMatrix(Warp &warp);

// TensorCores.cpp
void mma(Warp &warp);
void warpGroupMma(Warp &warp, bool adds);
void warpGroupCommit(Warp &warp);
void warpGroupWait(Warp &warp);
void useAccumulators(const Thread &thread);

// Mbarriers.cpp
void mbarrierInit(Thread &thread);
/// Also expects `bytes` more.
void mbarrierArrive(Thread &thread, uint64_t bytes);
void mbarrierWait(Thread &thread);
/// Poisons `bytes` at `to`, and gives the buffer to fill with what will land
/// there when a thread waits for the mbarrier at `address`.
uint8_t *startTransfer(Thread &thread, SharedPlace to, size_t bytes,
                       uint64_t address);

// Copies.cpp
void copyAsync(Thread &thread, bool reads);
void bulkLoad(Thread &thread);
void bulkStore(Thread &thread);
/// `words[0]` groups may stay pending.
void completeCopies(Thread &thread, CommitQueue<PendingCopy> &queue);
void tensorLoad(Thread &thread);
void tensorStore(Thread &thread);
void storeAsync(Thread &thread);

} // namespace kb::sim

#endif // KB_RUNTIME_SIM_MODELS_H
