// Matrix products, plain and batched, with and without a scaled addend.

#include "MatrixProducts.h"

#include <cmath>

using namespace kb;
using namespace kb::ops;

namespace {
/// A tensor as a batch of matrices. A vector is one row on the left of a
/// product, and one column on its right.
struct Factor {
  StringRef name;
  Tensor tensor;
  bool transposed = false;

  bool isVector() const { return tensor.rank() == 1; }
  ArrayRef<int64_t> batch() const {
    return tensor.shape().drop_back(isVector() ? 1 : 2);
  }
  int64_t rows() const {
    return tensor.size(transposed || isVector() ? -1 : -2);
  }
  int64_t columns() const { return tensor.size(transposed ? -2 : -1); }

  Val at(Idxs batchIndices, const Idx &row, const Idx &column) const {
    IdxList indices(batchIndices);
    indices.append({transposed ? column : row, transposed ? row : column});
    return tensor.broadcast(indices);
  }
};

/// What loses its fraction where integers are scaled by one.
enum class Truncated : uint8_t { Result, Scales };
} // namespace

/// The sums, in the accumulator's type.
static Expected<Tensor> multiply(const Factor &a, const Factor &b) {
  DType dtype = a.tensor.dtype();
  if (dtype == DType::Bool)
    return invalid("'{0}' is bool, must be a number", a.name);
  if (b.tensor.dtype() != dtype)
    return invalid("'{0}' is {1}, must be {2} as '{3}' is", b.name,
                   toString(b.tensor.dtype()), toString(dtype), a.name);
  std::optional<Shape> shape = broadcastShapes(a.batch(), b.batch());
  if (!shape || a.columns() != b.rows())
    return invalid(
        "'{0}' has the shape {1}, which does not fit the shape {2} of '{3}'",
        b.name, toString(b.tensor.shape()), toString(a.tensor.shape()), a.name);
  size_t batchRank = shape->size();
  if (!a.isVector())
    shape->push_back(a.rows());
  if (!b.isVector())
    shape->push_back(b.columns());
  DType wide = accumulatorFor(dtype);
  return sum(*shape, a.columns(), dtype, [&](Idxs i, Idxs k) {
    Idxs batch = i.take_front(batchRank);
    Val left = a.isVector() ? a.tensor(k) : a.at(batch, i[batchRank], k[0]);
    Val right = b.isVector() ? b.tensor(k) : b.at(batch, k[0], i.back());
    return left.to(wide) * right.to(wide);
  });
}

Expected<Tensor> ops::multiplyMatrices(StringRef left, const Tensor &a,
                                       StringRef right, const Tensor &b) {
  return multiply({left, a}, {right, b});
}

/// `alpha * a * b + beta * addend`, where a factor of 0 ignores its term, even
/// an infinite one.
static Expected<Tensors> multiplyAdd(const Call &call, const Factor &a,
                                     const Factor &b, StringRef addendName,
                                     Truncated truncated = Truncated::Result) {
  KB_ASSIGN(Tensor sums, multiply(a, b));
  // A product with a vector never reaches the tensor cores.
  if (call.flag("allow_tf32") && a.rows() > 1 && b.columns() > 1)
    sums.value.getDefiningOp()->setAttr(
        kTf32Attr, mlir::UnitAttr::get(sums.value.getContext()));
  DType dtype = a.tensor.dtype();
  Tensor addend = call.tensor(addendName);
  if (addend && addend.dtype() != dtype)
    return invalid("'{0}' is {1}, must be {2} as '{3}' is", addendName,
                   toString(addend.dtype()), toString(dtype), a.name);
  if (addend &&
      broadcastShapes(sums.shape(), addend.shape()) != Shape(sums.shape()))
    return invalid("'{0}' has the shape {1}, must broadcast to {2}", addendName,
                   toString(addend.shape()), toString(sums.shape()));
  double alpha = call.real("alpha", 1),
         beta = addend ? call.real("beta", 1) : 0;
  if (!isFloat(dtype) && truncated == Truncated::Scales) {
    alpha = std::trunc(alpha);
    beta = std::trunc(beta);
  }
  bool isWhole = alpha == std::trunc(alpha) && beta == std::trunc(beta);
  DType wide = isFloat(dtype) || isWhole ? sums.dtype() : DType::F64;
  auto scaled = [&](const Val &x, double factor) {
    return factor == 1 ? x.to(wide) : x.to(wide) * factor;
  };
  return Tensors{map(sums.shape(), dtype, [&](Idxs i) {
    Val result = alpha == 0 ? constant(0, wide) : scaled(sums(i), alpha);
    return beta == 0 ? result : result + scaled(addend.broadcast(i), beta);
  })};
}

static Expected<Tensors> matMul(const Call &call) {
  for (StringRef name : {"A", "B"})
    if (call.tensor(name).rank() == 0)
      return invalid("'{0}' is a scalar, must have rank 1 or more", name);
  return multiplyAdd(call, {"A", call.tensor("A")}, {"B", call.tensor("B")},
                     "");
}

static Expected<Tensors> gemm(const Call &call) {
  Tensor a = call.tensor("A");
  if (a.rank() == 0)
    return invalid("'A' is a scalar, must have rank 1 or more");
  KB_ASSIGN(Tensor b, call.tensorOfRank("B", 2));
  return multiplyAdd(call,
                     {"A", a, a.rank() > 1 && call.integer("transA") != 0},
                     {"B", b, call.integer("transB") != 0}, "C");
}

/// aten's products take one rank, and do not broadcast batches.
static Body atenProduct(int64_t rank, StringRef left, StringRef right,
                        StringRef addend = "") {
  return [=](const Call &call) -> Expected<Tensors> {
    KB_ASSIGN(Tensor a, call.tensorOfRank(left, rank));
    KB_ASSIGN(Tensor b, call.tensorOfRank(right, rank));
    if (rank == 3 && a.size(0) != b.size(0))
      return invalid("'{0}' has {1} batches, must have the {2} of '{3}'", right,
                     b.size(0), a.size(0), left);
    return multiplyAdd(call, {left, a}, {right, b}, addend, Truncated::Scales);
  };
}

void ops::registerMatrixProducts(Registry &registry) {
  registerGroupedProducts(registry);
  registerQuantizedProducts(registry);
  registry.add("onnx.MatMul", "A, B -> Y", matMul);
  registry.add(
      "onnx.Gemm",
      "A, B, C?, alpha: float?, beta: float?, transA: int?, transB: int? -> Y",
      gemm);
  registry.add("aten.mm", "self, mat2, allow_tf32: int? -> output",
               atenProduct(2, "self", "mat2"));
  registry.add("aten.bmm", "self, mat2, allow_tf32: int? -> output",
               atenProduct(3, "self", "mat2"));
  registry.add("aten.addmm",
               "self, mat1, mat2, beta: float?, alpha: float?, "
               "allow_tf32: int? -> output",
               atenProduct(2, "mat1", "mat2", "self"));
  registry.add("aten.baddbmm",
               "self, batch1, batch2, beta: float?, alpha: float?, "
               "allow_tf32: int? -> output",
               atenProduct(3, "batch1", "batch2", "self"));
}
