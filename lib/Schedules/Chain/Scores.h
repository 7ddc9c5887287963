// What a step does between its products: the maps, the mask, and the reductions
// of the rows.
//
// The maximum runs along with its users. When it rises from m to m', every sum
// of terms with the factor `exp(x - m)` is multiplied by `exp(m - m')`.

#ifndef KB_LIB_SCHEDULES_CHAIN_SCORES_H
#define KB_LIB_SCHEDULES_CHAIN_SCORES_H

#include "RowTile.h"

namespace kb::chain {

/// What a thread carries from step to step.
struct RunningSums {
  /// For its two rows. A reduction has only the thread's own terms.
  Values maximum;
  SmallVector<Values, 2> reductions;
  /// For each second product: its accumulators, and the left operand that has
  /// yet to be multiplied, if any.
  SmallVector<Fragments, 2> products;
  SmallVector<Values, 2> weights;

  Values flattened() const;
  /// The same shape, with these values.
  RunningSums with(ValueRange values) const;
};

/// What a step's maps give to the second products.
struct Weights {
  SmallVector<Fragments, 2> unrounded;
  /// For each row, by what the sums so far must be multiplied.
  Values correction;
};

class Scores {
public:
  Scores(KernelEmitter &out, const ChainShape &shape, const Tiling &tiling,
         const RowTile &tile, const FragmentLayout &layout);

  RunningSums start();
  /// Does what needs no first product: it starts the loads of what the maps
  /// read, and evaluates the conditions that are no bounds.
  void prepare(const Step &step);
  /// Updates the maximum and the reductions.
  Weights compute(const Step &step, ArrayRef<Fragments> firsts,
                  RunningSums &sums);
  /// The second products must not be running. Unless they are `empty`, they are
  /// corrected.
  void apply(const Weights &weights, RunningSums &sums, bool empty);
  /// Completes the reductions, in all lanes of each row.
  void finish(RunningSums &sums);

  /// Of the first products.
  const FragmentLayout layout;

private:
  SmallVector<Point> pointsAt(const Step &step);
  Evaluation evaluate(Value value, SmallVector<Point> points);
  Values evaluateConditions(ArrayRef<Point> points);
  Values mask(const Step &step, ArrayRef<Point> points, Values values,
              ValueRange identities);
  Values takeExponentials(Fragments scores, RunningSums &sums,
                          Values &correction);

  KernelEmitter &out;
  const Chain &chain;
  const ChainShape &shape;
  const Tiling &tiling;
  const RowTile &tile;
  std::array<Indices, 2> rows;
  std::array<RowTile::Span, 2> spans;
  /// Steps within this need no mask in either row.
  RowTile::Span plain;
  /// For the step that is prepared: a bit for each point, set where those
  /// conditions hold. It is empty if there are none.
  Values holds;
};

/// `exp((from - to) * scale)` of two maxima, of which `to` is the greater.
Value correctionOf(Emitter &out, const Chain &chain, Value from, Value to);

} // namespace kb::chain

#endif // KB_LIB_SCHEDULES_CHAIN_SCORES_H
