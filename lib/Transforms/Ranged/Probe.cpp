#include "Probe.h"

#include "kb/Emit/Primitives.h"
#include "kb/Ops/Registry.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringExtras.h"

#include <bit>

using namespace mlir;
using namespace kb;
using namespace kb::ranged;

SmallVector<StringRef> ranged::splitAtNumbers(StringRef message) {
  SmallVector<StringRef> pieces;
  while (!message.empty()) {
    pieces.push_back(pieces.size() % 2 ? message.take_while(llvm::isDigit)
                                       : message.take_until(llvm::isDigit));
    message = message.drop_front(pieces.back().size());
  }
  return pieces;
}

namespace {
/// Gives the answers of the first expansion again.
class SameForms : public FormChooser {
public:
  SameForms(const FormChooser &first, Shape &choices)
      : first(first), choices(choices) {}

  ScatterSum::Form formOf(const ScatterSum &sum) const override {
    return recall(first.formOf(sum));
  }
  int64_t launchesOfConcat(int64_t parts, int64_t bytes) const override {
    return std::min(recall(first.launchesOfConcat(parts, bytes)), parts);
  }
  bool takesMeanFirst(int64_t rowLength) const override {
    return recall(first.takesMeanFirst(rowLength));
  }
  bool prefers(bool choice) const override { return recall(choice); }

private:
  template <typename T> T recall(T fresh) const {
    if (next == choices.size())
      choices.push_back(static_cast<int64_t>(fresh));
    return static_cast<T>(choices[next++]);
  }

  const FormChooser &first;
  Shape &choices;
  mutable size_t next = 0;
};

class Dissector {
public:
  explicit Dissector(Probe &probe) : probe(probe) {}
  void add(Block &block);

private:
  void note(const void *unique) { note(reinterpret_cast<uintptr_t>(unique)); }
  void note(uintptr_t token) { probe.structure.push_back(token); }
  void number(Number::Kind kind, Operation *op, int64_t value) {
    probe.numbers.push_back({kind, op, value});
  }
  void addPrimitive(Operation *op);
  void addScalar(Operation *op);

  Probe &probe;
  llvm::DenseMap<Value, uintptr_t> names;
};
} // namespace

void Dissector::addPrimitive(Operation *op) {
  for (NamedAttribute attr : op->getAttrDictionary()) {
    note(attr.getName().getAsOpaquePointer());
    if (auto list = dyn_cast<DenseI64ArrayAttr>(attr.getValue()))
      note(list.size());
    else
      note(attr.getValue().getAsOpaquePointer());
  }
  note(shapeOf(op->getResult(0)).size());
  for (int64_t size : iterationShapeOf(op))
    number(Number::Kind::Size, op, size);
  for (int64_t size : shapeOf(op->getResult(0)))
    number(Number::Kind::Size, op, size);
  for (Region &region : op->getRegions())
    add(region.front());
}

void Dissector::addScalar(Operation *op) {
  auto constant = dyn_cast<arith::ConstantOp>(op);
  if (auto index = dyn_cast<IndexOp>(op)) {
    index.getMap().getResult(0).walk([&](AffineExpr expr) {
      note(static_cast<uintptr_t>(expr.getKind()));
      if (auto dim = dyn_cast<AffineDimExpr>(expr))
        note(dim.getPosition());
      if (auto value = dyn_cast<AffineConstantExpr>(expr))
        number(Number::Kind::Address, op, value.getValue());
    });
  } else if (auto asIndex = dyn_cast<AsIndexOp>(op)) {
    number(Number::Kind::Address, op, asIndex.getBoundAttr().getInt());
  } else if (auto check = dyn_cast<CheckOp>(op)) {
    for (auto [i, piece] : llvm::enumerate(splitAtNumbers(check.getMessage())))
      if (int64_t value = 0; i % 2 == 0)
        note(llvm::hash_value(piece));
      else
        number(Number::Kind::Address, op,
               piece.getAsInteger(10, value) ? 0 : value);
  } else if (!constant) {
    note(op->getAttrDictionary().getAsOpaquePointer());
  } else if (auto real = dyn_cast<FloatAttr>(constant.getValue())) {
    number(Number::Kind::Real, op,
           std::bit_cast<int64_t>(real.getValueAsDouble()));
  } else {
    number(Number::Kind::Integer, op,
           cast<IntegerAttr>(constant.getValue()).getValue().getSExtValue());
  }
}

void Dissector::add(Block &block) {
  for (Value argument : block.getArguments())
    names.try_emplace(argument, names.size());
  for (Operation &op : block) {
    note(op.getName().getAsOpaquePointer());
    for (Value operand : op.getOperands())
      note(names.lookup(operand));
    if (isPrimitive(&op))
      addPrimitive(&op);
    else
      addScalar(&op);
    for (Value result : op.getResults()) {
      note(getElementTypeOrSelf(result).getAsOpaquePointer());
      names.try_emplace(result, names.size());
    }
  }
}

Expected<Prober> Prober::create(CallOp call, ArrayRef<Formulas> operands,
                                SizeRanges sizes, const FormChooser &forms) {
  Prober prober(call, operands, forms);
  NamedAttrList given(call.getParamsAttr());
  for (NamedAttribute param :
       NamedAttrList(call->getAttrOfType<DictionaryAttr>(kFormulasAttr))) {
    KB_ASSIGN(Formulas formulas, formulasOf(param.getValue(), sizes));
    Attribute atBound = given.get(param.getName());
    Builder builder(call);
    Shape values = valuesAt(formulas, highestSteps(sizes));
    if (atBound != builder.getI64ArrayAttr(values) &&
        (values.size() != 1 || atBound != builder.getI64IntegerAttr(values[0])))
      return invalid("'{0}' must be {1}, as its formula is at the upper bounds",
                     param.getName().getValue(), toString(values));
    prober.params.emplace_back(param.getName(), std::move(formulas));
  }
  return prober;
}

Formulas Prober::axes() const {
  Formulas all;
  for (const Formulas &shape : operands)
    llvm::append_range(all, shape);
  return all;
}

Formulas Prober::givens() const {
  Formulas all = axes();
  for (const auto &[name, formulas] : params)
    llvm::append_range(all, formulas);
  if (DictionaryAttr fixed = CallOp(call).getParamsAttr())
    fixed.walk([&](IntegerAttr attr) {
      int64_t value = attr.getValue().trySExtValue().value_or(0);
      all.emplace_back(std::abs(std::max<int64_t>(value, -INT32_MAX)));
    });
  return all;
}

/// Gives each primitive's results the shape of its domain, and a view any
/// other.
static void separateReshapes(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(block)) {
    if (!isa<MapOp, ReduceOp, ScanOp, SortOp>(op))
      continue;
    for (Value result : op.getResults()) {
      auto type = cast<RankedTensorType>(result.getType());
      ArrayRef<int64_t> shape = type.getShape();
      if (shape == domainOf(&op))
        continue;
      SmallVector<OpOperand *> uses(llvm::make_pointer_range(result.getUses()));
      result.setType(type.clone(domainOf(&op)));
      OpBuilder builder(op.getNextNode());
      auto view = MapOp::create(builder, op.getLoc(), type, shape);
      fillBody(view, [&](Emitter &out, const Indices &point) {
        return Values{out.make<ReadOp>(type.getElementType(), result,
                                       out.value(linearize(point, shape)),
                                       Value(), Value())};
      });
      for (OpOperand *use : uses)
        use->set(view);
    }
  }
}

Expected<Probe> Prober::at(ArrayRef<int64_t> steps) {
  Probe probe;
  OpBuilder builder(call.getContext());
  builder.setInsertionPointToEnd(probe.block.get());
  for (auto [type, shape] : llvm::zip_equal(call.getOperandTypes(), operands))
    probe.block->addArgument(
        anyVaries(shape) ? RankedTensorType::get(valuesAt(shape, steps),
                                                 getElementTypeOrSelf(type))
                         : withLiveNote(type, {}),
        call.getLoc());
  NamedAttrList given(call.getParamsAttr());
  for (const auto &[name, formulas] : params) {
    Shape values = valuesAt(formulas, steps);
    given.set(name, isa<ArrayAttr>(given.get(name))
                        ? Attribute(builder.getI64ArrayAttr(values))
                        : builder.getI64IntegerAttr(values[0]));
  }
  SmallVector<std::optional<DType>> wanted;
  for (Type type : call.getResultTypes())
    wanted.push_back(dtypeOf(getElementTypeOrSelf(type)));
  KB_ASSIGN(Values results,
            expandWith(SameForms(*forms, choices), builder, call.getLoc(),
                       call.getCallee(), probe.block->getArguments(),
                       given.getDictionary(call.getContext()), wanted));
  YieldOp::create(builder, call.getLoc(), results);
  eraseDeadOps(*probe.block);
  if (!llvm::all_of(probe.block->without_terminator(), [](Operation &op) {
        return isa<MapOp, ReduceOp, ScanOp, ScatterOp, SortOp>(op);
      }))
    return unsupported("the size of a result depends on data");
  separateReshapes(*probe.block);
  Dissector(probe).add(*probe.block);
  return probe;
}
