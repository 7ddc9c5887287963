#include "kb/Workload/Ranges.h"

#include "kb/Support/Strides.h"
#include "kb/Support/Words.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

using namespace kb;

Expected<AxisRange> AxisRange::parse(StringRef text) {
  AxisRange range{text.str()};
  auto [axes, numbers] = text.rsplit('=');
  auto [low, rest] = numbers.split(':');
  auto [high, multiple] = rest.split(':');
  bool isWrong =
      low.getAsInteger(10, range.values.low) ||
      high.getAsInteger(10, range.values.high) ||
      (rest.contains(':') && multiple.getAsInteger(10, range.values.multiple));
  for (StringRef each : llvm::split(axes, ',')) {
    auto [input, axis] = each.trim().rsplit('.');
    isWrong |=
        axis.getAsInteger(10, range.axes.emplace_back(input.str(), 0).second);
  }
  if (isWrong)
    return invalid("{0} must be INPUT.AXIS,...=LOW:HIGH, and may end in "
                   ":MULTIPLE",
                   quote(text));
  range.values.name = "n";
  KB_TRY(validate(range.values));
  return range;
}

static Expected<size_t> placeOf(const Graph &graph, StringRef input) {
  SmallVector<StringRef> names(
      llvm::map_range(graph.inputs, std::mem_fn(&GraphInput::name)));
  size_t place = llvm::find(names, input) - names.begin();
  if (place < names.size() ||
      (llvm::to_integer(input, place, 10) && place < names.size()))
    return place;
  return invalid("the input {0} must be one of {1}, or its place", quote(input),
                 llvm::join(names, ", "));
}

/// Sets the input's formulas, and its spec at the upper bounds.
static void setShape(GraphInput &input, ArrayRef<Formula> shape,
                     SizeRanges sizes) {
  Formulas strides = denseStrides(shape, input.spec.strides);
  input.spec.shape = valuesAt(shape, highestSteps(sizes));
  input.spec.strides = valuesAt(strides, highestSteps(sizes));
  input.shape = toString(shape, sizes);
  input.strides = toString(strides, sizes);
}

Error kb::addRanges(Workload &workload, ArrayRef<AxisRange> ranges) {
  Graph &graph = workload.graph;
  if (graph.nodes.empty() || !graph.sizes.empty())
    return unsupported("the case must be calls of operators with fixed sizes");
  std::vector<Formulas> shapes;
  shapes.reserve(graph.inputs.size());
  for (const GraphInput &input : graph.inputs)
    shapes.emplace_back(input.spec.shape.begin(), input.spec.shape.end());
  for (auto [number, range] : llvm::enumerate(ranges)) {
    graph.sizes.push_back(range.values);
    if (number > 0)
      graph.sizes.back().name += std::to_string(number + 1);
    for (const auto &[name, axis] : range.axes) {
      KB_ASSIGN(size_t place, placeOf(graph, name));
      if (axis >= shapes[place].size() || shapes[place][axis].varies())
        return invalid("the axis {0} of {1} must be below {2}, and be named "
                       "once",
                       axis, quote(name), shapes[place].size());
      if (graph.inputs[place].constant || !workload.fills[place].isRandom())
        return unsupported("the input {0} must have random values",
                           quote(name));
      shapes[place][axis] = Formula::steps(number) * range.values.multiple;
    }
  }
  KB_TRY(validate(graph.sizes));
  for (auto [input, shape] : llvm::zip_equal(graph.inputs, shapes))
    if (anyVaries(shape))
      setShape(input, shape, graph.sizes);
  workload.module = {};
  workload.outputs.clear();
  workload.metrics.clear();
  return Error::success();
}

Expected<Graph> kb::graphAt(Graph graph, ArrayRef<int64_t> values) {
  std::vector<SizeRange> sizes = std::exchange(graph.sizes, {});
  Shape steps = stepsOf(sizes, values);
  auto take = [&](std::string &text) -> Expected<Shape> {
    KB_ASSIGN(Formulas formulas, parseFormulas(std::exchange(text, ""), sizes));
    return valuesAt(formulas, steps);
  };
  for (GraphInput &input : graph.inputs) {
    if (input.shape.empty())
      continue;
    KB_ASSIGN(input.spec.shape, take(input.shape));
    KB_ASSIGN(input.spec.strides, take(input.strides));
    if (input.spec.strides.empty())
      input.spec.strides = rowMajorStrides(input.spec.shape);
  }
  for (Node &node : graph.nodes) {
    for (auto &[name, text] : std::exchange(node.formulas, {})) {
      KB_ASSIGN(Shape numbers, take(text));
      AttrValue &value = node.attrs[name];
      if (std::holds_alternative<int64_t>(value) && numbers.size() == 1)
        value = numbers[0];
      else
        value = ArrayRef(numbers).vec();
    }
  }
  return graph;
}
