#include "kb/Analysis/Extents.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace kb;

Expected<std::vector<SizeRange>> kb::sizeRangesOf(Operation *op) {
  Operation *module = isa<ModuleOp>(op) ? op : op->getParentOfType<ModuleOp>();
  Attribute attr = module ? module->getAttr(kSizesAttr) : Attribute();
  std::vector<SizeRange> sizes;
  if (!attr)
    return sizes;
  auto list = dyn_cast<ArrayAttr>(attr);
  for (Attribute item : list ? list.getValue() : ArrayRef(attr)) {
    auto fields = dyn_cast<DictionaryAttr>(item);
    auto number = [&](StringRef name, int64_t otherwise) {
      auto value = fields.getAs<IntegerAttr>(name);
      return value ? value.getValue().trySExtValue().value_or(-1) : otherwise;
    };
    if (!list || !fields || !fields.getAs<StringAttr>("name"))
      return invalid("'{0}' must be a list of {{name, low, high, multiple}",
                     kSizesAttr);
    sizes.push_back({fields.getAs<StringAttr>("name").str(), number("low", -1),
                     number("high", -1), number("multiple", 1)});
  }
  KB_TRY(validate(sizes));
  return sizes;
}

void kb::setSizeRanges(ModuleOp module, SizeRanges sizes) {
  Builder builder(module);
  SmallVector<Attribute> list;
  for (const SizeRange &size : sizes) {
    NamedAttrList fields;
    fields.set("name", builder.getStringAttr(size.name));
    fields.set("low", builder.getI64IntegerAttr(size.low));
    fields.set("high", builder.getI64IntegerAttr(size.high));
    if (size.multiple != 1)
      fields.set("multiple", builder.getI64IntegerAttr(size.multiple));
    list.push_back(fields.getDictionary(builder.getContext()));
  }
  if (list.empty())
    module->removeAttr(kSizesAttr);
  else
    module->setAttr(kSizesAttr, builder.getArrayAttr(list));
}

Expected<Formulas> kb::formulasOf(Attribute attr, SizeRanges sizes) {
  if (!attr)
    return Formulas();
  if (auto text = dyn_cast<StringAttr>(attr))
    return parseFormulas(text, sizes);
  return invalid("{0} must be a string of formulas", attr);
}

static Expected<Formulas> formulasIn(Operation *op, Attribute attr) {
  KB_ASSIGN(std::vector<SizeRange> sizes, sizeRangesOf(op));
  return formulasOf(attr, sizes);
}

Formulas kb::liveShapeOf(Operation *op) {
  return llvm::expectedToOptional(formulasIn(op, op->getAttr(kShapeAttr)))
      .value_or(Formulas());
}

StringAttr kb::liveNoteOf(Type tensor) {
  auto type = dyn_cast<RankedTensorType>(tensor);
  auto layout =
      type ? dyn_cast_or_null<LayoutAttr>(type.getEncoding()) : nullptr;
  return layout ? layout.getLive() : nullptr;
}

Type kb::withLiveNote(Type tensor, StringAttr note) {
  if (note == liveNoteOf(tensor))
    return tensor;
  TensorSpec spec = specOf(tensor);
  MLIRContext *context = tensor.getContext();
  RankedTensorType plain = tensorTypeFor(spec, context);
  return note ? plain.cloneWithEncoding(LayoutAttr::get(
                    context, DenseI64ArrayAttr::get(context, spec.strides),
                    spec.offset, note))
              : plain;
}

bool kb::usesSizes(Operation *op) {
  return op
      ->walk([](Operation *each) {
        return isa<SizeOp>(each) ||
                       llvm::any_of(each->getResultTypes(), liveNoteOf)
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

bool kb::makesDense(Operation *op) {
  auto scatter = dyn_cast<ScatterOp>(op);
  return scatter && op->hasAttr(kShapeAttr) && !scatter.getInit() &&
         product(scatter.getDomain()) == product(shapeOf(scatter));
}

bool kb::isSizeCondition(Value condition) {
  SmallVector<Operation *> slice = sliceOf(condition);
  return llvm::any_of(slice, llvm::IsaPred<SizeOp>) &&
         llvm::none_of(slice, llvm::IsaPred<ReadOp>);
}

MaskedTerm MaskedTerm::of(Value value, Combiner combiner) {
  auto select = value.getDefiningOp<arith::SelectOp>();
  Attribute other;
  if (select && matchPattern(select.getFalseValue(), m_Constant(&other)) &&
      other == identityOf(combiner, value.getType()) &&
      isSizeCondition(select.getCondition()))
    return {select.getCondition(), select.getTrueValue()};
  return {{}, value};
}

std::optional<SizeBound> SizeBound::match(Value condition,
                                          ArrayRef<Index> point) {
  auto compare = condition.getDefiningOp<arith::CmpIOp>();
  if (!compare || compare.getPredicate() != arith::CmpIPredicate::slt ||
      !llvm::all_of(sliceOf(condition),
                    [&](Operation *op) {
                      return op == compare ||
                             isa<IndexOp, SizeOp, arith::ConstantOp>(op);
                    }) ||
      !compare.getLhs().getType().isIndex())
    return std::nullopt;
  Index atBounds =
      indexAt(compare.getLhs(), point) - indexAt(compare.getRhs(), point);
  SizeBound bound{atBounds.variablePart(), -atBounds.constant(),
                  -atBounds.constant(), -atBounds.constant()};
  IndexAnalysis analysis;
  Index rest = analysis.get(compare.getLhs()) - analysis.get(compare.getRhs());
  for (Operation *op : sliceOf(condition)) {
    auto size = dyn_cast<SizeOp>(op);
    if (!size)
      continue;
    Index steps = analysis.get(size);
    int64_t slope = -rest.factorOf(steps);
    rest = rest + steps * slope;
    if (slope < 0 || rest.dependsOn(steps))
      return std::nullopt;
    bound.size = bound.size +
                 (Formula::steps(size.getNumber()) - steps.range().max) * slope;
    bound.lowest -= (steps.range().max - steps.range().min) * slope;
  }
  return bound.size.varies() ? std::optional(bound) : std::nullopt;
}

SmallVector<Extent, 2> kb::extentsOf(Value result) {
  Operation *op = result.getDefiningOp();
  Attribute note = isa<ScatterOp>(op) ? op->getAttr(kShapeAttr)
                                      : liveNoteOf(result.getType());
  if (!note)
    return {};
  // A note that makes no sense leaves all elements live.
  auto sizes = llvm::expectedToOptional(sizeRangesOf(op));
  auto digits =
      sizes ? llvm::expectedToOptional(formulasOf(note, *sizes)) : std::nullopt;
  if (!digits)
    return {};
  Shape bounds = valuesAt(*digits, highestSteps(*sizes));
  if (llvm::any_of(bounds, [](int64_t bound) { return bound < 1; }) ||
      product(bounds) != product(domainOf(op)))
    return {};
  SmallVector<Extent, 2> extents;
  for (auto [digit, bound, stride] :
       llvm::zip_equal(*digits, bounds, rowMajorStrides(bounds)))
    if (int64_t unit = digit.commonFactor(); digit.varies())
      extents.push_back({stride * unit, bound / unit, *digit.dividedBy(unit)});
  return extents;
}

SmallVector<Extent, 2> kb::extentsOf(const KernelParts &parts) {
  Operation *anchor = parts.anchors[0];
  SmallVector<Extent, 2> extents = extentsOf(anchor->getResult(0));
  if (extents.empty() || parts.statistics)
    return {};
  IndexPool pool;
  Indices point = anyPointOf(iterationShapeOf(anchor), pool);
  ArrayRef<Index> row = ArrayRef(point).take_front(domainOf(anchor).size());
  Index position = linearize(row, domainOf(anchor));
  auto keepThoseOf = [&](Value result, ArrayRef<Index> at) {
    SmallVector<Extent, 2> own = extentsOf(result);
    Index place = linearize(at, domainOf(result.getDefiningOp()));
    llvm::erase_if(extents, [&](const Extent &extent) {
      return llvm::none_of(own, [&](const Extent &other) {
        return other.size == extent.size &&
               other.digitOf(place) == extent.digitOf(position);
      });
    });
  };
  // Other members of the kernel have their own parts.
  llvm::SmallPtrSet<Operation *, 8> members = {anchor};
  if (parts.producer)
    members.insert(parts.producer->map);
  for (Operation &op : anchor->getBlock()->without_terminator())
    if (llvm::any_of(inputsOf(&op), [&](Value input) {
          return members.contains(input.getDefiningOp());
        }))
      members.insert(&op);
  for (Value result : yieldedBy(*anchor->getBlock())) {
    Operation *op = result.getDefiningOp();
    const auto *consumer = llvm::find_if(
        parts.consumers, [&](const Consumer &each) { return each.op == op; });
    if (consumer != parts.consumers.end())
      keepThoseOf(result, consumer->attachment.point(
                              row, pool.below(consumer->attachment.fanOut())));
    else if (llvm::is_contained(parts.anchors, op))
      keepThoseOf(result, row);
    else if (members.contains(op))
      return {};
  }
  return extents;
}
