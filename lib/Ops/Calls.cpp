// Only its definition knows the types of an operator's results, so a kb.op is
// built and checked by expanding it aside.

#include "kb/Ops/Registry.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace kb;

static thread_local const FormChooser *currentForms = nullptr;

const FormChooser &FormChooser::current() { return *currentForms; }

Expected<Values> kb::expandWith(const FormChooser &forms, OpBuilder &builder,
                                Location loc, StringRef name,
                                ValueRange operands, DictionaryAttr params,
                                ArrayRef<std::optional<DType>> wanted) {
  llvm::SaveAndRestore chooser(currentForms, &forms);
  return expandDefinition(builder, loc, name, operands, params, wanted);
}

Expected<Values> kb::expandCall(OpBuilder &builder, Location loc, CallOp call,
                                const FormChooser &forms) {
  if (call.getNumResults() == 0)
    return invalid("a kb.op must have a result");
  SmallVector<std::optional<DType>> wanted;
  for (Type type : call.getResultTypes())
    wanted.push_back(dtypeOf(getElementTypeOrSelf(type)));
  KB_ASSIGN(Values results,
            expandWith(forms, builder, loc, call.getCallee(), call.getInputs(),
                       call.getParamsAttr(), wanted));
  for (auto [given, written] : llvm::zip_equal(results, call.getResults()))
    if (given.getType() != written.getType())
      return invalid("{0} gives {1}, not {2}", call.getCallee(),
                     given.getType(), written.getType());
  return results;
}

Error kb::checkCall(CallOp call) {
  Block scratch;
  OpBuilder aside(call.getContext());
  aside.setInsertionPointToEnd(&scratch);
  return expandCall(aside, call.getLoc(), call).takeError();
}

Expected<CallOp> kb::buildCall(OpBuilder &builder, Location loc, StringRef name,
                               ValueRange operands, const NamedAttrList &params,
                               ArrayRef<std::optional<DType>> wanted) {
  DictionaryAttr dictionary =
      params.empty() ? nullptr : params.getDictionary(builder.getContext());
  Block scratch;
  OpBuilder aside(builder.getContext());
  aside.setInsertionPointToEnd(&scratch);
  KB_ASSIGN(Values results,
            expandWith({}, aside, loc, name, operands, dictionary, wanted));
  return CallOp::create(builder, loc, ValueRange(results).getTypes(), name,
                        operands, dictionary);
}
