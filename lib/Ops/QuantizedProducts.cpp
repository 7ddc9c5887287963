// Matrix products of FP8, of int8, and of floats with quantised weights.

#include "MatrixProducts.h"

using namespace kb;
using namespace kb::ops;

static Error requireDepth(StringRef name, const Tensor &b, int64_t axis,
                          const Tensor &a) {
  if (b.size(axis) == a.size(-1))
    return Error::success();
  return invalid("'{0}' has the shape {1}, which does not fit the shape {2}",
                 name, toString(b.shape()), toString(a.shape()));
}

namespace {
/// The scales of a matrix of `extent` x k: one for each block of it.
struct Scales {
  Tensor tensor;
  /// Whether the tensor's first axis is along k.
  bool isTransposed = false;
  int64_t rows = 1, terms = 1;

  bool variesAlongK() const {
    return tensor.rank() == 2 && tensor.size(isTransposed ? 0 : 1) > 1;
  }
  Val at(const Idx &x, const Idx &k) const {
    if (tensor.numElements() == 1)
      return tensor(IdxList(tensor.rank(), Idx(0)));
    Idx row = x / rows, block = variesAlongK() ? k / terms : Idx(0);
    return isTransposed ? tensor({block, row}) : tensor({row, block});
  }
};
} // namespace

static Expected<Scales> scalesOf(const Call &call, StringRef name,
                                 bool isTransposed, int64_t extent,
                                 int64_t depth) {
  constexpr int64_t kBlock = 128;
  KB_TRY(call.requireType(name, DType::F32));
  Scales scales{call.tensor(name), isTransposed, 1, kBlock};
  if (scales.tensor.numElements() == 1)
    return scales;
  auto blocks = [](int64_t size) {
    return llvm::divideCeilSigned(size, kBlock);
  };
  Shape shape(scales.tensor.shape());
  if (isTransposed)
    std::ranges::reverse(shape);
  if (shape == Shape{extent, 1} || shape == Shape{extent, blocks(depth)})
    return scales;
  scales.rows = kBlock;
  if (shape == Shape{blocks(extent), blocks(depth)})
    return scales;
  return invalid(
      "'{0}' has the shape {1}, must have one scale for the matrix, "
      "for each {2}, for each 128 terms of a {2}, or for each block of "
      "128 x 128",
      name, toString(scales.tensor.shape()), isTransposed ? "column" : "row");
}

static Expected<Tensors> scaledMm(const Call &call) {
  KB_ASSIGN(Tensor a, call.tensorOfRank("self", 2));
  KB_ASSIGN(Tensor b, call.tensorOfRank("mat2", 2));
  for (StringRef name : {"self", "mat2"})
    if (DType dtype = call.tensor(name).dtype(); !isFloat8(dtype))
      return invalid("'{0}' is {1}, must be a float of 8 bits", name,
                     toString(dtype));
  KB_TRY(requireDepth("mat2", b, 0, a));
  int64_t m = a.size(0), n = b.size(1), k = a.size(1);
  KB_ASSIGN(Scales ofA, scalesOf(call, "scale_a", false, m, k));
  KB_ASSIGN(Scales ofB, scalesOf(call, "scale_b", true, n, k));
  KB_ASSIGN(DType dtype, call.dtype("out_dtype", a.dtype()));
  if (!isFloat(dtype))
    return invalid("'out_dtype' is {0}, must be a float", toString(dtype));
  Tensor bias = call.tensor("bias");
  KB_TRY(call.requireFloat("bias"));
  if (bias && bias.numElements() != n)
    return invalid("'bias' has {0} elements, must have {1}", bias.numElements(),
                   n);
  // PyTorch's kernels disagree on whether it multiplies or divides.
  if (call.has("scale_result") && isFloat8(dtype))
    return unsupported("'scale_result' is given; scale the result instead");

  Tensor sums = sum({m, n}, k, DType::F32, [&](Idxs i, Idxs term) {
    auto scaled = [&](const Val &x, const Scales &scales, const Idx &row) {
      return scales.variesAlongK() ? x * scales.at(row, term[0]) : x.wide();
    };
    Val left = scaled(a({i[0], term[0]}), ofA, i[0]);
    return left * scaled(b({term[0], i[1]}), ofB, i[1]);
  });
  return Tensors{map({m, n}, dtype, [&](Idxs i) {
    Val result = sums(i);
    if (!ofA.variesAlongK())
      result = result * ofA.at(i[0], 0);
    if (!ofB.variesAlongK())
      result = result * ofB.at(i[1], 0);
    return bias ? result + bias(i[1]) : result;
  })};
}

static Expected<Tensors> intMm(const Call &call) {
  KB_ASSIGN(Tensor a, call.tensorOfRank("self", 2));
  KB_ASSIGN(Tensor b, call.tensorOfRank("mat2", 2));
  KB_TRY(call.requireType("self", DType::I8));
  KB_ASSIGN(Tensor sums, multiplyMatrices("self", a, "mat2", b));
  return Tensors{sums};
}

static Expected<Tensors> int8PackMm(const Call &call) {
  KB_ASSIGN(Tensor x, call.tensorOfRank("self", 2));
  KB_ASSIGN(Tensor weights, call.tensorOfRank("mat2", 2));
  KB_TRY(call.requireFloat("self"));
  KB_TRY(call.requireType("mat2", DType::I8));
  KB_TRY(requireDepth("mat2", weights, 1, x));
  KB_TRY(call.requireFloat("scales"));
  KB_TRY(call.requireShape("scales", weights.size(0)));
  Tensor sums = sum({x.size(0), weights.size(0)}, x.size(1), x.dtype(),
                    [&](Idxs i, Idxs k) {
                      Val left = x({i[0], k[0]}).wide();
                      return left * weights({i[1], k[0]}).to(left.dtype);
                    });
  return Tensors{map(sums.shape(), x.dtype(), [&](Idxs i) {
    Val total = sums(i);
    return total * call.tensor("scales")(i[1]);
  })};
}

/// `mat2` is as PyTorch packs it on CUDA: [n / 8, k / (32 w), 32, w] words. A
/// row has four lanes of w words in each 32 w terms. Word j of lane q has terms
/// 32 j + 2 q + {0, 8, 16, 24} in its low half, and the next ones in its high
/// half. The sum takes the terms in the order in which they are stored.
static Expected<Tensors> int4PackMm(const Call &call) {
  KB_ASSIGN(Tensor x, call.tensorOfRank("self", 2));
  KB_ASSIGN(Tensor words, call.tensorOfRank("mat2", 4));
  KB_TRY(call.requireFloat("self"));
  KB_TRY(call.requireType("mat2", DType::I32));
  int64_t depth = x.size(1), n = 8 * words.size(0), perLane = words.size(3),
          group = call.integer("qGroupSize"), span = 32 * perLane;
  if (!llvm::is_contained({1, 2, 4}, perLane) || depth % span != 0)
    return invalid("'mat2' has {0} words for a lane, must have 1, 2 or 4, and "
                   "32 times as many must divide the {1} columns of 'self'",
                   perLane, depth);
  KB_TRY(call.requireShape("mat2", {n / 8, depth / span, 32, perLane}));
  if (!llvm::is_contained({32, 64, 128, 256}, group) || depth % group != 0)
    return invalid("'qGroupSize' is {0}, must be 32, 64, 128 or 256, and "
                   "divide the {1} columns of 'self'",
                   group, depth);
  KB_TRY(call.requireType("qScaleAndZeros", x.dtype()));
  KB_TRY(call.requireShape("qScaleAndZeros", {depth / group, n, 2}));
  Tensor scales = call.tensor("qScaleAndZeros");
  Tensor sums = sum({x.size(0), n}, depth, x.dtype(), [&](Idxs i, Idxs k) {
    const Idx &row = i[1], &term = k[0];
    Idx lane = term % span / (8 * perLane), word = term / 8 % perLane,
        pair = term % 8 / 2, half = term % 2;
    Idx first = term / span * span + word * 32;
    Idx block = group < span ? first / group : term / group;
    Val left = x({i[0], first + pair * 8 + lane * 2 + half}).wide();
    Val stored = words({row / 8, term / span, row % 8 * 4 + lane, word});
    Val code = shiftRight(stored, (pair * 4 + half * 16).to(DType::I32)) & 15;
    Val level = (code - 8).to(left.dtype);
    Val scaled = level * scales({block, row, 0});
    return left * (scaled + scales({block, row, 1})).to(x.dtype());
  });
  return Tensors{convert(sums, x.dtype())};
}

/// A scale or a zero point as a tensor that broadcasts to a product of this
/// `shape`, along whose rows or columns it may vary.
static Expected<Tensor> spread(const Call &call, StringRef name,
                               ArrayRef<int64_t> shape, bool isOfRows) {
  Tensor given = call.tensor(name);
  if (!given || given.numElements() == 1)
    return given ? reshape(given, {}) : given;
  Tensor matrix = given.rank() == 1 && isOfRows
                      ? reshape(given, {given.size(0), 1})
                      : given;
  if (broadcastShapes(shape, matrix.shape()) != Shape(shape) ||
      (matrix.rank() > 1 && matrix.size(isOfRows ? -1 : -2) != 1))
    return invalid("'{0}' has the shape {1}, must have one element, or one for "
                   "each {2}",
                   name, toString(given.shape()), isOfRows ? "row" : "column");
  return matrix;
}

/// The tensor cores multiply signed bytes as they are, and
///   sum (a - y) (b - z) = sum a b - z sum a - y sum b + k y z.
/// Unsigned bytes and their zero point both move down by 128 first. Vectors
/// count as matrices of one row or column.
static Expected<Tensor> multiplyIntegers(const Call &call, StringRef left,
                                         StringRef right) {
  std::array names = {left, right};
  std::array<StringRef, 2> zeroNames = {"a_zero_point", "b_zero_point"};
  std::array<Tensor, 2> matrices, bytes, zeros, totals;
  auto shiftOf = [&](size_t side) {
    return matrices[side].dtype() == DType::U8 ? 128 : 0;
  };
  for (size_t side : {0, 1}) {
    Tensor x = call.tensor(names[side]);
    if (x.rank() == 0 || (x.dtype() != DType::I8 && x.dtype() != DType::U8))
      return invalid("'{0}' must be int8 or uint8, of rank 1 or more",
                     names[side]);
    KB_TRY(call.requireType(zeroNames[side], x.dtype()));
    if (x.rank() == 1)
      x = reshape(x, side == 0 ? Shape{1, x.size(0)} : Shape{x.size(0), 1});
    matrices[side] = bytes[side] = x;
    if (shiftOf(side) != 0)
      bytes[side] =
          map(x.shape(), DType::I8, [&](Idxs i) { return x(i) ^ 128; });
  }
  KB_ASSIGN(Tensor sums, multiplyMatrices(left, bytes[0], right, bytes[1]));
  int64_t depth = matrices[0].size(-1);
  for (size_t side : {0, 1}) {
    KB_ASSIGN(zeros[side],
              spread(call, zeroNames[side], sums.shape(), side == 0));
    if (!zeros[side] && shiftOf(side) == 0)
      continue;
    const Tensor &other = matrices[1 - side];
    Shape shape(other.shape());
    size_t axis = shape.size() - (side == 0 ? 2 : 1);
    shape[axis] = 1;
    totals[side] = sum(shape, depth, DType::I32, [&](Idxs i, Idxs k) {
      IdxList at(i);
      at[axis] = k[0];
      return other(at).to(DType::I32) - shiftOf(1 - side);
    });
  }
  return map(sums.shape(), DType::I32, [&](Idxs i) {
    Val result = sums(i), both = constant(depth, DType::I32);
    for (size_t side : {0, 1}) {
      Val zero = (zeros[side] ? zeros[side].broadcast(i).to(DType::I32)
                              : constant(0, DType::I32)) -
                 shiftOf(side);
      both = both * zero;
      if (totals[side])
        result = result - zero * totals[side].broadcast(i);
    }
    return result + both;
  });
}

/// Drops the axes that vectors were given.
static Tensors withoutVectorAxes(const Tensor &product, const Tensor &a,
                                 const Tensor &b) {
  Shape shape(product.shape());
  if (a.rank() == 1)
    shape.erase(shape.end() - 2);
  if (b.rank() == 1)
    shape.pop_back();
  return {reshape(product, shape)};
}

static Expected<Tensors> matMulInteger(const Call &call) {
  KB_ASSIGN(Tensor sums, multiplyIntegers(call, "A", "B"));
  return withoutVectorAxes(sums, call.tensor("A"), call.tensor("B"));
}

static Expected<Tensors> qLinearMatMul(const Call &call) {
  KB_ASSIGN(Tensor sums, multiplyIntegers(call, "a", "b"));
  for (StringRef name : {"a_scale", "b_scale", "y_scale"})
    KB_TRY(call.requireFloat(name));
  KB_TRY(call.requireInteger("y_zero_point"));
  KB_ASSIGN(Tensor ofA, spread(call, "a_scale", sums.shape(), true));
  KB_ASSIGN(Tensor ofB, spread(call, "b_scale", sums.shape(), false));
  KB_ASSIGN(Tensor ofY, spread(call, "y_scale", sums.shape(), true));
  KB_ASSIGN(Tensor zero, spread(call, "y_zero_point", sums.shape(), true));
  DType dtype = zero.dtype();
  Tensor levels = map(sums.shape(), dtype, [&](Idxs i) {
    // Each step rounds, so that a level near a tie is the same everywhere.
    auto rounded = [](const Val &x) { return x.to(DType::F64).to(DType::F32); };
    Val left = ofA.broadcast(i).to(DType::F64);
    Val both = rounded(left * ofB.broadcast(i)).to(DType::F64);
    Val scale = rounded(both / ofY.broadcast(i));
    Val level = roundEven(sums(i).to(DType::F64) * scale);
    Val low = lowest(dtype), high = highest(dtype);
    return clamp(level + zero.broadcast(i), low, high);
  });
  return withoutVectorAxes(levels, call.tensor("a"), call.tensor("b"));
}

/// Code `k` of the row that starts at byte `start`. The low bits come first.
static Val codeAt(const Tensor &bytes, const Idx &start, const Idx &k,
                  int64_t bits) {
  int64_t perByte = 8 / bits;
  Val byte = bytes(start + k / perByte);
  return shiftRight(byte, (k % perByte * bits).to(DType::U8)) &
         ((1 << bits) - 1);
}

static Expected<Tensors> matMulNBits(const Call &call) {
  Tensor a = call.tensor("A"), codes = call.tensor("B"),
         scales = call.tensor("scales"), zeros = call.tensor("zero_points"),
         groups = call.tensor("g_idx"), bias = call.tensor("bias");
  int64_t depth = call.integer("K"), n = call.integer("N"),
          bits = call.integer("bits", 4), block = call.integer("block_size");
  KB_TRY(call.requireFloat("A"));
  if (a.rank() == 0 || a.size(-1) != depth)
    return invalid("'A' has the shape {0}, must end in the {1} of 'K'",
                   toString(a.shape()), depth);
  if (bits != 2 && bits != 4 && bits != 8)
    return unsupported("'bits' is {0}, must be 2, 4 or 8", bits);
  if (block < 16 || block > 1 << 20 || !llvm::isPowerOf2_64(block))
    return invalid(
        "'block_size' is {0}, must be a power of two from 16 to 2^20", block);
  KB_TRY(checkShape("N", {n, depth}));
  int64_t blocks = llvm::divideCeilSigned(depth, block),
          rowBytes = blocks * block * bits / 8;
  bool packsZeros = zeros && zeros.dtype() == DType::U8;
  int64_t zeroRow =
      packsZeros ? llvm::divideCeilSigned(blocks * bits, 8) : blocks;
  KB_TRY(call.requireType("B", DType::U8));
  KB_TRY(call.requireInteger("g_idx"));
  for (StringRef name : {"scales", "bias", packsZeros ? "bias" : "zero_points"})
    KB_TRY(call.requireType(name, a.dtype()));
  for (auto [name, count] : {std::pair<StringRef, int64_t>("B", n * rowBytes),
                             {"scales", n * blocks},
                             {"zero_points", n * zeroRow},
                             {"g_idx", depth},
                             {"bias", n}})
    if (Tensor given = call.tensor(name); given && given.numElements() != count)
      return invalid("'{0}' has {1} elements, must have {2}", name,
                     given.numElements(), count);

  Tensor weights = map({depth, n}, a.dtype(), [&](Idxs i) {
    const Idx &k = i[0], &row = i[1];
    Idx group = groups
                    ? checkedIndex(groups(k), blocks, "'g_idx' is out of range",
                                   Negatives::Refuse)
                    : k / block;
    Val code = codeAt(codes, row * rowBytes, k, bits).to(computedIn(a.dtype()));
    Val zero = !zeros       ? constant(1 << (bits - 1), code.dtype)
               : packsZeros ? codeAt(zeros, row * zeroRow, group, bits)
                            : zeros(row * blocks + group);
    Val level = code - zero;
    return level * scales(row * blocks + group);
  });
  KB_ASSIGN(Tensor sums, multiplyMatrices("A", a, "B", weights));
  return Tensors{map(sums.shape(), a.dtype(), [&](Idxs i) {
    Val total = sums(i);
    return bias ? total + bias(i.back()) : total;
  })};
}

void ops::registerQuantizedProducts(Registry &registry) {
  // Sums are promoted whatever `use_fast_accum` says.
  registry.add("aten._scaled_mm",
               "self, mat2, scale_a, scale_b, bias?, scale_result?, "
               "out_dtype: dtype?, use_fast_accum: ignored -> output",
               scaledMm);
  registry.add("aten._int_mm", "self, mat2 -> output", intMm);
  registry.add("aten._weight_int8pack_mm", "self, mat2, scales -> output",
               int8PackMm);
  registry.add("aten._weight_int4pack_mm",
               "self, mat2, qGroupSize: int, qScaleAndZeros -> output",
               int4PackMm);
  registry.add("onnx.MatMulInteger", "A, B, a_zero_point?, b_zero_point? -> Y",
               matMulInteger);
  registry.add("onnx.QLinearMatMul",
               "a, a_scale, a_zero_point, b, b_scale, b_zero_point, y_scale, "
               "y_zero_point -> y",
               qLinearMatMul);
  registry.add("onnx.com.microsoft.MatMulNBits",
               "A, B, scales, zero_points?, g_idx?, bias?, K: int, N: int, "
               "bits: int?, block_size: int, accuracy_level: ignored -> Y",
               matMulNBits);
}
