// kb-pack-factors gives a contraction factors that load as whole vectors, where
// that saves more than a copy costs. It makes one inner axis the last, pads it
// with zeros to a whole vector, and copies each factor that does not have that
// axis side by side in memory. A factor whose windows overlap keeps its
// windows, over a copy of its tensor. A matrix product keeps its sizes, and
// only a large one gets copies whose rows are aligned.
//
// Factors of f32 are copied as pieces of bf16 where the tensor cores then save
// more than that costs, and narrow factors are turned; see Choices.h.
//
// Before:  kb.contract [...] over [3, 7] { w[o, c, t] } times { x[c, p + t] }
// After:   %v = kb.kernel(%w) { kb.map [.., 7, 4] { w[o, c, t] if c < 3 } }
//          %u = kb.kernel(%x) { kb.map [.., 4] { x[c, p] if c < 3 } }
//          kb.contract [...] over [7, 4] { v[o, t, c] } times { u[p + t, c] }

#include "AlignRows.h"
#include "Biases.h"
#include "Choices.h"
#include "LiveRows.h"

#include "kb/Analysis/Extents.h"
#include "kb/Analysis/KernelParts.h"
#include "kb/Emit/Pieces.h"
#include "kb/Emit/Primitives.h"
#include "kb/Emit/Terms.h"
#include "kb/Transforms/GraphKnobs.h"
#include "kb/Transforms/Passes.h"

namespace kb {
#define GEN_PASS_DEF_PACKFACTORS
#include "kb/Transforms/Passes.h.inc"
} // namespace kb

using namespace mlir;
using namespace kb;

namespace {
class Packer {
public:
  explicit Packer(ContractOp contract)
      : contract(contract), kernel(contract->getParentOfType<KernelOp>()),
        factors{Factor(contract, 0), Factor(contract, 1)},
        shape(iterationShapeOf(contract)), rank(contract.getDomain().size()),
        bytes(byteWidth(yieldedBy(factors[0].body)[0].getType())) {}

  void run();

private:
  /// Gives a factor's element, at arguments in the old order.
  using Reading = std::function<Value(Emitter &, const Indices &)>;
  /// Gives a copy's element under a guard.
  using CopyReading = std::function<Value(Emitter &, Indices, Value)>;

  bool chooseAxis();
  bool cutIntoPieces();
  bool hasOneInnerAxis() const {
    return shape[axis] == product(ArrayRef(shape).drop_front(rank));
  }
  int64_t vectorBytesOf(const Factor &factor) const;
  bool keepsWindows(const Factor &factor) const;
  bool hasAxisInnermost(const Factor &factor) const;
  bool paysOff(ArrayRef<bool> packs) const;
  Value outside(Value tensor) const;
  CopyReading addCopy(const Factor &factor, const Shape &packed, size_t place,
                      ArrayRef<unsigned> axes,
                      function_ref<Value(Emitter &, Indices)> element);
  Reading packFactor(const Factor &factor);
  Reading packTensor(const Factor &factor);
  Reading cutInPlace(const Factor &factor);
  void replaceContraction(ArrayRef<Reading> readings);

  ContractOp contract;
  KernelOp kernel;
  std::array<Factor, 2> factors;
  Shape shape;
  size_t rank;
  int64_t bytes;
  /// The bodies' argument that goes last, and its new size.
  unsigned axis = 0;
  int64_t padded = 0;
  /// With pieces, how many elements have theirs together.
  int64_t pieceRun = 0;
};
} // namespace

int64_t Packer::vectorBytesOf(const Factor &factor) const {
  ReadOp read = factor.read;
  return factor.isCopyable()
             ? factor.vectorBytesIn(specOf(read.getSource().getType()))
             : 0;
}

/// Whether a copy of it costs next to nothing, as with most filters. That of a
/// transposed convolution then holds zeros for the taps that a phase lacks, and
/// that of a bundle of groups is mostly zeros.
static bool isSmall(const Factor &factor, const Factor &other) {
  constexpr int64_t kLeastReuse = 512, kMostGrowth = 4, kTiny = 1 << 19;
  ReadOp read = factor.read;
  return read && factor.body.getOps<SizeOp>().empty() &&
         factor.reuse >= std::max(kLeastReuse, other.reuse + 1) &&
         factor.elements <=
             std::max(kMostGrowth * product(shapeOf(read.getSource())),
                      read.getGuard() ? kTiny : 0);
}

bool Packer::keepsWindows(const Factor &factor) const {
  return factor.repeatsElements() &&
         !isSmall(factor, factors[&factor == factors.data()]);
}

bool Packer::hasAxisInnermost(const Factor &factor) const {
  return vectorBytesOf(factor) == std::min(kVectorBytes, padded * bytes) &&
         strideAlong(factor.read, axis) == 1;
}

/// Takes the longest inner axis that windows do not overlap along, and among
/// those first one that is innermost already.
bool Packer::chooseAxis() {
  std::pair<int, int64_t> best = {0, 1};
  for (unsigned each = rank; each < shape.size(); ++each) {
    if (!llvm::all_of(factors, [&](const Factor &factor) {
          return factor.uses[each] &&
                 (!keepsWindows(factor) ||
                  (factor.isPlain() && factor.axisWalkedBy(each)));
        }))
      continue;
    int inPlace = llvm::count_if(factors, [&](const Factor &factor) {
      return vectorBytesOf(factor) == kVectorBytes &&
             strideAlong(factor.read, each) == 1 &&
             shape[each] * bytes % kVectorBytes == 0;
    });
    if (std::pair score(inPlace, shape[each]); score > best) {
      best = score;
      axis = each;
    }
  }
  int64_t size = best.second, chunk = kVectorBytes / bytes;
  padded = static_cast<int64_t>(size < chunk ? llvm::bit_ceil<uint64_t>(size)
                                             : llvm::alignTo(size, chunk));
  return size > 1;
}

/// Rates are rough ones of an H100. What matters is how they compare.
bool Packer::paysOff(ArrayRef<bool> packs) const {
  constexpr double kLaunchUs = 2, kBytesPerUs = 2e6;
  // The extra time for a multiply-add if a factor loads element by element, and
  // if its misaligned rows only keep it from the warp groups' tensor cores.
  constexpr double kElementwiseUs = 3e-8, kMisalignedUs = 9e-9;
  auto products = static_cast<double>(product(shape));
  double cost = kLaunchUs, saved = 0;
  bool oneIsInPlace = packs[0] != packs[1];
  for (auto [factor, isPacked] : llvm::zip_equal(factors, packs)) {
    ReadOp read = factor.read;
    // The other factor then sets an order of k that breaks this one's runs.
    int64_t own = isPacked && oneIsInPlace && !hasOneInnerAxis()
                      ? 0
                      : vectorBytesOf(factor);
    bool isRows = own > 0 && factor.isPlain() && !read.getGuard() &&
                  !factor.repeatsElements() && hasOneInnerAxis();
    // A tile loads a factor's elements however few results it has for each, and
    // a small grid hides none of the latency.
    double elementwise =
        static_cast<double>(factor.elements) *
        static_cast<double>(std::max<int64_t>(factor.reuse, 64)) *
        kElementwiseUs;
    if (own < 8 && !isRows)
      saved = std::max(saved,
                       elementwise + std::min(16 * elementwise, 2 * kLaunchUs));
    else if (own < 8 && bytes == 2)
      saved = std::max(saved, products * kMisalignedUs);
    int64_t elements = keepsWindows(factor) ? product(shapeOf(read.getSource()))
                                            : factor.elements;
    cost +=
        isPacked ? static_cast<double>(2 * bytes * elements) / kBytesPerUs : 0;
  }
  return saved > 0 && decide(contract, "pack", saved > 1.25 * cost);
}

Value Packer::outside(Value tensor) const {
  KernelOp owner = kernel;
  return owner.getOperand(cast<BlockArgument>(tensor).getArgNumber());
}

/// The padded axis is at `place`. As pieces it becomes three: the run, the
/// piece, and the element in the run. `axes` are the bodies' arguments that
/// the copy's axes stand for, if they do.
Packer::CopyReading
Packer::addCopy(const Factor &factor, const Shape &packed, size_t place,
                ArrayRef<unsigned> axes,
                function_ref<Value(Emitter &, Indices)> element) {
  OpBuilder builder(kernel);
  Shape stored = packed, pieces;
  if (pieceRun > 0) {
    pieces = {padded / pieceRun, kPieces, pieceRun};
    stored.insert(stored.erase(stored.begin() + place), pieces.begin(),
                  pieces.end());
  }
  Type type = withLiveNote(
      RankedTensorType::get(stored, pieceRun > 0 ? builder.getBF16Type()
                                                 : factor.element.getType()),
      packing::liveNoteOfCopy(contract, axes, stored));
  MapOp map = buildMap(
      builder, contract.getLoc(), type, stored, [&](Emitter &out, Indices at) {
        if (pieceRun == 0)
          return element(out, at);
        Index which = at[place + 1];
        at[place] = at[place] * pieceRun + at[place + 2];
        at.erase(at.begin() + place + 1, at.begin() + place + 3);
        return cutPiece(out, element(out, at), which);
      });
  kernel.getInputsMutable().append(map.getResult());
  packing::shareCopy(outlineKernel(map.getOperation()));
  Value copy = kernel.getBody()->addArgument(type, contract.getLoc());
  return [=](Emitter &out, Indices at, Value guard) {
    if (!pieces.empty()) {
      Indices parts = delinearize(at[place], pieces);
      at.insert(at.erase(at.begin() + place), parts.begin(), parts.end());
    }
    return readAt(out, copy, at, guard);
  };
}

Packer::Reading Packer::packFactor(const Factor &factor) {
  SmallVector<unsigned> axes;
  for (unsigned each : factor.uses.set_bits())
    if (each != axis && shape[each] > 1)
      axes.push_back(each);
  size_t place = axes.size();
  // The tensor cores take pieces either way round, so their copy need not turn.
  constexpr int64_t kLongRow = 64;
  if (pieceRun > 0 && hasOneInnerAxis() && place > 0 &&
      strideAlong(factor.read, axes.back()) == 1 &&
      shape[axes.back()] % 8 == 0 && shape[axes.back()] >= kLongRow &&
      llvm::count_if(axes, [&](unsigned each) {
        return !factors[0].uses[each] || !factors[1].uses[each];
      }) == 1)
    --place;
  axes.insert(axes.begin() + place, axis);
  Shape packed(llvm::map_range(axes, [&](unsigned i) { return shape[i]; }));
  packed[place] = padded;
  CopyReading copy = addCopy(
      factor, packed, place, axes, [&](Emitter &out, const Indices &at) {
        Point point{Indices(shape.size()), out.less(at[place], shape[axis])};
        for (auto [each, index] : llvm::zip_equal(axes, at))
          point.indices[each] = index;
        Evaluation old(out, factor.body, point,
                       [&](Value tensor, ArrayRef<Point> places) {
                         return tensorReader(out)(outside(tensor), places);
                       });
        Value element = old.yielded()[0];
        return out.select(point.guard, element, out.zero(element.getType()));
      });
  return [=](Emitter &out, const Indices &point) {
    Indices at;
    for (unsigned each : axes)
      at.push_back(point[each]);
    return copy(out, at, {});
  };
}

/// The tensor's axis becomes two, which go last: its group, and the place
/// there.
Packer::Reading Packer::packTensor(const Factor &factor) {
  ReadOp read = factor.read;
  unsigned walked = *factor.axisWalkedBy(axis);
  int64_t size = shape[axis];
  Shape packed(shapeOf(read.getSource()));
  packed.append({packed[walked] / size, padded});
  packed.erase(packed.begin() + walked);
  CopyReading copy = addCopy(
      factor, packed, packed.size() - 1, {}, [&](Emitter &out, Indices at) {
        Index place = at.pop_back_val(), group = at.pop_back_val();
        at.insert(at.begin() + walked, group * size + place);
        return readAt(out, outside(read.getSource()), at,
                      out.less(place, size));
      });
  return [=, this, &factor](Emitter &out, const Indices &point) mutable {
    Point first{point, {}};
    first.indices[axis] = 0;
    Indices at = elementAt(read, first.indices);
    at.append({at[walked] / size, point[axis]});
    at.erase(at.begin() + walked);
    Evaluation old(out, factor.body, first, tensorReader(out));
    return copy(out, at,
                read.getGuard() ? old.values(read.getGuard())[0] : Value());
  };
}

void Packer::replaceContraction(ArrayRef<Reading> readings) {
  Shape inner(contract.getInner());
  inner.erase(inner.begin() + (axis - rank));
  inner.push_back(pieceRun > 0 ? kPieces * padded : padded);
  OpBuilder builder(contract);
  auto fresh =
      ContractOp::create(builder, contract.getLoc(), contract.getType(),
                         contract.getDomain(), inner, contract.getTf32());
  fresh->setDiscardableAttrs(contract->getDiscardableAttrDictionary());
  setTerms(fresh, withAxisLast(termsOf(contract), axis));
  if (pieceRun > 0)
    fresh->setAttr(kPiecesAttr, builder.getI64IntegerAttr(pieceRun));
  for (auto [region, reading] :
       llvm::zip_equal(fresh->getRegions(), readings)) {
    Block *body = addBody(region);
    Emitter out(body, contract.getLoc());
    Indices point = out.analysis.get(body->getArguments());
    std::rotate(point.begin() + axis, point.end() - 1, point.end());
    out.emit<YieldOp>(reading(out, point));
    eraseDeadOps(*body);
  }
  contract->replaceAllUsesWith(fresh);
  contract.erase();
  for (unsigned i = kernel.getNumOperands(); i-- > 0;) {
    if (kernel.getBody()->getArgument(i).use_empty()) {
      kernel.getBody()->eraseArgument(i);
      kernel.getInputsMutable().erase(i);
    }
  }
}

/// Its body gives the pieces.
Packer::Reading Packer::cutInPlace(const Factor &factor) {
  return [this, &factor](Emitter &out, Indices point) {
    Indices parts =
        delinearize(point[axis], {padded / pieceRun, kPieces, pieceRun});
    point[axis] = parts[0] * pieceRun + parts[2];
    Evaluation old(out, factor.body, Point{point, {}}, tensorReader(out));
    return cutPiece(out, old.yielded()[0], parts[1]);
  };
}

bool Packer::cutIntoPieces() {
  // Pieces renumber the terms along the axis.
  if (IntegerSet terms = termsOf(contract);
      terms && llvm::any_of(terms.getConstraints(), [&](AffineExpr bound) {
        return bound.isFunctionOfDim(axis);
      }))
    return false;
  std::optional<packing::Cutting> cutting =
      packing::chooseCutting(factors, shape[axis]);
  if (!cutting || !decide(contract, "pieces", true))
    return false;
  pieceRun = cutting->run;
  padded = static_cast<int64_t>(llvm::alignTo(shape[axis], pieceRun));
  std::array<Reading, 2> readings;
  for (auto [side, factor, reading] : llvm::enumerate(factors, readings))
    reading = cutting->inPlace == side ? cutInPlace(factor)
              : keepsWindows(factor)   ? packTensor(factor)
                                       : packFactor(factor);
  replaceContraction(readings);
  return true;
}

void Packer::run() {
  constexpr int64_t kLongProduct = int64_t(1) << 31;
  auto isWide = [&](const Factor &factor) {
    return vectorBytesOf(factor) == kVectorBytes;
  };
  if (!chooseAxis() || cutIntoPieces())
    return;
  if (contract.getInner().size() == 1) {
    for (const Factor &factor : factors)
      packing::turnNarrowFactor(factor);
    packing::alignRows(factors);
    return;
  }
  // Blocks of scales follow the order of k.
  if (contract->hasAttr(kScaledAttr))
    return;
  bool isLast = product(ArrayRef(shape).drop_front(axis + 1)) == 1;
  // A factor whose vectors lie along m or n does not care for the order of k.
  auto staysWide = [&](const Factor &factor) {
    return hasAxisInnermost(factor) ||
           (isWide(factor) &&
            llvm::none_of(llvm::seq(rank, shape.size()), [&](size_t k) {
              return strideAlong(factor.read, k) == 1;
            }));
  };
  std::array<bool, 2> packs = {};
  for (auto [factor, isPacked] : llvm::zip_equal(factors, packs))
    isPacked = padded != shape[axis] || !staysWide(factor);
  // Beside windows that TMA can load, a filter must be plain rows for that.
  bool packsFilter = false;
  for (auto [side, factor] : llvm::enumerate(factors)) {
    ReadOp read = factor.read;
    const Factor &other = factors[1 - side];
    if (!packs[0] && !packs[1] && (!hasOneInnerAxis() || contract.getTf32()) &&
        isSmall(factor, other) && other.isPlain() && hasAxisInnermost(other) &&
        (read.getGuard() || !hasAxisInnermost(factor)))
      packsFilter = packs[side] =
          decide(contract, "pack", product(shape) >= kLongProduct);
  }
  if ((packs[0] || packs[1]) && !packsFilter && !paysOff(packs)) {
    // The new order may still serve the larger factor.
    bool larger = factors[1].elements > factors[0].elements;
    if (hasOneInnerAxis() || packs[larger] || padded != shape[axis])
      return;
    packs = {};
  }
  auto hasVectorsAlongK = [&](const Factor &factor) {
    return factor.read && strideAlong(factor.read, axis) == 1;
  };
  if (!packs[0] && !packs[1] &&
      (isLast || llvm::none_of(factors, hasVectorsAlongK)))
    return;
  SmallVector<Reading> readings;
  for (auto [factor, isPacked] : llvm::zip_equal(factors, packs)) {
    Block *body = &factor.body;
    if (isPacked)
      readings.push_back(keepsWindows(factor) ? packTensor(factor)
                                              : packFactor(factor));
    else
      readings.emplace_back([body](Emitter &out, const Indices &point) {
        return Evaluation(out, *body, Point{point, {}}, tensorReader(out))
            .yielded()[0];
      });
  }
  replaceContraction(readings);
}

namespace {
struct PackFactorsPass : kb::impl::PackFactorsBase<PackFactorsPass> {
  void runOnOperation() override {
    SmallVector<ContractOp> contractions;
    getOperation().walk([&](ContractOp contract) {
      auto kernel = dyn_cast<KernelOp>(contract->getParentOp());
      if (kernel && !kernel.getConfig() && !contract->hasAttr(kPiecesAttr) &&
          !isInChain(contract))
        contractions.push_back(contract);
    });
    for (ContractOp contract : contractions)
      Packer(contract).run();
    SmallVector<KernelOp> kernels;
    getOperation().walk([&](KernelOp kernel) {
      if (!kernel.getConfig())
        kernels.push_back(kernel);
    });
    llvm::for_each(kernels, packing::packBiases);
  }
};
} // namespace
