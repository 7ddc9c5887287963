// Registers the kb dialect, and holds its custom syntax.

#include "kb/Dialect/KB/KB.h"

#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FoldInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace kb;

ParseResult kb::parseCombiners(OpAsmParser &parser, ArrayAttr &combiners) {
  SmallVector<Combiner> list;
  auto parseOne = [&]() -> ParseResult {
    StringRef name;
    SMLoc where = parser.getCurrentLocation();
    if (parser.parseKeyword(&name))
      return failure();
    std::optional<Combiner> combiner = symbolizeCombiner(name);
    if (!combiner)
      return parser.emitError(where) << "unknown combiner '" << name << "'";
    list.push_back(*combiner);
    return success();
  };
  if (parser.parseCommaSeparatedList(parseOne))
    return failure();
  combiners = combinersAttr(list, parser.getContext());
  return success();
}

void kb::printCombiners(OpAsmPrinter &printer, Operation *,
                        ArrayAttr combiners) {
  llvm::interleaveComma(combinersOf(combiners), printer, [&](Combiner each) {
    printer << stringifyCombiner(each);
  });
}

/// A read names only its tensor's type, from which the others follow.
static ParseResult
parseReadTypes(OpAsmParser &parser,
               const std::optional<OpAsmParser::UnresolvedOperand> &other,
               Type &sourceType, Type &otherType, Type &resultType) {
  if (parser.parseType(sourceType))
    return failure();
  resultType = scalarTypeOf(sourceType);
  if (other)
    otherType = resultType;
  return success();
}

static void printReadTypes(OpAsmPrinter &printer, Operation *, Value,
                           Type sourceType, Type, Type) {
  printer << sourceType;
}

ParseResult IndexOp::parse(OpAsmParser &parser, OperationState &result) {
  SmallVector<OpAsmParser::UnresolvedOperand> inputs;
  Attribute map;
  Type index = parser.getBuilder().getIndexType();
  result.addTypes(index);
  return failure(
      parser.parseAffineMapOfSSAIds(inputs, map, "map", result.attributes) ||
      parser.parseOptionalAttrDict(result.attributes) ||
      parser.resolveOperands(inputs, index, result.operands));
}

void IndexOp::print(OpAsmPrinter &printer) {
  printer << " [";
  printer.printAffineMapOfSSAIds(getMapAttr(), getInputs());
  printer << "]";
  printer.printOptionalAttrDict((*this)->getAttrs(), {"map"});
}

void ScatterOp::build(OpBuilder &builder, OperationState &state, Type type,
                      ArrayRef<int64_t> domain, Value init,
                      std::optional<Combiner> combiner) {
  auto &properties = state.getOrAddProperties<Properties>();
  properties.domain = builder.getDenseI64ArrayAttr(domain);
  if (combiner)
    properties.combiner = CombinerAttr::get(builder.getContext(), *combiner);
  if (init)
    state.addOperands(init);
  state.addTypes(type);
  state.addRegion();
}

#include "kb/Dialect/KB/KBDialect.cpp.inc"
#include "kb/Dialect/KB/KBEnums.cpp.inc"
#include "kb/Dialect/KB/KBInterfaces.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "kb/Dialect/KB/KBAttrs.cpp.inc"
#define GET_OP_CLASSES
#include "kb/Dialect/KB/KBOps.cpp.inc"

namespace {
/// Keeps `--canonicalize` from hoisting constants out of a body.
struct KeepConstants : DialectFoldInterface {
  using DialectFoldInterface::DialectFoldInterface;
  bool shouldMaterializeInto(Region *) const final { return true; }
};
} // namespace

void KBDialect::initialize() {
  addInterfaces<KeepConstants>();
  addAttributes<LayoutAttr>();
  addOperations<
#define GET_OP_LIST
#include "kb/Dialect/KB/KBOps.cpp.inc"
      >();
}
