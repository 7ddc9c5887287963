// Combines values of any type over a warp, a block or a cluster. They move as
// words of 32 bits.

#ifndef KB_LIB_TRANSFORMS_EXPANDCOLLECTIVES_REDUCER_H
#define KB_LIB_TRANSFORMS_EXPANDCOLLECTIVES_REDUCER_H

#include "kb/Emit/BlockEmitter.h"

namespace kb {

inline int64_t wordsIn(Type type) { return byteWidth(type) == 8 ? 2 : 1; }

class Reducer : public BlockEmitter {
public:
  using BlockEmitter::BlockEmitter;

  Values expand(kbt::BlockReduceOp op) {
    return reduce(combinersOf(op.getCombiners()), op.getValues(), op.getLanes(),
                  op.getStride());
  }
  /// Gives an mbarrier for each, which counts the bytes that it will receive.
  Value openInboxes(ArrayRef<kbt::ClusterReduceOp> ops);
  /// `slot` is its place among those.
  Values expand(kbt::ClusterReduceOp op, Value barriers, int64_t slot);

protected:
  Values toWords(Value value);
  Value fromWords(ValueRange words, Type type);
  Value shuffle(kbt::ShuffleKind kind, Value value, int64_t amount);
  Values reduceInWarp(ArrayRef<Combiner> combiners, Values values,
                      int64_t lanes, int64_t stride);
  Values reduce(ArrayRef<Combiner> combiners, Values values, int64_t lanes,
                int64_t stride);
  /// Shared memory for `count` values of `type`.
  Value sharedFor(Type type, int64_t count);
  void put(Value value, Value buffer, const Place &place);
  Value get(Type type, Value buffer, const Place &place);

private:
  /// A thread's place among `lanes` that lie `stride` apart.
  struct Membership {
    Index group, member;
    int64_t stride, groups;
    /// The lanes of a warp that are in one group.
    int64_t inWarp;
  };
  Membership membershipIn(int64_t lanes, int64_t stride);
  Values combineParts(ArrayRef<Combiner> combiners, ValueRange like,
                      const Membership &place, int64_t parts,
                      function_ref<Values(const Index &, Value)> fetch);
};

/// Replaces the `kbt.cluster_reduce` that are directly in `block`.
void expandClusterReductions(Block *block);

} // namespace kb

#endif // KB_LIB_TRANSFORMS_EXPANDCOLLECTIVES_REDUCER_H
