// Traces a chain back from its roots: second products, or a reduction. It
// evaluates them at one symbolic point of the chain's own axes, whatever shapes
// and views the graph takes on the way. The first products and the reductions
// of rows that it meets are built anew over those axes, and are its members.

#ifndef KB_LIB_TRANSFORMS_FUSECHAINS_TRACER_H
#define KB_LIB_TRANSFORMS_FUSECHAINS_TRACER_H

#include "Algebra.h"
#include "Operands.h"

#include "llvm/ADT/SetVector.h"

namespace kb::chains {

using OpSet = llvm::SetVector<Operation *>;

struct Axes {
  Shape rows, stream;
  bool operator==(const Axes &) const = default;
};

/// What a chain ends in.
struct Root {
  /// The ways to read `reduce` as a second product.
  static SmallVector<Root, 2> productsOf(ReduceOp reduce);
  Axes axes() const;

  ReduceOp reduce;
  /// For a product: the side that comes from the chain, and the axis of the
  /// result that only the other side uses.
  std::optional<Product> product;
  unsigned weights = 0;
  unsigned columnAxis = 0;
};

/// A reduction or a second product of the chain. It has no body for its term
/// yet.
struct Sum {
  Operation *op;
  Combiner combiner;
  Value term;
};

/// An element of a tensor of the graph, as a function of the chain's axes.
struct Element {
  Value tensor;
  /// Row-major.
  Index position;
  Value value;
  /// For a second product's: the axis of its columns.
  std::optional<unsigned> column;
};

class Tracer {
public:
  /// Reductions and products in `apart` are read as any other tensor.
  Tracer(ArrayRef<Root> roots, Axes axes, const OpSet &apart);
  Tracer(const Tracer &) = delete;
  ~Tracer();

  /// False if the roots end no chain as they stand. Another attempt may then
  /// succeed with `needsApart`, a reduction that needs a sweep of its own.
  bool run();
  Operation *needsApart = nullptr;
  /// The axes, split where operands divide them.
  Axes finerAxes() const;

  /// Evaluates `tensor` at a position, with the maps of `through` inlined. What
  /// the chain has at another point only stays a read of the graph's tensor.
  Value trace(Value tensor, const Index &position, const OpSet &through);
  /// Whether a map or reduction has the size of the scores or of the rows, and
  /// comes from a product that could be a first one.
  bool leadsToProduct(Operation *op);
  /// Whether `value` depends on a member; and on the streamed axes.
  bool needsMembers(Value value) const;
  bool varies(Value value) const;
  /// Adds a member, with no body.
  template <typename Op, typename... Args> Op add(Args &&...args) {
    OpBuilder builder(loc.getContext());
    builder.setInsertionPointToEnd(&members);
    return Op::create(builder, loc, std::forward<Args>(args)...);
  }

  const Axes axes;
  const OpSet &apart;
  Location loc;
  /// In no function yet. Its first operation holds the expressions.
  Block members;
  Block &body;
  Emitter out;
  Algebra algebra;
  /// The body's arguments: `point` is the row and the streamed axes, and an
  /// axis for the columns of each root follows.
  Indices arguments, row, point;

  SmallVector<ContractOp, 2> firsts;
  /// The score whose maximum runs along, and the stand-ins of that maximum and
  /// of the exponential. They are null where there is none.
  Value score, maximum, exponential;
  double scale = 1;
  SmallVector<Sum> sums;
  /// Where the streamed axis varies: the condition that all terms had, and that
  /// was taken off them. It is null for a fixed axis, once there is a term.
  std::optional<Value> extent;
  /// The graph's reductions and roots that the chain computes.
  SmallVector<Element> elements;
  /// The graph's operations that the chain repeats.
  OpSet visited;

private:
  /// A term as what changes along a row, times what does not.
  struct Split {
    Value core, factor;
    bool isScaled = false;
  };

  Block &createBody(ArrayRef<Root> roots);
  Reader reader();
  Value read(Value tensor, const Point &at);
  Value readMap(MapOp map, const Point &at);
  std::optional<Index> transfer(const Index &index, ArrayRef<Index> to) const;
  Value addFirst(const Product &product, const Indices &at);
  Value addReduction(ReduceOp reduce, const Indices &at);
  Value addMaximum(Value term);
  bool addSecond(const Root &root, unsigned column);
  void addSiblings();
  Value simplify(Value value);
  std::optional<Split> split(Value term, bool hoistsConstants);
  bool needsSums(Value value) const;
  bool sharesExtent(Value condition);
  Value fail(Operation *culprit = nullptr);

  ArrayRef<Root> roots;
  const OpSet *inlined = nullptr;
  llvm::DenseMap<Operation *, bool> leads;
  /// What is known of the graph's tensors, at the positions where it is.
  llvm::DenseMap<Value, SmallVector<std::pair<Index, Value>, 1>> known;
  /// The old maximum as the exponential subtracts it, and the score before its
  /// scale was taken out.
  Value scaledScore, scaledMaximum;
  int64_t inlinedCost = 0;
  bool failed = false, isClosed = false;
};

} // namespace kb::chains

#endif // KB_LIB_TRANSFORMS_FUSECHAINS_TRACER_H
