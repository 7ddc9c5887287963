// One call of a defined operator: binds its parameters and symbolic sizes to
// the arguments, then builds its statements in order.

#include "Evaluator.h"

#include "llvm/ADT/StringExtras.h"

using namespace kb;
using namespace kb::notation;
using ops::Scalar;
using ops::Tensor;

/// The sizes that `...` stands for in `shape`; nothing if the ranks differ.
static std::optional<ArrayRef<int64_t>> ellipsisIn(ArrayRef<int64_t> shape,
                                                   const Form &form) {
  if (form.ellipsis ? shape.size() + 1 < form.rank : shape.size() != form.rank)
    return std::nullopt;
  return form.ellipsis
             ? shape.slice(*form.ellipsis, shape.size() + 1 - form.rank)
             : ArrayRef<int64_t>();
}

static Error checkForm(StringRef name, const Form &form, const Source &source,
                       const Evaluator &evaluator) {
  ArrayRef<int64_t> shape = evaluator.tensors.at(name).shape();
  std::optional<ArrayRef<int64_t>> sizes = ellipsisIn(shape, form);
  if (!sizes)
    return source.error(name, "'{0}' has the shape {1}, must have rank {2}{3}",
                        name, toString(shape),
                        form.rank - form.ellipsis.has_value(),
                        form.ellipsis ? " or more" : "");
  if (form.ellipsis && *sizes != ArrayRef<int64_t>(evaluator.ellipsis))
    return source.error(name,
                        "'{0}' has the shape {1}, so its '...' is {2}, must be "
                        "{3}",
                        name, toString(shape), toString(*sizes),
                        toString(evaluator.ellipsis));
  return Error::success();
}

static std::optional<DType> declaredType(const TensorDecl &tensor,
                                         const Evaluator &evaluator) {
  if (tensor.typeVariable.empty())
    return tensor.dtype;
  return evaluator.types.at(tensor.typeVariable);
}

static Error bindArguments(const Operator &op, const Source &source,
                           const ops::Call &call, Evaluator &evaluator) {
  bool knowsEllipsis = false;
  for (const TensorDecl &input : op.inputs) {
    Tensor tensor = evaluator.tensors[input.name] = call.tensor(input.name);
    Form form = formOf(input.sizes);
    if (form.ellipsis && !std::exchange(knowsEllipsis, true))
      evaluator.ellipsis =
          Shape(ellipsisIn(tensor.shape(), form).value_or(ArrayRef<int64_t>()));
    KB_TRY(checkForm(input.name, form, source, evaluator));
    if (!input.typeVariable.empty())
      evaluator.types.try_emplace(input.typeVariable, tensor.dtype());
    std::optional<DType> dtype = declaredType(input, evaluator);
    if (dtype && tensor.dtype() != dtype)
      return source.error(input.name, "'{0}' is {1}, must be {2}", input.name,
                          toString(tensor.dtype()), toString(*dtype));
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

static size_t axisOf(const TensorDecl &tensor, size_t place,
                     const Evaluator &evaluator) {
  return formOf(tensor.sizes).axisAt(place, evaluator.ellipsis.size());
}

/// The checker has made sure that the size is a straight line in its symbol.
static Error solveSize(const Operator &op, const Source &source,
                       const SizeSource &origin, Evaluator &evaluator) {
  const TensorDecl &input = op.inputs[origin.input];
  auto sizeWith = [&](int64_t value) {
    evaluator.constants.insert_or_assign(origin.symbol, Scalar(value));
    return evaluator.evaluateSize(input.sizes[origin.axis]);
  };
  size_t axis = axisOf(input, origin.axis, evaluator);
  int64_t actual = evaluator.tensors.at(input.name).shape()[axis];
  KB_ASSIGN(int64_t base, sizeWith(0));
  KB_ASSIGN(int64_t next, sizeWith(1));
  int64_t slope = next - base;
  if (slope == 0 || (actual - base) % slope != 0 || (actual - base) / slope < 0)
    return source.error(origin.symbol,
                        "axis {0} of '{1}' has size {2}, which gives '{3}' no "
                        "whole value of 0 or more",
                        axis, input.name, actual, origin.symbol);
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
          axisOf(op.inputs[origin.input], origin.axis, evaluator),
          op.inputs[origin.input].name));
  for (const Expr &operand : size.operands)
    describeSymbols(op, operand, evaluator, parts);
}

static Error checkSizes(const Operator &op, const TensorDecl &tensor,
                        const Source &source, Evaluator &evaluator) {
  for (auto [place, size] : llvm::enumerate(tensor.sizes)) {
    if (size.kind == Expr::Kind::Ellipsis)
      continue;
    size_t axis = axisOf(tensor, place, evaluator);
    int64_t actual = evaluator.tensors.at(tensor.name).shape()[axis];
    KB_ASSIGN(int64_t wanted, evaluator.evaluateSize(size));
    if (wanted == actual)
      continue;
    SmallVector<std::string> parts;
    describeSymbols(op, size, evaluator, parts);
    return source.error(size.text,
                        "axis {0} of '{1}' has size {2}, must have {3}{4}{5}",
                        axis, tensor.name, actual, wanted,
                        parts.empty() ? "" : ": ", llvm::join(parts, ", "));
  }
  return Error::success();
}

static Error bindSizes(const Operator &op, const Source &source,
                       Evaluator &evaluator) {
  for (const SizeSource &origin : op.sizeSources)
    KB_TRY(solveSize(op, source, origin, evaluator));
  for (const TensorDecl &input : op.inputs)
    KB_TRY(checkSizes(op, input, source, evaluator));
  return Error::success();
}

static DType typeOfOutput(const Operator &op, const TensorDecl &output,
                          const Evaluator &evaluator) {
  return declaredType(output, evaluator)
      .value_or(evaluator.tensors.at(op.inputs[0].name).dtype());
}

static Error defineOutput(const Operator &op, const TensorDecl &output,
                          const Statement &statement, const Source &source,
                          Evaluator &evaluator) {
  SmallVector<Range> ranges;
  for (auto [place, size] : llvm::enumerate(output.sizes)) {
    if (size.kind == Expr::Kind::Ellipsis) {
      ranges.push_back(evaluator.rangeOfEllipsis());
      continue;
    }
    KB_ASSIGN(int64_t count, evaluator.evaluateSize(size));
    if (count < 0)
      return source.error(size.text, "axis {0} of '{1}' would have size {2}",
                          axisOf(output, place, evaluator), output.name, count);
    ranges.push_back({0, count});
  }
  KB_ASSIGN(
      Tensor tensor,
      evaluator.define(statement, ranges, typeOfOutput(op, output, evaluator)));
  evaluator.tensors[statement.name] = tensor;
  return Error::success();
}

static Error defineResults(const Operator &op, const Statement &statement,
                           const Source &source, Evaluator &evaluator) {
  KB_ASSIGN(ops::Tensors tensors,
            evaluator.invoke(statement.value, statement.results.size()));
  for (auto [result, tensor] : llvm::zip_equal(statement.results, tensors)) {
    const TensorDecl *output = op.findOutput(result.name);
    if (output)
      tensor = ops::convert(tensor, typeOfOutput(op, *output, evaluator));
    evaluator.tensors[result.name] = tensor;
    if (std::optional<Form> form = output ? formOf(output->sizes) : result.form)
      KB_TRY(checkForm(result.name, *form, source, evaluator));
    if (output)
      KB_TRY(checkSizes(op, *output, source, evaluator));
  }
  return Error::success();
}

static Error defineLocal(const Statement &statement, const Source &source,
                         Evaluator &evaluator) {
  if (statement.binders.empty() && statement.value.isConstant) {
    KB_ASSIGN(Term value, evaluator.evaluate(statement.value));
    evaluator.constants.try_emplace(statement.name, value);
    return Error::success();
  }
  SmallVector<Range> ranges;
  for (const Binder &binder : statement.binders) {
    KB_ASSIGN(ranges.emplace_back(), evaluator.rangeOf(binder));
    if (ranges.back().first != 0)
      return source.error(binder.name, "an axis of '{0}' must start at 0",
                          statement.name);
  }
  KB_ASSIGN(Tensor tensor, evaluator.define(statement, ranges, std::nullopt));
  evaluator.tensors[statement.name] = tensor;
  return Error::success();
}

Expected<ops::Tensors> notation::expand(const Operator &op,
                                        const Source &source,
                                        const ops::Call &call) {
  Evaluator evaluator(op, source);
  KB_TRY(bindArguments(op, source, call, evaluator));
  KB_TRY(bindSizes(op, source, evaluator));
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
    if (statement.value.kind == Expr::Kind::Invocation)
      KB_TRY(defineResults(op, statement, source, evaluator));
    else if (const TensorDecl *output = op.findOutput(statement.name))
      KB_TRY(defineOutput(op, *output, statement, source, evaluator));
    else
      KB_TRY(defineLocal(statement, source, evaluator));
  }
  location = ofCall;
  ops::Tensors results;
  for (const TensorDecl &output : op.outputs)
    results.push_back(evaluator.tensors.at(output.name));
  return results;
}
