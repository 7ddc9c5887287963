// The kb dialect, and what its primitives have in common.

#ifndef KB_DIALECT_KB_KB_H
#define KB_DIALECT_KB_KB_H

#include "kb/Support/Target.h"
#include "kb/Support/Tensor.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OpImplementation.h"

namespace kb {
/// The trait of a primitive that combines terms.
template <typename Op> struct Anchor : mlir::OpTrait::TraitBase<Op, Anchor> {};
} // namespace kb

#include "kb/Dialect/KB/KBDialect.h.inc"
#include "kb/Dialect/KB/KBEnums.h.inc"
#include "kb/Dialect/KB/KBInterfaces.h.inc"
#define GET_ATTRDEF_CLASSES
#include "kb/Dialect/KB/KBAttrs.h.inc"
#define GET_OP_CLASSES
#include "kb/Dialect/KB/KBOps.h.inc"

namespace kb {

using llvm::cast;
using llvm::dyn_cast;
using llvm::isa;
using mlir::Block;
using mlir::function_ref;
using mlir::Location;
using mlir::LogicalResult;
using mlir::OpBuilder;
using mlir::Operation;
using mlir::Type;
using mlir::Value;
using mlir::ValueRange;
namespace arith = mlir::arith;

using Values = SmallVector<Value>;

/// On the module: the architecture, its multiprocessors, and TF32's permission.
/// One sum may have that permission too.
constexpr llvm::StringLiteral kTargetAttr = "kb.target";
constexpr llvm::StringLiteral kSmsAttr = "kb.sms";
constexpr llvm::StringLiteral kTf32Attr = "kb.tf32";
/// On the graph's arguments and results.
constexpr llvm::StringLiteral kNameAttr = "kb.name";
/// On an argument: `GraphInput::constant`. On a result: its `ResultPlace`.
constexpr llvm::StringLiteral kConstantAttr = "kb.constant";
constexpr llvm::StringLiteral kStridesAttr = "kb.strides";
constexpr llvm::StringLiteral kReplacesAttr = "kb.replaces";
/// On a kernel that starts at the end of its tensors, if its schedule can.
constexpr llvm::StringLiteral kBackwardAttr = "kb.backward";
/// On a primitive that gives an operator's result, where the reference rounds.
constexpr llvm::StringLiteral kRoundsAttr = "kb.rounds";

/// A row of up to this many elements stays in a block's registers, so a second
/// pass over it moves no bytes.
constexpr int64_t kLongestRowInRegisters = 8192;
/// The most terms of a reduction that become one map's straight code.
constexpr int64_t kLargestUnrolledWindow = 49;
/// The longest row that one kernel sorts.
constexpr int64_t kLongestSortedRow = 4096;

/// The target of the module around `op`; an H100 if it names none.
mlir::FailureOr<Target> targetOf(Operation *op);
void setTarget(mlir::ModuleOp module, const Target &target);

Type elementTypeFor(DType dtype, mlir::MLIRContext *context);
std::optional<DType> dtypeOf(Type element);
/// The type of an element as a value: signless.
Type scalarTypeOf(Type tensorOrElement);
/// The type of an element in memory: signless, and a byte for i1.
Type storageTypeOf(Type tensorOrElement);
int64_t byteWidth(Type tensorOrElement);

mlir::RankedTensorType tensorTypeFor(const TensorSpec &spec,
                                     mlir::MLIRContext *context);
TensorSpec specOf(Type tensor);
ArrayRef<int64_t> shapeOf(Value tensor);

/// Short forms of `PrimitiveOpInterface` and `Anchor`. The tests accept null.
bool isPrimitive(Operation *op);
bool isAnchor(Operation *op);
ArrayRef<int64_t> domainOf(Operation *primitive);
/// The sizes of the body's arguments: the domain, then any inner axes.
Shape iterationShapeOf(Operation *primitive);
/// Adds a block with an index for each axis of the iteration shape.
Block *addBody(mlir::Region &region);
ValueRange yieldedBy(Block &body);
/// What its kernel yields for `result`.
Value innerOf(Value result);

SmallVector<Combiner> combinersOf(mlir::ArrayAttr attr);
mlir::ArrayAttr combinersAttr(ArrayRef<Combiner> combiners,
                              mlir::MLIRContext *context);
mlir::TypedAttr identityOf(Combiner combiner, Type type);
/// Checks that each combiner suits the type of its value.
LogicalResult verifyCombiners(Operation *op, ArrayRef<Combiner> combiners,
                              mlir::TypeRange types);
mlir::ParseResult parseCombiners(mlir::OpAsmParser &parser,
                                 mlir::ArrayAttr &combiners);
void printCombiners(mlir::OpAsmPrinter &printer, Operation *op,
                    mlir::ArrayAttr combiners);

} // namespace kb

#endif // KB_DIALECT_KB_KB_H
