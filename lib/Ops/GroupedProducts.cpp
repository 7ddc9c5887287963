// The product of a mixture of experts: groups of rows, whose sizes are data,
// each times its own matrix. The groups are covered by slots of equal height,
// so that it becomes one batch of products, and each slot writes its own rows.
// With a height of 4, and 11 rows:
//
//   offsets     5, 5, 9           group 0 has rows 0 to 4, and group 2 up to 8
//   slots       0, 1 | | 2 | 3    the last is not filled, and so gives zeros
//   own rows    0, 4 | | 5 | 9    from these on
//   first row   0, 4 | | 5 | 7    no slot passes the last row

#include "MatrixProducts.h"

using namespace kb;
using namespace kb::ops;

namespace {
class Groups {
public:
  Groups(const Tensor &offsets, int64_t rows)
      : offsets(offsets), rows(rows), count(offsets.size(0)) {}

  Idx indexOf(const Val &group) const { return clampedIndex(group, count); }
  /// The first row of a group, or with `count` the end of the last.
  Val startOf(const Val &group) const {
    return clamp(offsets.where(group > 0, indexOf(group - 1)), 0, rows);
  }

  /// The rows that are past all groups count as one more.
  Val endOf(const Val &group) const {
    return select(group < count, startOf(group + 1), rows);
  }
  void checkOrder(const Idx &group) const {
    Val end = offsets(group), start = offsets.where(group > 0, group - 1);
    Val isInOrder = start <= end;
    check(isInOrder && end <= rows,
          "'offs' must not fall, be negative, or pass the last row");
  }

  Tensor offsets;
  int64_t rows, count;
};
} // namespace

/// With few rows for each group, each is a product of a vector.
static Tensor multiplyRows(const Tensor &x, const Tensor &weights,
                           const Groups &groups, DType dtype) {
  Tensor ofRow =
      sum(groups.rows, groups.count, DType::I32, [&](Idxs i, Idxs g) {
        groups.checkOrder(g[0]);
        Val end = groups.offsets(g);
        return (end <= i[0].to(DType::I32)).to(DType::I32);
      });
  Tensor sums = sum({x.size(0), weights.size(2)}, x.size(1), x.dtype(),
                    [&](Idxs i, Idxs k) {
                      Idx group = groups.indexOf(ofRow(i[0]));
                      Val left = x({i[0], k[0]});
                      return left * weights({group, k[0], i[1]});
                    });
  return map(sums.shape(), dtype, [&](Idxs i) {
    Val isInGroup = ofRow(i[0]) < groups.count;
    return select(isInGroup, sums(i), 0);
  });
}

static Tensor multiplySlots(const Tensor &x, const Tensor &weights,
                            const Groups &groups, DType dtype) {
  constexpr int64_t kLowest = 16, kHighest = 128;
  int64_t rows = groups.rows, n = weights.size(2);
  auto typical =
      static_cast<int64_t>(llvm::PowerOf2Ceil(3 * rows / (2 * groups.count)));
  int64_t height = std::min(rows, std::clamp(typical, kLowest, kHighest));
  int64_t slots =
      (rows + std::min(rows, groups.count + 1) * (height - 1)) / height;
  auto slotsOf = [&](const Idx &index) {
    Val group = index.to(DType::I32), start = groups.startOf(group);
    Val size = max(groups.startOf(group + 1) - start, 0);
    return (size + (height - 1)) / height;
  };
  Tensor firsts =
      sum(groups.count + 1, groups.count, DType::I32, [&](Idxs i, Idxs g) {
        groups.checkOrder(g[0]);
        Val own = slotsOf(g[0]);
        return select(g[0] < i[0], own, 0);
      });
  // Offsets that fall can ask for more slots than there are.
  int64_t mostFilled = groups.count * (rows / height + 1);
  Tensor owners = sum(slots, groups.count, DType::I32, [&](Idxs s, Idxs g) {
    Val first = firsts(g[0] + 1);
    return (first <= s[0].to(DType::I32)).to(DType::I32);
  });
  Tensor begins = map(slots, DType::I32, [&](Idxs s) {
    Val group = owners(s), place = s[0].to(DType::I32);
    place = place - firsts(trustedIndex(group, groups.count + 1));
    return groups.startOf(group) + place * height;
  });
  Tensor ends =
      map(slots, DType::I32, [&](Idxs s) { return groups.endOf(owners(s)); });
  Tensor starts = map(slots, DType::I32, [&](Idxs s) {
    return clamp(begins(s), 0, rows - height);
  });
  auto rowOf = [&](Idxs i) {
    return trustedIndex(starts(i[0]), rows - height + 1) + i[1];
  };
  Tensor sums =
      sum({slots, height, n}, x.size(1), x.dtype(), [&](Idxs i, Idxs k) {
        Val isFilled =
            i[0] < trustedIndex(firsts(Idx(groups.count)), mostFilled + 1);
        Idx row = rowOf(i), matrix = groups.indexOf(owners(i[0]));
        Val left = x.where(isFilled, {row, k[0]});
        return left * weights.where(isFilled, {matrix, k[0], i[2]});
      });
  return scatter({rows, n}, dtype, sums.shape(), [&](Idxs i) {
    Idx row = rowOf(i);
    Val number = row.to(DType::I32), hasBegun = begins(i[0]) <= number;
    Val isOwn = hasBegun && number < ends(i[0]);
    return Write{isOwn, sums(i).to(dtype), {row, i[2]}};
  });
}

/// Rows past the last group are 0.
static Expected<Tensors> groupedMm(const Call &call) {
  Tensor x = call.tensor("self"), weights = call.tensor("mat2");
  KB_TRY(call.requireFloat("self"));
  KB_TRY(call.requireType("mat2", x.dtype()));
  KB_ASSIGN(DType dtype, call.dtype("out_dtype", x.dtype()));
  if (x.rank() != 2 || weights.rank() != 3 || !call.has("offs") ||
      call.has("bias"))
    return unsupported("kb has only groups of the rows of a matrix, by 'offs', "
                       "times a batch of matrices, with no 'bias'");
  KB_TRY(call.requireType("offs", DType::I32));
  KB_TRY(call.requireShape("offs", weights.size(0)));
  KB_TRY(
      call.requireShape("mat2", {weights.size(0), x.size(1), weights.size(2)}));
  int64_t rows = x.size(0), count = weights.size(0);
  if (rows == 0 || count == 0)
    return Tensors{full({rows, weights.size(2)}, dtype, 0)};
  if (rows > 1 << 30 || count > 1 << 20)
    return unsupported(
        "there are {0} rows in {1} groups, must be at most 2^30 in 2^20", rows,
        count);
  Groups groups(call.tensor("offs"), rows);
  return Tensors{2 * rows <= count || rows == 1
                     ? multiplyRows(x, weights, groups, dtype)
                     : multiplySlots(x, weights, groups, dtype)};
}

void ops::registerGroupedProducts(Registry &registry) {
  registry.add("aten._grouped_mm",
               "self, mat2, offs?, bias?, out_dtype: dtype? -> output",
               groupedMm);
}
