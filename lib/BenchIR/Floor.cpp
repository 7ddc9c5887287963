// Builds the two kernels whose times make a case's floor: one that only moves
// bytes, and one that only multiplies.

#include "kb/BenchIR/Services.h"
#include "kb/Compiler/Job.h"

#include "kb/Emit/BlockEmitter.h"

using namespace mlir;
using namespace kb;

/// Starts the graph's function, for `builder` to fill.
static func::FuncOp startGraph(OpBuilder &builder, TypeRange inputs,
                               Type result) {
  auto graph = func::FuncOp::create(builder, builder.getUnknownLoc(), "main",
                                    builder.getFunctionType(inputs, result));
  builder.setInsertionPointToEnd(graph.addEntryBlock());
  return graph;
}

Expected<Program> kb::compileStream(int64_t bytes, const Target &target) {
  Job job(target);
  OpBuilder builder = OpBuilder::atBlockEnd(job.module->getBody());
  Location loc = builder.getUnknownLoc();
  int64_t words = 4 * std::max<int64_t>(1, llvm::divideCeilSigned(bytes, 32));
  Type type = RankedTensorType::get({words}, builder.getF32Type());
  func::FuncOp graph = startGraph(builder, type, type);
  auto copy = MapOp::create(builder, loc, type, ArrayRef(words));
  func::ReturnOp::create(builder, loc, copy.getResult());
  Block *body = addBody(copy.getRegion());
  builder.setInsertionPointToEnd(body);
  Value word =
      ReadOp::create(builder, loc, builder.getF32Type(), graph.getArgument(0),
                     body->getArguments(), Value(), Value());
  YieldOp::create(builder, loc, word);
  KB_TRY(job.advanceTo(Stage::Kernel));
  if (target.allowsDependents())
    job.module.get()->setAttr(kbt::kDependentAttr, builder.getUnitAttr());
  KB_TRY(job.advanceTo(Stage::Kbt));
  KB_ASSIGN(Program program, job.generateProgram());
  program.launches[0].startsEarly = true;
  return program;
}

namespace {
/// One trip of the loop: it updates the sums, with this many multiply-adds for
/// each thread.
struct Trip {
  int64_t numSums, multiplyAdds;
  std::function<Values(Values)> update;
};
} // namespace

static Trip warpGroupTrip(BlockEmitter &out, kbt::MmaType kind, Value bits) {
  constexpr int64_t kN = 256, kRowWords = 32, kRepeats = 4;
  Value tile = out.shared(bits.getType(), kN * kRowWords, /*atByte=*/0);
  out.loop(out.thread, kN * kRowWords, out.numThreads,
           [&](const Index &i) { out.store(bits, tile, {i, {}}); });
  out.sync(kbt::SyncKind::ProxyFence);
  out.barrier();
  Value rows = out.make<kbt::DescriptorOp>(tile, out.value(0), 0, 16);
  return {kN / 2, kN / 2 * kbt::infoOf(kind).depth() * kRepeats,
          [&out, kind, rows](Values sums) {
            SmallVector<Type> types(ValueRange(sums).getTypes());
            out.sync(kbt::SyncKind::WgmmaFence);
            for (int64_t i = 0; i < kRepeats; ++i)
              sums = out.emit<kbt::WgmmaOp>(types, kind, rows, ValueRange(),
                                            false, rows, false, sums)
                         .getResults();
            out.sync(kbt::SyncKind::WgmmaCommit);
            return Values(
                out.emit<kbt::WgmmaDoneOp>(types, sums, 0).getResults());
          }};
}

static Trip warpTrip(BlockEmitter &out, kbt::MmaType kind, Value bits) {
  int64_t count = 256 / byteWidth(kbt::infoOf(kind).sums);
  return {
      count, count * kbt::infoOf(kind).depth(),
      [&out, kind, bits](const Values &sums) {
        Values next;
        for (ValueRange rest = sums; !rest.empty(); rest = rest.drop_front(4))
          llvm::append_range(
              next, out.emit<kbt::MmaOp>(rest.take_front(4).getTypes(), kind,
                                         Values(4, bits), Values(2, bits),
                                         rest.take_front(4))
                        .getResults());
        return next;
      }};
}

static Trip threadTrip(BlockEmitter &out) {
  constexpr int64_t kSums = 16, kRepeats = 16;
  return {kSums, kSums * kRepeats, [&out](Values sums) {
            for (int64_t i = 0; i < kRepeats; ++i)
              for (Value &sum : sums)
                sum = isa<FloatType>(sum.getType())
                          ? out.make<math::FmaOp>(sum, sum, sum)
                          : out.make<arith::AddIOp>(
                                out.make<arith::MulIOp>(sum, sum), sum);
            return sums;
          }};
}

Expected<Program> kb::compilePeak(Arithmetic &arithmetic,
                                  const Target &target) {
  constexpr int64_t kTrips = 512;
  Job job(target);
  OpBuilder builder = OpBuilder::atBlockEnd(job.module->getBody());
  Location loc = builder.getUnknownLoc();
  std::optional<kbt::MmaType> kind = kbt::mmaTypeFor(
      arithmetic.tf32 ? DType::F32 : arithmetic.dtype, arithmetic.tf32);
  Type sumType = scalarTypeOf(elementTypeFor(
      kind ? kbt::infoOf(*kind).sums : arithmetic.dtype, builder.getContext()));
  Grid grid{int64_t(target.numSms) * 2, 256};
  Type result = RankedTensorType::get({grid.blocks * grid.threads}, sumType);
  startGraph(builder, {}, result);
  func::FuncOp kernel =
      createKernel(*job.module, loc, "peak", bufferTypeFor(result), grid);
  auto launch = kbt::LaunchOp::create(builder, loc, result, kernel.getName(),
                                      ValueRange());
  func::ReturnOp::create(builder, loc, launch.getResults());

  BlockEmitter out(kernel);
  // Small factors that differ from thread to thread.
  Value bits =
      out.toInteger(out.thread * 0x10001 + 0x20002000, builder.getI32Type());
  Trip trip = !kind ? threadTrip(out)
              : kbt::infoOf(*kind).hasWgmma() && target.hasWarpGroups()
                  ? warpGroupTrip(out, *kind, bits)
                  : warpTrip(out, *kind, bits);
  Values sums;
  for (int64_t i = 0; i < trip.numSums; ++i) {
    Value start = out.toInteger(out.thread + i,
                                builder.getIntegerType(8 * byteWidth(sumType)));
    sums.push_back(out.make<arith::BitcastOp>(sumType, start));
  }
  sums = out.loop(0, kTrips, 1, sums, [&](const Index &, ValueRange carried) {
    return trip.update(carried);
  });
  Value total = sums[0];
  for (Value sum : ArrayRef(sums).drop_front())
    total = out.combine(Combiner::Add, total, sum);
  out.store(total, kernel.getArgument(0),
            {out.block * grid.threads + out.thread, {}});
  out.finish();
  arithmetic.flops = 2 * static_cast<double>(grid.blocks * grid.threads *
                                             kTrips * trip.multiplyAdds);
  KB_TRY(job.verify());
  return job.generateProgram();
}
