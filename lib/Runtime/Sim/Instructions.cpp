// The instruction hook: sends each instruction to its model.

#include "Faults.h"
#include "Models.h"
#include "Sync.h"

#include "kb/Support/FloatFormat.h"

#include <cmath>

using namespace kb;
using namespace kb::sim;

/// Matrices are spread over all lanes, and wgmma's over four warps.
static Warp &whole(Warp &warp, const Thread &leader, unsigned numWarps = 1) {
  size_t end = (warp.index / numWarps + 1) * size_t(numWarps) * kWarpSize;
  if (warp.live != ~LaneMask(0) || end > leader.block->threads.size())
    fault(leader, "the instruction needs all of {0} threads",
          numWarps * kWarpSize);
  return warp;
}

/// Replaces the thread's first word, an f32, by `function` of it.
template <typename F> static void approximate(Thread &thread, F function) {
  auto flush = [](float x) {
    return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x;
  };
  auto x = std::bit_cast<float>(static_cast<uint32_t>(thread.words[0]));
  thread.words[0] = std::bit_cast<uint32_t>(flush(function(flush(x))));
}

static void roundToBfloat(Thread &thread) {
  auto x = std::bit_cast<float>(static_cast<uint32_t>(thread.words[0]));
  thread.words[0] = static_cast<uint32_t>(kBF16.encode(x)) << 16;
}

/// As coarse as PTX allows the instruction to be: rounded to 11 bits.
static float coarseTanh(float x) {
  auto bits = std::bit_cast<uint32_t>(std::tanh(x));
  return std::isnan(x) ? x : std::bit_cast<float>((bits + 0x1000) & ~0x1fffU);
}

void sim::executeForWarp(Warp &warp, Thread &leader) {
  switch (warp.instruction) {
  case SimInstruction::WarpBarrier:
    return;
  case SimInstruction::Shuffle:
    return shuffle(warp);
  case SimInstruction::Ballot:
    return ballot(warp);
  case SimInstruction::WarpSum:
    return warpSum(warp);
  case SimInstruction::LoadMatrix:
    return loadMatrix(whole(warp, leader));
  case SimInstruction::Mma:
    return mma(whole(warp, leader));
  case SimInstruction::WarpMax:
    return warpMax(warp);
  case SimInstruction::StoreMatrix:
    return storeMatrix(whole(warp, leader));
  case SimInstruction::WarpGroupMma:
    return warpGroupMma(whole(warp, leader, kWarpsPerGroup), /*adds=*/true);
  case SimInstruction::WarpGroupMmaOverwrite:
    return warpGroupMma(whole(warp, leader, kWarpsPerGroup), /*adds=*/false);
  case SimInstruction::WarpGroupCommit:
    return warpGroupCommit(whole(warp, leader, kWarpsPerGroup));
  case SimInstruction::WarpGroupWait:
    return warpGroupWait(whole(warp, leader, kWarpsPerGroup));
  default:
    fault(leader, "the simulator has no instruction {0}",
          static_cast<int>(warp.instruction));
  }
}

void sim::instructionHook(SimThread *self, uint32_t instruction, uint32_t site,
                          uint64_t *words) {
  auto &thread = static_cast<Thread &>(*self);
  thread.site = site;
  thread.words = words;
  if (__builtin_frame_address(0) < static_cast<const void *>(thread.stackEnd))
    fault(thread, "the thread's stack passes the simulator's {0} KiB",
          Stacks::kBytes / 1024);

  switch (auto which = static_cast<SimInstruction>(instruction)) {
  case SimInstruction::StepLimit:
    fault(thread, "hang: the thread has run more than {0} operations",
          thread.stepLimit);
  case SimInstruction::CopyAsync:
    return copyAsync(thread, /*reads=*/true);
  case SimInstruction::CopyAsyncOrZeros:
    return copyAsync(thread, thread.words[3] != 0);
  case SimInstruction::CopyCommit:
    return thread.asyncCopies.commit();
  case SimInstruction::CopyWait:
    return completeCopies(thread, thread.asyncCopies);
  case SimInstruction::MbarrierInit:
    return mbarrierInit(thread);
  case SimInstruction::MbarrierArrive:
    return mbarrierArrive(thread, 0);
  case SimInstruction::MbarrierExpect:
    return mbarrierArrive(thread, words[1]);
  case SimInstruction::MbarrierWait:
    return mbarrierWait(thread);
  case SimInstruction::BulkLoad:
    return bulkLoad(thread);
  case SimInstruction::BulkStore:
    return bulkStore(thread);
  case SimInstruction::BulkCommit:
    return thread.bulkStores.commit();
  case SimInstruction::BulkWait:
    return completeCopies(thread, thread.bulkStores);
  case SimInstruction::TensorLoad:
    return tensorLoad(thread);
  case SimInstruction::TensorStore:
    return tensorStore(thread);
  case SimInstruction::UseAccumulators:
    return useAccumulators(thread);
  case SimInstruction::RoundToBfloat:
    return roundToBfloat(thread);
  case SimInstruction::ApproximateExp2:
    return approximate(thread, exp2f);
  case SimInstruction::ApproximateTanh:
    return approximate(thread, coarseTanh);
  case SimInstruction::ApproximateReciprocal:
    return approximate(thread, [](float x) { return 1 / x; });
  case SimInstruction::ClusterArrive:
    return clusterArrive(thread);
  case SimInstruction::ClusterWait:
    return clusterWait(thread);
  case SimInstruction::MapShared:
    words[0] = mapShared(thread, words[0], words[1]);
    return;
  case SimInstruction::StoreAsync:
    return storeAsync(thread);
  default:
    return joinWarp(thread, which);
  }
}
