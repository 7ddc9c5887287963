// One call of a defined operator: binds its parameters and symbolic sizes to
// the arguments, then builds its statements in order.

#include "Evaluator.h"

#include "llvm/ADT/StringExtras.h"

using namespace kb;
using namespace kb::notation;
using ops::Scalar;
using ops::Tensor;

static Error bindArguments(const Operator &op, const Source &source,
                           const ops::Call &call, Evaluator &evaluator) {
  for (const TensorDecl &input : op.inputs) {
    Tensor tensor = call.tensor(input.name);
    if (tensor.shape().size() != input.sizes.size())
      return source.error(
          input.name, "'{0}' has the shape {1}, must have rank {2}", input.name,
          toString(tensor.shape()), input.sizes.size());
    if (input.dtype && tensor.dtype() != input.dtype)
      return source.error(input.name, "'{0}' is {1}, must be {2}", input.name,
                          toString(tensor.dtype()), toString(*input.dtype));
    evaluator.tensors[input.name] = tensor;
    if (tensor.dtype() == DType::F64)
      evaluator.arithmetic.realType = DType::F64;
  }
  for (const TensorDecl &output : op.outputs)
    if (output.dtype == DType::F64)
      evaluator.arithmetic.realType = DType::F64;
  for (const NumberDecl &number : op.numbers) {
    Scalar otherwise = number.otherwise.value_or(0);
    evaluator.constants.try_emplace(
        number.name,
        number.isInteger
            ? Scalar(call.integer(number.name, otherwise.integer.value_or(0)))
            : Scalar(call.real(number.name, otherwise.real)));
  }
  return Error::success();
}

/// The checker has made sure that the size is a straight line in its symbol.
static Error solveSize(const Operator &op, const Source &source,
                       const SizeSource &origin, Evaluator &evaluator) {
  const TensorDecl &input = op.inputs[origin.input];
  auto sizeWith = [&](int64_t value) {
    evaluator.constants.insert_or_assign(origin.symbol, Scalar(value));
    return evaluator.evaluateSize(input.sizes[origin.axis]);
  };
  int64_t actual = evaluator.tensors.at(input.name).size(origin.axis);
  KB_ASSIGN(int64_t base, sizeWith(0));
  KB_ASSIGN(int64_t next, sizeWith(1));
  int64_t slope = next - base;
  if (slope == 0 || (actual - base) % slope != 0 || (actual - base) / slope < 0)
    return source.error(origin.symbol,
                        "axis {0} of '{1}' has size {2}, which gives '{3}' no "
                        "whole value of 0 or more",
                        origin.axis, input.name, actual, origin.symbol);
  return sizeWith((actual - base) / slope).takeError();
}

/// Says where each symbol of `size` got its value.
static void describeSymbols(const Operator &op, const Expr &size,
                            const Evaluator &evaluator,
                            SmallVector<std::string> &parts) {
  for (const SizeSource &origin : op.sizeSources)
    if (origin.symbol == size.text)
      parts.push_back(llvm::formatv(
          "'{0}' is {1} from axis {2} of '{3}'", origin.symbol,
          integerOf(evaluator.constants.at(origin.symbol)).value_or(0),
          origin.axis, op.inputs[origin.input].name));
  for (const Expr &operand : size.operands)
    describeSymbols(op, operand, evaluator, parts);
}

static Error bindSizes(const Operator &op, const Source &source,
                       Evaluator &evaluator) {
  for (const SizeSource &origin : op.sizeSources)
    KB_TRY(solveSize(op, source, origin, evaluator));
  for (const TensorDecl &input : op.inputs)
    for (auto [axis, size, actual] : llvm::enumerate(
             input.sizes, evaluator.tensors.at(input.name).shape())) {
      KB_ASSIGN(int64_t wanted, evaluator.evaluateSize(size));
      if (wanted == actual)
        continue;
      SmallVector<std::string> parts;
      describeSymbols(op, size, evaluator, parts);
      return source.error(size.text,
                          "axis {0} of '{1}' has size {2}, must have {3}{4}{5}",
                          axis, input.name, actual, wanted,
                          parts.empty() ? "" : ": ", llvm::join(parts, ", "));
    }
  return Error::success();
}

static Expected<Tensor> defineOutput(const TensorDecl &output,
                                     const Statement &statement,
                                     DType defaultType, const Source &source,
                                     Evaluator &evaluator) {
  SmallVector<Range> ranges;
  for (auto [axis, size] : llvm::enumerate(output.sizes)) {
    KB_ASSIGN(int64_t count, evaluator.evaluateSize(size));
    if (count < 0)
      return source.error(size.text, "axis {0} of '{1}' would have size {2}",
                          axis, output.name, count);
    ranges.push_back({0, count});
  }
  return evaluator.define(statement, ranges,
                          output.dtype.value_or(defaultType));
}

static Error defineLocal(const Statement &statement, const Source &source,
                         Evaluator &evaluator) {
  if (statement.binders.empty() && statement.value.isConstant) {
    KB_ASSIGN(Term value, evaluator.evaluate(statement.value));
    evaluator.constants.try_emplace(statement.name, value);
    return Error::success();
  }
  KB_ASSIGN(SmallVector<Range> ranges, evaluator.rangesOf(statement.binders));
  for (auto [binder, range] : llvm::zip_equal(statement.binders, ranges))
    if (range.first != 0)
      return source.error(binder.name, "an axis of '{0}' must start at 0",
                          statement.name);
  KB_ASSIGN(Tensor tensor, evaluator.define(statement, ranges, std::nullopt));
  evaluator.tensors[statement.name] = tensor;
  return Error::success();
}

Expected<ops::Tensors> notation::expand(const Operator &op,
                                        const Source &source,
                                        const ops::Call &call) {
  Evaluator evaluator(source);
  KB_TRY(bindArguments(op, source, call, evaluator));
  KB_TRY(bindSizes(op, source, evaluator));
  DType defaultType = call.tensor(op.inputs[0].name).dtype();
  Location &location = ops::BuildScope::current().loc;
  Location ofCall = location;
  const char *counted = source.text().begin();
  unsigned line = 1;
  for (const Statement &statement : op.statements) {
    line += std::count(counted, statement.name.begin(), '\n');
    counted = statement.name.begin();
    location = mlir::CallSiteLoc::get(
        mlir::FileLineColLoc::get(location.getContext(), source.name(), line,
                                  0),
        ofCall);
    const TensorDecl *output = op.findOutput(statement.name);
    if (!output) {
      KB_TRY(defineLocal(statement, source, evaluator));
      continue;
    }
    KB_ASSIGN(Tensor tensor,
              defineOutput(*output, statement, defaultType, source, evaluator));
    evaluator.tensors[statement.name] = tensor;
  }
  location = ofCall;
  ops::Tensors results;
  for (const TensorDecl &output : op.outputs)
    results.push_back(evaluator.tensors.at(output.name));
  return results;
}
