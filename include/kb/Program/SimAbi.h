// How a kernel that was compiled for the host talks to the simulator.
//
// The host object defines `void NAME(SimThread *, const uint64_t *params)`,
// which runs one thread. `params` has a word for each KernelParam: a host
// address, or for a tensor map the address of the simulator's own description.
// The object calls the two hooks below, libm, and the compiler's builtins.
//
// A global address is a host address. A shared address is `kSimSharedBase`
// plus the offset in the block's shared memory. `MapShared` adds the rank of
// another block, plus 1, in the bits from `kSimRankShift` up.

#ifndef KB_PROGRAM_SIMABI_H
#define KB_PROGRAM_SIMABI_H

#include <cstdint>

namespace kb {

constexpr uint64_t kSimSharedBase = 1024;
constexpr unsigned kSimRankShift = 24;

/// The start of the simulator's state of a thread, as kernels read it.
struct SimThread {
  uint32_t threadId;
  uint32_t blockId;
  /// Each trip of a loop adds the operations in its body, then calls the
  /// instruction `StepLimit` if the sum has passed `stepLimit`. The kernel's
  /// operations outside loops are added once.
  uint64_t steps;
  uint64_t stepLimit;
};

/// `void *(SimThread *, uint64_t address, uint32_t site)`: checks the access
/// that `Kernel::sites[site]` describes, and gives the host address for it.
/// Atomic accesses then use the host's atomics.
constexpr const char *kSimAccessHook = "kb_sim_access";

/// `void (SimThread *, uint32_t instruction, uint32_t site, uint64_t *words)`:
/// `words` holds the operands, zero-extended, and takes the results from 0 on.
constexpr const char *kSimInstructionHook = "kb_sim_instruction";

enum class SimShuffle : uint8_t { Butterfly, Up, Down, Index };
/// In the order of `kbt::MmaType`.
enum class SimMmaType : uint8_t {
  F16,
  BF16,
  TF32,
  E4M3,
  E5M2,
  E4M3ByE5M2,
  E5M2ByE4M3,
  I8,
  F64
};
/// Where wgmma finds A.
enum class SimOperandA : uint8_t { Shared, SharedTransposed, Registers };

/// Each means what the PTX instruction of its comment does. Instructions of a
/// warp involve all of its 32 lanes. Saved Programs hold these numbers, so new
/// instructions go last.
enum class SimInstruction : uint8_t {
  StepLimit,   ///< (): reports a hang.
  Barrier,     ///< bar.sync (id, threads; 0 for all that have not exited)
  WarpBarrier, ///< bar.warp.sync ()
  Shuffle,     ///< shfl.sync (SimShuffle, value, lane or distance) -> value
  Ballot,      ///< vote.sync.ballot (predicate) -> mask
  WarpSum,     ///< redux.sync.add (value) -> sum

  /// ldmatrix.m8n8.b16 (address, count, transposed) -> `count` registers
  LoadMatrix,
  /// mma.sync.m16n8kK.row.col, over 32 bytes of k (SimMmaType, a0..a3, b0, b1,
  /// c0..c3) -> d0..d3. For f64 the operands are a0, a1 and b0.
  Mma,

  /// cp.async (shared, global, bytes). The site names the source's parameter.
  /// It may read the rest of the 16-byte chunk that holds a buffer's last byte,
  /// as may `BulkLoad`.
  CopyAsync,
  /// The same, with the bytes to read last: all, or none so that zeros land.
  CopyAsyncOrZeros,
  CopyCommit, ///< cp.async.commit_group ()
  CopyWait,   ///< cp.async.wait_group (groups that may stay pending)

  MbarrierInit,   ///< mbarrier.init (address, count)
  MbarrierArrive, ///< mbarrier.arrive (address, which may be another block's)
  MbarrierExpect, ///< mbarrier.arrive.expect_tx (address, bytes)
  MbarrierWait,   ///< a loop on mbarrier.try_wait.parity (address, parity)

  BulkLoad,   ///< cp.async.bulk (shared, global, bytes, mbarrier)
  BulkStore,  ///< cp.async.bulk.global.shared (global, shared, bytes)
  BulkCommit, ///< cp.async.bulk.commit_group ()
  BulkWait,   ///< cp.async.bulk.wait_group.read (groups that may stay pending)
  /// cp.async.bulk.tensor (shared, map, mbarrier, multicast mask or 0, then one
  /// 32-bit signed coordinate for each axis of the map, and in im2col mode
  /// the offsets)
  TensorLoad,

  ClusterArrive, ///< barrier.cluster.arrive ()
  ClusterWait,   ///< barrier.cluster.wait ()
  MapShared,     ///< mapa.shared::cluster (address, rank) -> address
  StoreAsync,    ///< st.async.v4.b32 (address, mbarrier, v0..v3)

  /// wgmma.mma_async.m64nNk16.f32, adding to d (SimMmaType, N, SimOperandA,
  /// transpose B, descriptor A or a0..a3, descriptor B, d0..d[N/2-1])
  /// -> d0..d[N/2-1]
  WarpGroupMma,
  WarpGroupCommit, ///< wgmma.commit_group ()
  WarpGroupWait,   ///< wgmma.wait_group (groups that may stay pending)
  /// As `WarpGroupMma`, with no d to add to.
  WarpGroupMmaOverwrite,
  /// (site): reports a fault if the wgmma there has not been waited for.
  UseAccumulators,

  BarrierArrive, ///< bar.arrive (id, threads)
  WarpMax,       ///< redux.sync.max.s32 (value) -> maximum
  StoreMatrix,   ///< stmatrix.m8n8.x4.b16 (address, r0..r3)
  /// cp.async.bulk.tensor to global memory (shared, map, coordinates)
  TensorStore,
  /// red.global.add.v2 or v4. The host's own atomics do it, and not the hook.
  AddVector,

  ApproximateExp2,       ///< ex2.approx.ftz.f32 (x) -> y
  ApproximateTanh,       ///< tanh.approx.f32 (x) -> y
  ApproximateReciprocal, ///< rcp.approx.ftz.f32 (x) -> y
  /// cvt.rn.bf16x2.f32 of x and 0, which is the f32 of the rounded x (x) -> y
  RoundToBfloat,
};

} // namespace kb

#endif // KB_PROGRAM_SIMABI_H
