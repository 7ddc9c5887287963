// A call of another operator, defined or built in, is expanded in place.

#include "Evaluator.h"

#include "kb/Ops/Registry.h"

using namespace kb;
using namespace kb::notation;
using mlir::Attribute;
using Kind = Expr::Kind;

/// A tensor goes to `operands`, and gives a null attribute.
Expected<Attribute> Evaluator::evaluateArgument(const Expr &expr,
                                                Values &operands) {
  OpBuilder &builder = ops::BuildScope::current().builder;
  switch (expr.kind) {
  case Kind::Tensor:
    operands.push_back(tensors.at(expr.text).value);
    return Attribute();
  case Kind::Invocation: {
    KB_ASSIGN(ops::Tensors results, invoke(expr, 1));
    operands.push_back(results[0].value);
    return Attribute();
  }
  case Kind::Type:
    return builder.getStringAttr(toString(types.contains(expr.text)
                                              ? types.at(expr.text)
                                              : *parseDType(expr.text)));
  case Kind::List: {
    SmallVector<Attribute> items;
    size_t numTensors = 0;
    for (const Expr &operand : expr.operands) {
      KB_ASSIGN(Attribute item, evaluateArgument(operand, operands));
      numTensors += !item;
      items.push_back(item ? item : builder.getI64IntegerAttr(1));
    }
    if (numTensors != 0 && numTensors != items.size())
      return source.error(expr.text, "a list holds tensors or numbers");
    return builder.getArrayAttr(items);
  }
  default:
    KB_ASSIGN(Term term, evaluate(expr));
    if (std::optional<int64_t> integer = integerOf(term))
      return builder.getI64IntegerAttr(*integer);
    return builder.getF64FloatAttr(std::get<ops::Scalar>(term).real);
  }
}

Expected<ops::Tensors> Evaluator::invoke(const Expr &expr, size_t numResults) {
  const Signature &callee = *findSignature(op.callees.at(expr.text));
  SmallVector<const Expr *> given(callee.parameters.size());
  for (auto [place, argument] : llvm::enumerate(expr.operands)) {
    bool isNamed = argument.kind == Kind::Keyword;
    size_t which = place;
    if (isNamed)
      which = llvm::find_if(callee.parameters,
                            [&](const Parameter &parameter) {
                              return parameter.name == argument.text;
                            }) -
              callee.parameters.begin();
    if (which >= given.size())
      return source.error(argument.text, "'{0}' has no such parameter",
                          expr.text);
    if (given[which])
      return source.error(argument.text, "'{0}' is given twice",
                          callee.parameters[which].name);
    given[which] = isNamed ? argument.operands.data() : &argument;
  }

  ops::BuildScope &building = ops::BuildScope::current();
  Values operands;
  mlir::NamedAttrList params;
  for (auto [parameter, argument] : llvm::zip_equal(callee.parameters, given)) {
    Attribute attr = building.builder.getUnitAttr();
    if (argument) {
      size_t before = operands.size();
      KB_ASSIGN(attr, evaluateArgument(*argument, operands));
      bool hasTensors = operands.size() > before;
      bool fits =
          parameter.kind == Parameter::Kind::TensorList
              ? hasTensors && attr
              : !hasTensors ||
                    (parameter.kind == Parameter::Kind::Tensor && !attr);
      if (!fits)
        return source.error(argument->text, "'{0}' of '{1}' cannot be this",
                            parameter.name, expr.text);
    }
    if (attr)
      params.set(parameter.name, attr);
  }
  Expected<Values> values =
      expandDefinition(building.builder, building.loc, callee.name, operands,
                       params.getDictionary(building.builder.getContext()),
                       SmallVector<std::optional<DType>>(numResults));
  if (!values) {
    Failure failure = takeFailure(values.takeError());
    Error place = source.error(expr.text, "in this call of '{0}'", expr.text);
    failure.message += "\n" + takeFailure(std::move(place)).message;
    return makeError(failure);
  }
  for (Value value : *values)
    if (value.getDefiningOp<TrimOp>())
      return source.error(expr.text, "'{0}' gives a size that depends on data",
                          expr.text);
  return ops::Tensors(values->begin(), values->end());
}
