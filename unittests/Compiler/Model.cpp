#include "Model.h"

#include "llvm/ADT/StringExtras.h"

#include <cmath>
#include <map>
#include <numeric>

using namespace kb;
using namespace kb::test;
using std::to_string;
using Names = std::vector<std::string>;

uint64_t test::testSeed() {
  const char *text = std::getenv("KB_TEST_SEED");
  return text ? std::strtoull(text, nullptr, 10) : 0;
}

static std::string scalarName(DType dtype) {
  if (dtype == DType::Bool || dtype == DType::BF16)
    return dtype == DType::Bool ? "i1" : "bf16";
  return (isFloat(dtype) ? "f" : "i") + to_string(8 * byteWidth(dtype));
}

/// A negative size is one that depends on data.
static std::string typeName(const TensorSpec &spec) {
  std::string text = "tensor<";
  for (int64_t size : spec.shape)
    text += (size < 0 ? "?" : to_string(size)) + "x";
  if (spec.dtype >= DType::U8 && spec.dtype <= DType::U64)
    text += "u";
  text += scalarName(spec.dtype);
  if (spec != TensorSpec::rowMajor(spec.dtype, spec.shape))
    text += ", #kb.layout<" + toString(spec.strides) + ", offset " +
            to_string(spec.offset) + ">";
  return text + ">";
}

static Names axisNames(size_t rank) {
  Names names;
  for (size_t axis = 0; axis < rank; ++axis)
    names.push_back("%i" + to_string(axis));
  return names;
}

static std::string read(const std::string &result, const Array &x,
                        const Names &indices, const std::string &guard = "") {
  return result + " = kb.read " + x.name + "[" + llvm::join(indices, ", ") +
         "]" + guard + " : " + x.type + "\n";
}

static std::string readAll(const std::string &result, const Array &x) {
  return read(result, x, axisNames(x.shape().size()));
}

static std::string region(const Names &arguments, const std::string &lines,
                          const std::string &yielded) {
  std::string text = " {\n^bb0(";
  for (const std::string &name : arguments)
    text += (&name == arguments.data() ? "" : ", ") + name + ": index";
  return text + "):\n" + lines + "kb.yield " + yielded + "\n}\n";
}

static double combine(StringRef op, double a, double b) {
  if (op.ends_with("max") || op.ends_with("min")) {
    if (std::isnan(a) || std::isnan(b))
      return NAN;
    return op.ends_with("max") ? std::max(a, b) : std::min(a, b);
  }
  return op == "add"   ? a + b
         : op == "sub" ? a - b
         : op == "mul" ? a * b
                       : a / b;
}

int64_t Model::draw(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(random() % (high - low + 1));
}

TensorSpec Model::anyLayout(DType dtype, const Shape &shape) {
  TensorSpec spec = TensorSpec::rowMajor(dtype, shape);
  if (draw(0, 1) == 0)
    return spec;
  Shape order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  for (size_t i = 1; i < order.size(); ++i)
    std::swap(order[i], order[draw(0, static_cast<int64_t>(i))]);
  int64_t stride = draw(0, 5) == 0 ? 2 : 1;
  for (int64_t axis : order) {
    spec.strides[axis] = stride;
    stride = stride * shape[axis] + (draw(0, 2) == 0 ? draw(1, 4) : 0);
  }
  spec.offset = draw(0, 1) == 0 ? 0 : draw(1, 8);
  return spec;
}

Array &Model::add(DType dtype, const Shape &shape, Element element) {
  Array &array = arrays.emplace_back();
  array.name = "%t" + to_string(arrays.size());
  array.spec = TensorSpec::rowMajor(dtype, shape);
  array.type = typeName(array.spec);
  forEachIndex(shape, [&](const Shape &index) {
    array.values.push_back(decode(encode(element(index), dtype), dtype));
  });
  return array;
}

Array &Model::input(const TensorSpec &spec, int64_t low, int64_t high) {
  Array &array = add(spec.dtype, spec.shape, [&](const Shape &) {
    return static_cast<double>(draw(low, high));
  });
  array.spec = spec;
  array.type = typeName(spec);
  inputs.push_back(&array);
  return array;
}

const Array &Model::map(DType dtype, const Shape &shape,
                        const std::string &lines, Element element) {
  const Array &y = add(dtype, shape, element);
  body += y.name + " = kb.map " + toString(shape) + " -> " + y.type +
          region(axisNames(shape.size()), lines, "%v : " + scalarName(dtype));
  return y;
}

static Shape broadcastShape(const Array &a, const Array &b) {
  Shape shape = a.shape();
  for (auto [size, other] : llvm::zip_equal(shape, b.shape()))
    size = size == 1 ? other : size;
  return shape;
}

/// Defines `%a` and `%b`.
static std::string readBoth(const Array &a, const Array &b) {
  auto broadcast = [](const std::string &result, const Array &x) {
    Names indices = axisNames(x.shape().size());
    for (auto [index, size] : llvm::zip_equal(indices, x.shape()))
      index = size == 1 ? "%zero" : index;
    return read(result, x, indices);
  };
  return "%zero = arith.constant 0 : index\n" + broadcast("%a", a) +
         broadcast("%b", b);
}

const Array &Model::binary(StringRef op, const Array &a, const Array &b) {
  DType dtype = a.spec.dtype;
  std::string name = op != "max"      ? op.str() + (isFloat(dtype) ? "f" : "i")
                     : isFloat(dtype) ? "maximumf"
                                      : "maxsi";
  return map(dtype, broadcastShape(a, b),
             readBoth(a, b) + "%v = arith." + name +
                 " %a, %b : " + scalarName(dtype) + "\n",
             [&](const Shape &i) { return combine(op, a.at(i), b.at(i)); });
}

const Array &Model::exp(const Array &x) {
  return map(x.spec.dtype, x.shape(),
             readAll("%a", x) +
                 "%v = math.exp %a : " + scalarName(x.spec.dtype) + "\n",
             [&](const Shape &i) { return std::exp(x.at(i)); });
}

const Array &Model::convert(const Array &x, DType dtype) {
  DType from = x.spec.dtype;
  std::string op =
      isFloat(from) ? (byteWidth(dtype) > byteWidth(from) ? "extf" : "truncf")
      : isFloat(dtype)        ? "sitofp"
      : isSignedInteger(from) ? "extsi"
                              : "extui";
  return map(dtype, x.shape(),
             readAll("%a", x) + "%v = arith." + op + " %a : " +
                 scalarName(from) + " to " + scalarName(dtype) + "\n",
             [&](const Shape &i) { return x.at(i); });
}

const Array &Model::isPositive(const Array &x) {
  bool real = isFloat(x.spec.dtype);
  std::string type = " : " + scalarName(x.spec.dtype) + "\n";
  return map(DType::Bool, x.shape(),
             readAll("%a", x) + "%b = arith.constant " + (real ? "0.0" : "0") +
                 type + "%v = arith." + (real ? "cmpf ogt" : "cmpi sgt") +
                 ", %a, %b" + type,
             [&](const Shape &i) { return x.at(i) > 0 ? 1.0 : 0.0; });
}

const Array &Model::transpose(const Array &x, const Shape &order) {
  Shape shape;
  Names indices(order.size());
  for (auto [to, from] : llvm::enumerate(order)) {
    shape.push_back(x.shape()[from]);
    indices[from] = "%i" + to_string(to);
  }
  return map(x.spec.dtype, shape, read("%v", x, indices), [&](const Shape &i) {
    Shape source(i.size());
    for (auto [to, from] : llvm::enumerate(order))
      source[from] = i[to];
    return x.at(source);
  });
}

const Array &Model::reshape(const Array &x, const Shape &shape) {
  std::string position = "0";
  for (auto [axis, size] : llvm::enumerate(shape))
    position =
        "(" + position + ") * " + to_string(size) + " + %i" + to_string(axis);
  size_t next = 0;
  return map(x.spec.dtype, shape,
             "%p = kb.index [" + position + "]\n" + read("%v", x, {"%p"}),
             [&](const Shape &) { return x.values[next++]; });
}

/// Defines `%in`, which says that `%p` is on the axis, and `%other`.
static std::string insideOr(const Array &x, size_t axis, int other) {
  return "%n = arith.constant " + to_string(x.shape()[axis]) +
         " : index\n%in = arith.cmpi ult, %p, %n : index\n" +
         "%other = arith.constant " + to_string(other) +
         (isFloat(x.spec.dtype) ? ".0 : " : " : ") + scalarName(x.spec.dtype) +
         "\n";
}

const Array &Model::window(const Array &x, size_t axis, int64_t start,
                           int64_t step, int64_t count) {
  Shape shape = x.shape();
  int64_t size = std::exchange(shape[axis], count);
  Names indices = axisNames(shape.size());
  std::string lines = "%p = kb.index [" + std::exchange(indices[axis], "%p") +
                      " * " + to_string(step) + " + " + to_string(start) +
                      "]\n" + insideOr(x, axis, 1);
  return map(x.spec.dtype, shape,
             lines + read("%v", x, indices, " if %in else %other"),
             [&](Shape i) {
               i[axis] = start + i[axis] * step;
               return i[axis] >= 0 && i[axis] < size ? x.at(i) : 1;
             });
}

const Array &Model::gather(const Array &x, size_t axis, const Array &indices) {
  Shape shape = x.shape();
  int64_t size = std::exchange(shape[axis], indices.shape()[0]);
  Names names = axisNames(shape.size());
  std::string lines = read("%a", indices, {std::exchange(names[axis], "%p")}) +
                      "%p = kb.as_index %a below " + to_string(size) +
                      " : i32\n";
  return map(x.spec.dtype, shape, lines + read("%v", x, names), [&](Shape i) {
    i[axis] = static_cast<int64_t>(indices.values[i[axis]]);
    return x.at(i);
  });
}

static std::string scatterBody(const Array &x, size_t axis,
                               const Array &indices, int64_t bound) {
  Names from = axisNames(x.shape().size()), to = from;
  to[axis] = "%p";
  return region(from,
                readAll("%v", x) + read("%a", indices, {from[axis]}) +
                    "%p = kb.as_index %a below " + to_string(bound) +
                    " : i32\n%yes = arith.constant true\n",
                "%yes, %v, " + llvm::join(to, ", ") + " : i1, " +
                    scalarName(x.spec.dtype) + ", " +
                    llvm::join(Names(to.size(), "index"), ", "));
}

const Array &Model::scatter(const Array &x, size_t axis, const Array &indices) {
  const Array &y = add(x.spec.dtype, x.shape(), [&](Shape i) {
    i[axis] = llvm::find(indices.values, i[axis]) - indices.values.begin();
    return x.at(i);
  });
  body += y.name + " = kb.scatter " + toString(x.shape()) + " -> " + y.type +
          scatterBody(x, axis, indices, x.shape()[axis]);
  return y;
}

const Array &Model::scatterInto(StringRef combiner, const Array &init,
                                const Array &x, size_t axis,
                                const Array &indices) {
  const Array &y = add(x.spec.dtype, init.shape(), [&](const Shape &i) {
    double value = init.at(i);
    Shape from = i;
    for (auto [position, target] : llvm::enumerate(indices.values)) {
      from[axis] = static_cast<int64_t>(position);
      if (static_cast<int64_t>(target) == i[axis])
        value = combiner.empty() ? x.at(from)
                                 : combine(combiner, value, x.at(from));
    }
    return value;
  });
  body += y.name + " = kb.scatter " + combiner.str() + " " +
          toString(x.shape()) + " into " + init.name + " : " + init.type +
          " -> " + y.type + scatterBody(x, axis, indices, init.shape()[axis]);
  return y;
}

const Array &Model::sort(const Array &x, size_t axis, bool descending) {
  std::map<Shape, std::vector<int64_t>> orders;
  const Array &y = add(DType::I64, x.shape(), [&](Shape i) {
    int64_t place = std::exchange(i[axis], 0);
    std::vector<int64_t> &order = orders[i];
    if (order.empty()) {
      std::vector<std::tuple<bool, double, int64_t>> entries;
      for (; i[axis] < x.shape()[axis]; ++i[axis]) {
        bool isNan = std::isnan(x.at(i));
        double key = isNan ? 0 : x.at(i);
        entries.emplace_back(isNan != descending, descending ? -key : key,
                             i[axis]);
      }
      llvm::sort(entries);
      for (const auto &entry : entries)
        order.push_back(std::get<2>(entry));
    }
    return static_cast<double>(order[place]);
  });
  DType dtype = x.spec.dtype;
  body += y.name + " = kb.sort " + (descending ? "descending " : "") +
          (isFloat(dtype) || isSignedInteger(dtype) ? "" : "unsigned ") +
          toString(x.shape()) + " axis " + to_string(axis) + " -> " + y.type +
          region(axisNames(x.shape().size()), readAll("%v", x),
                 "%v : " + scalarName(dtype));
  return y;
}

namespace {
/// The axes of a tensor, parted into those that stay and those that go.
struct Parted {
  Shape result, terms, domain, inner;
  Names arguments;

  Parted(const Shape &shape, const Shape &axes)
      : result(shape), terms(shape.size(), 1) {
    for (auto [axis, size] : llvm::enumerate(shape)) {
      if (llvm::is_contained(axes, static_cast<int64_t>(axis)))
        continue;
      domain.push_back(size);
      arguments.push_back("%i" + to_string(axis));
    }
    for (int64_t axis : axes) {
      std::swap(result[axis], terms[axis]);
      inner.push_back(shape[axis]);
      arguments.push_back("%i" + to_string(axis));
    }
  }

  std::string sizes() const {
    return " " + toString(domain) + " over " + toString(inner) + " -> ";
  }

  std::vector<double> termsOf(const Array &x, const Shape &row) const {
    std::vector<double> values;
    forEachIndex(terms, [&](Shape i) {
      for (size_t axis = 0; axis < i.size(); ++axis)
        i[axis] += row[axis];
      values.push_back(x.at(i));
    });
    return values;
  }

  double fold(StringRef combiner, const Array &x, const Shape &row) const {
    std::vector<double> values = termsOf(x, row);
    double total = values[0];
    for (double term : ArrayRef(values).drop_front())
      total = combine(combiner, total, term);
    return total;
  }
};
} // namespace

const Array &Model::reduce(StringRef combiner, const Array &x,
                           const Shape &axes) {
  Parted parted(x.shape(), axes);
  const Array &y = add(x.spec.dtype, parted.result, [&](const Shape &row) {
    return parted.fold(combiner, x, row);
  });
  body += y.name + " = kb.reduce " + combiner.str() + parted.sizes() + y.type +
          region(parted.arguments, readAll("%v", x),
                 "%v : " + scalarName(x.spec.dtype));
  return y;
}

/// Defines `%v` as `%a * %b`, and gives its type.
static DType appendProduct(std::string &lines, DType dtype) {
  if (isFloat(dtype) && byteWidth(dtype) == 2) {
    std::string types = " : " + scalarName(dtype) + " to f32\n";
    lines += "%c = arith.extf %a" + types + "%d = arith.extf %b" + types +
             "%v = arith.mulf %c, %d : f32\n";
    return DType::F32;
  }
  lines += (isFloat(dtype) ? "%v = arith.mulf %a, %b : "
                           : "%v = arith.muli %a, %b : ") +
           scalarName(dtype) + "\n";
  return dtype;
}

const Array &Model::contract(const Array &a, const Array &b,
                             const Shape &axes) {
  Parted parted(broadcastShape(a, b), axes);
  std::string lines = readBoth(a, b);
  DType dtype = appendProduct(lines, a.spec.dtype);
  const Array &y = add(dtype, parted.result, [&](const Shape &row) {
    std::vector<double> left = parted.termsOf(a, row),
                        right = parted.termsOf(b, row);
    return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
  });
  body += y.name + " = kb.reduce add" + parted.sizes() + y.type +
          region(parted.arguments, lines, "%v : " + scalarName(dtype));
  return y;
}

const Array &Model::convolve(const Array &x, const Array &weights,
                             int64_t stride) {
  int64_t length = x.shape()[2], pad = weights.shape()[2] / 2;
  Shape shape = {x.shape()[0], weights.shape()[0], length / stride};
  Shape inner = {x.shape()[1], weights.shape()[2]};
  std::string lines =
      "%p = kb.index [%i2 * " + to_string(stride) + " + %i4 - " +
      to_string(pad) + "]\n" + insideOr(x, 2, 0) +
      read("%a", x, {"%i0", "%i3", "%p"}, " if %in else %other") +
      read("%b", weights, {"%i1", "%i3", "%i4"});
  DType dtype = appendProduct(lines, x.spec.dtype);
  const Array &y = add(dtype, shape, [&](const Shape &i) {
    double sum = 0;
    forEachIndex(inner, [&](const Shape &k) {
      if (int64_t at = i[2] * stride + k[1] - pad; at >= 0 && at < length)
        sum += x.at({i[0], k[0], at}) * weights.at({i[1], k[0], k[1]});
    });
    return sum;
  });
  body += y.name + " = kb.reduce add " + toString(shape) + " over " +
          toString(inner) + " -> " + y.type +
          region(axisNames(5), lines, "%v : " + scalarName(dtype));
  return y;
}

std::pair<const Array &, const Array &>
Model::reduceWithArg(StringRef combiner, const Array &x, int64_t axis) {
  Parted parted(x.shape(), {axis});
  const Array &best = add(x.spec.dtype, parted.result, [&](const Shape &row) {
    return parted.fold(combiner, x, row);
  });
  const Array &where = add(DType::I64, parted.result, [&](const Shape &row) {
    std::vector<double> terms = parted.termsOf(x, row);
    auto wins = [&](double term) {
      return std::isnan(term) || term == best.at(row);
    };
    return static_cast<double>(llvm::find_if(terms, wins) - terms.begin());
  });
  body += best.name + ", " + where.name + " = kb.reduce " + combiner.str() +
          ", arg" + parted.sizes() + best.type + ", " + where.type +
          region(parted.arguments,
                 readAll("%v", x) + "%k = arith.index_cast " +
                     parted.arguments.back() + " : index to i64\n",
                 "%v, %k : " + scalarName(x.spec.dtype) + ", i64");
  return {best, where};
}

const Array &Model::scan(StringRef combiner, const Array &x, size_t axis) {
  Array running = x;
  size_t next = 0;
  const Array &y = add(x.spec.dtype, x.shape(), [&](Shape i) {
    double &value = running.values[next++];
    if (i[axis]-- > 0)
      value = combine(combiner, running.at(i), value);
    return value;
  });
  body += y.name + " = kb.scan " + combiner.str() + " " + toString(x.shape()) +
          " axis " + to_string(axis) + " -> " + y.type +
          region(axisNames(x.shape().size()), readAll("%v", x),
                 "%v : " + scalarName(x.spec.dtype));
  return y;
}

const Array &Model::compress(const Array &x, const Array &condition,
                             size_t axis) {
  std::vector<int64_t> kept;
  for (auto [i, value] : llvm::enumerate(condition.values))
    if (value != 0)
      kept.push_back(static_cast<int64_t>(i));
  Shape shape = x.shape();
  shape[axis] = static_cast<int64_t>(kept.size());
  Array &y = add(x.spec.dtype, shape, [&](Shape i) {
    i[axis] = kept[i[axis]];
    return x.at(i);
  });
  shape[axis] = -1;
  y.type = typeName(TensorSpec::rowMajor(x.spec.dtype, shape));
  body += y.name + " = kb.op \"onnx.Compress\"(" + x.name + ", " +
          condition.name + ") {axis = " + to_string(axis) + "} : (" + x.type +
          ", " + condition.type + ") -> " + y.type + "\n";
  return y;
}

std::string Model::text(ArrayRef<const Array *> results) const {
  Names arguments, names, types;
  for (const Array *x : inputs)
    arguments.push_back(
        x->name + ": " + x->type +
        (llvm::is_contained(constants, x) ? " {kb.constant}" : ""));
  for (const Array *y : results) {
    names.push_back(y->name);
    types.push_back(y->type);
  }
  Names placed = types;
  for (auto [type, place] : llvm::zip(placed, places))
    if (std::optional<unsigned> input = place.replaces)
      type += " {kb.replaces = " + std::to_string(*input) + "}";
    else if (!place.strides.empty())
      type += " {kb.strides = " + toString(place.strides) + "}";
  return "func.func @main(" + llvm::join(arguments, ", ") + ") -> (" +
         llvm::join(placed, ", ") + ") {\n" + body + "return " +
         llvm::join(names, ", ") + " : " + llvm::join(types, ", ") + "\n}\n";
}
