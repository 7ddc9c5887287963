// Expands a call of an operator into its definition.

#ifndef KB_OPS_REGISTRY_H
#define KB_OPS_REGISTRY_H

#include "kb/Dialect/KB/KB.h"
#include "kb/Ops/Forms.h"
#include "kb/Ops/Signature.h"

namespace kb {

/// Null for an operator that kb lacks.
const Signature *findSignature(StringRef name);

/// Builds the primitives of one call, and gives its results. `params` is as in
/// `kb.op`, and may be null. `wanted` has an entry for each result that is
/// asked for, or none for all of them. The functions below call it, once they
/// have set `FormChooser::current`.
Expected<Values> expandDefinition(OpBuilder &builder, Location loc,
                                  StringRef name, ValueRange operands,
                                  mlir::DictionaryAttr params,
                                  ArrayRef<std::optional<DType>> wanted);

/// The same, with these forms.
Expected<Values> expandWith(const FormChooser &forms, OpBuilder &builder,
                            Location loc, StringRef name, ValueRange operands,
                            mlir::DictionaryAttr params,
                            ArrayRef<std::optional<DType>> wanted);

/// Builds the primitives of `call`, whose results must have the definition's
/// types.
Expected<Values> expandCall(OpBuilder &builder, Location loc, CallOp call,
                            const FormChooser &forms = {});

/// Refuses what `expandCall` would, and changes nothing.
Error checkCall(CallOp call);

/// Builds a kb.op, whose results have the types that its definition gives.
Expected<CallOp> buildCall(OpBuilder &builder, Location loc, StringRef name,
                           ValueRange operands,
                           const mlir::NamedAttrList &params,
                           ArrayRef<std::optional<DType>> wanted);

} // namespace kb

#endif // KB_OPS_REGISTRY_H
