// The cost model of the schedules that are bound by memory.

#ifndef KB_LIB_SCHEDULES_BODYCOST_H
#define KB_LIB_SCHEDULES_BODYCOST_H

#include "kb/Analysis/Access.h"

namespace kb {

/// Points that one thread takes along an axis other than that of its vectors.
struct Strip {
  unsigned axis = 0;
  int64_t length = 1;
};

/// What a primitive's body asks of memory and the ALUs for each point.
struct BodyCost {
  /// A read moves so many elements in so many points.
  struct Step {
    int64_t elements = 0, points = 1;
  };
  struct Access {
    double bytes;
    /// Elements from one point to the next, along the axis that threads walk.
    int64_t stride;
    /// The widest vector that neighbouring points can share.
    int64_t maxWidth;
    /// For a read: how far it moves along each of its body's arguments.
    SmallVector<Step> steps;

    /// Reads of one tensor that lie a constant apart are a window. The first
    /// has the offsets of all, and the others cost nothing.
    Shape window;
    bool isInWindow = false;
    /// The most neighbouring points whose windows lie a constant apart, and
    /// what the addresses of such a run are a multiple of, offsets aside.
    int64_t run = 1, grain = 1;

    bool isWrite() const { return steps.empty(); }
    /// The instructions for `vector` neighbouring points, and their strip.
    double count(int64_t vector, const Strip &strip) const;
  };
  SmallVector<Access> accesses;
  /// All of them, and those that find addresses and guards.
  double operations = 0, addressing = 0;
  /// What is done once for all the points, and the values that it leaves.
  double fixedOperations = 0, fixedValues = 0;

  /// `pointAt` gives the body's arguments for a position along that axis. What
  /// needs only the `fixed` ones is done once.
  void addReads(Operation *primitive,
                function_ref<Indices(const Index &)> pointAt,
                const llvm::SmallBitVector &fixed = {});
  void addWrite(Value result, function_ref<Indices(const Index &)> pointAt);
  /// The vector that makes a 16-byte access of the narrowest element.
  int64_t widestVector() const;
  double bytes() const;
  /// The registers that the reads of `vector` neighbouring points fill.
  double wordsRead(int64_t vector) const;
  /// The bytes that windows have in common with those one step along `axis`.
  double overlapAlong(unsigned axis) const;
  /// The points along `axis` after which the windows lie the same way again.
  int64_t periodAlong(unsigned axis) const;
  /// Instructions, and cycles of the memory pipe, of a warp that takes `vector`
  /// neighbouring points a thread.
  double instructions(int64_t vector, const Strip &strip = {}) const;
  double memoryCycles(int64_t vector, const Strip &strip = {}) const;
};

/// The bytes that `kernel` must move, or one `primitive` of its arguments.
double trafficOf(KernelOp kernel);
double trafficOfPrimitive(Operation *primitive);

/// A launch that is bound by memory, in the terms that decide its time.
struct StreamCost {
  double bytes = 0;
  int64_t blocks = 0, threads = 0;
  int64_t registers = 32, sharedBytes = 0;
  /// Dependent trips to memory that one block makes.
  double rounds = 1;
  /// For each warp.
  double instructions = 0, memoryCycles = 0;

  double estimateUs(const Target &target) const;
};

/// How much of a stream of `bytes` must come from DRAM, or go there.
double shareBeyondL2(double bytes);

} // namespace kb

#endif // KB_LIB_SCHEDULES_BODYCOST_H
