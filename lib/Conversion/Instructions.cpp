#include "Instructions.h"

#include "kb/Dialect/KBT/KBT.h"

using namespace mlir;
using namespace kb;
using llvm::formatv;
using Sim = SimInstruction;
using Spelling = Instruction::Spelling;
using Variant = Instruction::Variant;

static constexpr llvm::StringLiteral kInstructionAttr = "kbt.instruction";
static constexpr llvm::StringLiteral kVariantAttr = "kbt.variant";

/// Gives "$first, ..." for `count` operands.
static std::string operandList(int64_t first, int64_t count) {
  std::string list;
  for (int64_t i = first; i < first + count; ++i)
    list += (i == first ? "$" : ", $") + std::to_string(i);
  return list;
}

static std::string repeated(StringRef text, int64_t count) {
  std::string all;
  for (int64_t i = 0; i < count; ++i)
    all += text;
  return all;
}

/// Constraints by which `count` operands are the first results too.
static std::string tied(int64_t count) {
  std::string constraints;
  for (int64_t i = 0; i < count; ++i)
    constraints += "," + std::to_string(i);
  return constraints;
}

/// The variant is whether to go round the L1, and whether to prefetch.
static std::string asyncCopy(Variant variant) {
  return formatv("cp.async.{0}.shared.global{1} [$0], [$1], $2",
                 variant[0] ? "cg" : "ca", variant[1] ? ".L2::256B" : "");
}

/// The variant is the rank, and whether to multicast.
static Spelling tmaLoad(Variant variant) {
  return {formatv("cp.async.bulk.tensor.{0}d.shared::cluster.global.mbarrier::"
                  "complete_tx::bytes{1} [$0], [$1, {{{2}}], [$2]{3};",
                  variant[0], variant[1] ? ".multicast::cluster" : "",
                  operandList(4, variant[0]), variant[1] ? ", $3" : ""),
          "r,l,r,h" + repeated(",r", variant[0])};
}

/// The same in im2col mode.
static Spelling tmaLoadWindows(Variant variant) {
  int64_t rank = variant[0];
  return {formatv("cp.async.bulk.tensor.{0}d.shared::cluster.global.im2col."
                  "mbarrier::complete_tx::bytes{1} [$0], [$1, {{{2}}], [$2], "
                  "{{{3}}{4};",
                  rank, variant[1] ? ".multicast::cluster" : "",
                  operandList(4, rank), operandList(4 + rank, rank - 2),
                  variant[1] ? ", $3" : ""),
          "r,l,r,h" + repeated(",r", rank) + repeated(",h", rank - 2)};
}

/// The variant is the rank.
static Spelling tmaStore(Variant variant) {
  return {formatv("cp.async.bulk.tensor.{0}d.global.shared::cta.bulk_group "
                  "[$1, {{{1}}], [$0];",
                  variant[0], operandList(2, variant[0])),
          "r,l" + repeated(",r", variant[0])};
}

static const kbt::MmaInfo &mmaOf(Variant variant) {
  return kbt::infoOf(
      kbt::symbolizeMmaType(variant[0]).value_or(kbt::MmaType::F16));
}

/// Gives "f32.e4m3.e5m2" and the like.
static std::string typesOf(const kbt::MmaInfo &mma) {
  return formatv("{0}.{1}.{2}", isFloat(mma.sums) ? "f32" : "s32",
                 kbt::ptxNameOf(mma.a), kbt::ptxNameOf(mma.b));
}

/// The variant is a `kbt::MmaType` of bytes.
static Spelling mmaOfBytes(Variant variant) {
  const kbt::MmaInfo &mma = mmaOf(variant);
  std::string types = typesOf(mma);
  return {formatv("mma.sync.aligned.m16n8k32.row.col.{0}.{1} {{{2}}, {{{3}}, "
                  "{{{4}}, {{{5}};",
                  types, types.substr(0, 3), operandList(0, 4),
                  operandList(5, 4), operandList(9, 2), operandList(11, 4)),
          isFloat(mma.sums) ? "=f,=f,=f,=f,n,r,r,r,r,r,r,f,f,f,f"
                            : "=r,=r,=r,=r,n,r,r,r,r,r,r,r,r,r,r"};
}

/// The variant is whether to take the 16 rows as two instructions of 8, as
/// targets before sm_90 must.
static Spelling mmaOfDoubles(Variant variant) {
  return {formatv(variant[0]
                      ? "mma.sync.aligned.m8n8k4.{0} {{$0, $1}, {{$5}, {{$7}, "
                        "{{$8, $9}; mma.sync.aligned.m8n8k4.{0} {{$2, $3}, "
                        "{{$6}, {{$7}, {{$10, $11};"
                      : "mma.sync.aligned.m16n8k4.{0} {{$0, $1, $2, $3}, "
                        "{{$5, $6}, {{$7}, {{$8, $9, $10, $11};",
                  "row.col.f64.f64.f64.f64"),
          "=&d,=&d,=&d,=&d,n,d,d,d,d,d,d,d"};
}

/// The variant is the `kbt::MmaType`, the accumulators of a thread, and whether
/// A is in registers.
template <bool Adds> static Spelling wgmma(Variant variant) {
  const kbt::MmaInfo &mma = mmaOf(variant);
  int64_t count = variant[1], a = count + 4, b = a + (variant[2] ? 4 : 1);
  std::string transposes;
  if (mma.transposes())
    transposes = ", " + (variant[2] ? operandList(count + 3, 1)
                                    : operandList(count + 2, 2));
  return {
      formatv("wgmma.mma_async.sync.aligned.m64n{0}k{1}.{2} "
              "{{{3}}, {4}, ${5}, {6}{7}{8};",
              2 * count, mma.depth(), typesOf(mma), operandList(0, count),
              variant[2] ? "{" + operandList(a, 4) + "}" : operandList(a, 1), b,
              int(Adds), isFloat(mma.sums) ? ", 1, 1" : "", transposes),
      repeated(isFloat(mma.sums) ? "=f," : "=r,", count) + "n,n,n,n," +
          (variant[2] ? "r,r,r,r,l" : "l,l") + tied(Adds ? count : 0)};
}

/// The variant is the accumulators, which pass through the wait so that no use
/// of them can move above it.
template <bool Floats> static Spelling wgmmaWait(Variant variant) {
  return {formatv("wgmma.wait_group.sync.aligned ${0};", variant[0]),
          repeated(Floats ? "=f," : "=r,", variant[0]) + "n" +
              tied(variant[0])};
}

static Spelling mbarrierWait(StringRef scope) {
  return {formatv("{{ .reg .pred p; W: mbarrier.try_wait.parity{0}.shared::cta."
                  "b64 p, [$0], $1; @!p bra W; }",
                  scope),
          "r,r"};
}

#define KB_FIXED(text, constraints)                                            \
  0, [](Variant) { return Spelling{text, constraints}; }

static constexpr Instruction kInstructions[] = {
    {"cp_async", Sim::CopyAsync, 2,
     [](Variant each) { return Spelling{asyncCopy(each) + ";", "r,l,n"}; }},
    {"cp_async_or_zeros", Sim::CopyAsyncOrZeros, 2,
     [](Variant each) {
       return Spelling{asyncCopy(each) + ", $3;", "r,l,n,r"};
     }},
    {"bulk_load", Sim::BulkLoad,
     KB_FIXED("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::"
              "bytes [$0], [$1], $2, [$3];",
              "r,l,r,r")},
    {"bulk_store", Sim::BulkStore,
     KB_FIXED("cp.async.bulk.global.shared::cta.bulk_group [$0], [$1], $2;",
              "l,r,r")},
    {"tma_load", Sim::TensorLoad, 2, tmaLoad},
    {"tma_load_im2col", Sim::TensorLoad, 2, tmaLoadWindows},
    {"tma_store", Sim::TensorStore, 1, tmaStore},
    {"store_async", Sim::StoreAsync,
     KB_FIXED("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 "
              "[$0], {$2, $3, $4, $5}, [$1];",
              "r,r,r,r,r,r")},
    {"stmatrix", Sim::StoreMatrix,
     KB_FIXED("stmatrix.sync.aligned.m8n8.x4.shared.b16 [$0], "
              "{$1, $2, $3, $4};",
              "r,r,r,r,r")},
    {"add_2", Sim::AddVector,
     KB_FIXED("red.global.add.v2.f32 [$0], {$1, $2};", "l,f,f")},
    {"add_4", Sim::AddVector,
     KB_FIXED("red.global.add.v4.f32 [$0], {$1, $2, $3, $4};", "l,f,f,f,f")},
    {"mapa", Sim::MapShared,
     KB_FIXED("mapa.shared::cluster.u32 $0, $1, $2;", "=r,r,r")},

    {"mbarrier_init", Sim::MbarrierInit,
     KB_FIXED("mbarrier.init.shared::cta.b64 [$0], $1;", "r,r")},
    {"mbarrier_arrive", Sim::MbarrierArrive,
     KB_FIXED("mbarrier.arrive.shared::cta.b64 _, [$0];", "r")},
    {"mbarrier_arrive_cluster", Sim::MbarrierArrive,
     KB_FIXED("mbarrier.arrive.shared::cluster.b64 _, [$0];", "r")},
    {"mbarrier_expect", Sim::MbarrierExpect,
     KB_FIXED("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "r,r")},
    {"mbarrier_wait", Sim::MbarrierWait, 0,
     [](Variant) { return mbarrierWait(""); }},
    {"mbarrier_wait_cluster", Sim::MbarrierWait, 0,
     [](Variant) { return mbarrierWait(".acquire.cluster"); }},
    {"barrier_arrive", Sim::BarrierArrive,
     KB_FIXED("bar.arrive $0, $1;", "r,n")},
    {"barrier_wait", Sim::Barrier, KB_FIXED("bar.sync $0, $1;", "r,n")},

    {"mma_bytes", Sim::Mma, 1, mmaOfBytes},
    {"mma_doubles", Sim::Mma, 1, mmaOfDoubles},
    {"wgmma", Sim::WarpGroupMma, 3, wgmma<true>},
    {"wgmma_overwrite", Sim::WarpGroupMmaOverwrite, 3, wgmma<false>},
    {"wgmma_wait", Sim::WarpGroupWait, 1, wgmmaWait<true>},
    {"wgmma_wait_integers", Sim::WarpGroupWait, 1, wgmmaWait<false>},

    {"warp_max", Sim::WarpMax,
     KB_FIXED("redux.sync.max.s32 $0, $1, -1;", "=r,r")},
    {"round_to_bf16", Sim::RoundToBfloat,
     KB_FIXED("cvt.rn.bf16x2.f32 $0, $1, 0f00000000;", "=r,f"),
     /*isPure=*/true},
    {"exp2", Sim::ApproximateExp2,
     KB_FIXED("ex2.approx.ftz.f32 $0, $1;", "=f,f"), /*isPure=*/true},
    {"tanh", Sim::ApproximateTanh, KB_FIXED("tanh.approx.f32 $0, $1;", "=f,f"),
     /*isPure=*/true},
    {"reciprocal", Sim::ApproximateReciprocal,
     KB_FIXED("rcp.approx.ftz.f32 $0, $1;", "=f,f"), /*isPure=*/true},
};

#undef KB_FIXED

static const Instruction *findRow(StringRef name) {
  const Instruction *row = llvm::find_if(
      kInstructions, [&](const Instruction &row) { return row.name == name; });
  return row == std::end(kInstructions) ? nullptr : row;
}

static Spelling spellingOf(const Instruction &row, Variant variant) {
  Spelling spelling = row.spell(variant);
  if (!row.isPure)
    spelling.constraints += ",~{memory}";
  return spelling;
}

const Instruction &Instruction::named(StringRef name) {
  const Instruction *row = findRow(name);
  assert(row && "no such instruction");
  return *row;
}

const Instruction *Instruction::of(LLVM::InlineAsmOp op) {
  auto name = op->getAttrOfType<StringAttr>(kInstructionAttr);
  const Instruction *row = name ? findRow(name) : nullptr;
  auto numbers = op->getAttrOfType<DenseI64ArrayAttr>(kVariantAttr);
  Variant variant = numbers ? numbers.asArrayRef() : Variant();
  if (!row || variant.size() != row->variantSize ||
      llvm::any_of(variant, [](int64_t n) { return n < 0 || n > 256; }))
    return nullptr;
  Spelling spelling = spellingOf(*row, variant);
  // Results and the clobber are no operands.
  StringRef constraints = spelling.constraints;
  size_t operands = constraints.count(',') + 1 - constraints.count('=') -
                    constraints.count('~');
  return spelling.text == op.getAsmString() &&
                 constraints == op.getConstraints() &&
                 operands == op.getNumOperands()
             ? row
             : nullptr;
}

LLVM::InlineAsmOp Instruction::create(OpBuilder &builder, Location loc,
                                      Variant variant, Type result,
                                      ValueRange operands) const {
  Spelling spelling = spellingOf(*this, variant);
  auto op = LLVM::InlineAsmOp::create(builder, loc, result, operands,
                                      spelling.text, spelling.constraints,
                                      /*has_side_effects=*/!isPure, false,
                                      LLVM::tailcallkind::TailCallKind::None,
                                      LLVM::AsmDialectAttr(), ArrayAttr());
  op->setAttr(kInstructionAttr, builder.getStringAttr(name));
  if (!variant.empty())
    op->setAttr(kVariantAttr, builder.getDenseI64ArrayAttr(variant));
  return op;
}
