// Builds a graph twice over: as the MLIR text of its primitives, and as the
// values that plain loops give for it.

#ifndef KB_UNITTESTS_COMPILER_MODEL_H
#define KB_UNITTESTS_COMPILER_MODEL_H

#include "Array.h"

#include "kb/Support/Graph.h"

#include <deque>
#include <random>

namespace kb::test {

/// `KB_TEST_SEED`, or 0. Other seeds give other inputs, configs and graphs.
uint64_t testSeed();

class Model {
public:
  explicit Model(uint64_t seed = 0) : random(seed * 1000003 + testSeed()) {}

  /// Uniform in [low, high].
  int64_t draw(int64_t low, int64_t high);
  /// Dense, or with its axes in any order, gaps between rows and an offset.
  TensorSpec anyLayout(DType dtype, const Shape &shape);
  /// Whole numbers in [low, high], which a test may then change.
  Array &input(const TensorSpec &spec, int64_t low, int64_t high);

  /// `op` is "add", "sub", "mul", "div" or "max". Axes of size 1 broadcast.
  const Array &binary(StringRef op, const Array &a, const Array &b);
  const Array &exp(const Array &x);
  /// Between floats, from a signed integer to a float, or to a wider integer.
  const Array &convert(const Array &x, DType dtype);
  const Array &isPositive(const Array &x);

  const Array &transpose(const Array &x, const Shape &order);
  const Array &reshape(const Array &x, const Shape &shape);
  /// Position `i` along `axis` is `start + i * step` of `x`, or 1 outside `x`.
  const Array &window(const Array &x, size_t axis, int64_t start, int64_t step,
                      int64_t count);
  /// `indices` is a vector of int32.
  const Array &gather(const Array &x, size_t axis, const Array &indices);

  /// The inverse of `gather`, for `indices` that are a permutation.
  const Array &scatter(const Array &x, size_t axis, const Array &indices);
  /// Combines the slices of `x` into those of `init` that `indices` name. With
  /// no combiner they replace them.
  const Array &scatterInto(StringRef combiner, const Array &init,
                           const Array &x, size_t axis, const Array &indices);
  /// The source positions in order, as int64.
  const Array &sort(const Array &x, size_t axis, bool descending);

  /// Reduced axes stay, with size 1.
  const Array &reduce(StringRef combiner, const Array &x, const Shape &axes);
  /// Sums `a * b`, which broadcast; in f32 if they are f16 or bf16.
  const Array &contract(const Array &a, const Array &b, const Shape &axes);
  /// Of `x` [n, c, length] and `weights` [o, c, taps], padded with zeros to
  /// give [n, o, length / stride].
  const Array &convolve(const Array &x, const Array &weights, int64_t stride);
  /// The winning values, and their first positions as int64.
  std::pair<const Array &, const Array &>
  reduceWithArg(StringRef combiner, const Array &x, int64_t axis);
  const Array &scan(StringRef combiner, const Array &x, size_t axis);
  /// Its shape is the true one, and its type has a `?`.
  const Array &compress(const Array &x, const Array &condition, size_t axis);

  std::string text(ArrayRef<const Array *> results) const;

  std::vector<const Array *> inputs;
  /// The inputs that are marked as constant.
  std::vector<const Array *> constants;
  /// One for each result, or none.
  std::vector<ResultPlace> places;

private:
  using Element = llvm::function_ref<double(const Shape &)>;

  Array &add(DType dtype, const Shape &shape, Element element);
  /// `lines` use the indices `%i0, %i1, ...` and define `%v`.
  const Array &map(DType dtype, const Shape &shape, const std::string &lines,
                   Element element);

  std::mt19937_64 random;
  std::deque<Array> arrays;
  std::string body;
};

} // namespace kb::test

#endif // KB_UNITTESTS_COMPILER_MODEL_H
