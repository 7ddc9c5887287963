// Builds the kernels that fill, compare and sum buffers, in kbt.

#include "kb/BenchIR/Services.h"
#include "kb/Compiler/Job.h"

#include "kb/Emit/BlockEmitter.h"

#include <numbers>

using namespace mlir;
using namespace kb;
using IntCompare = arith::CmpIPredicate;
using FloatCompare = arith::CmpFPredicate;

namespace {
/// Every service takes its parameters first, and the first of those is a count.
class ServiceEmitter : public BlockEmitter {
public:
  ServiceEmitter(func::FuncOp function, DType dtype, const Target &target)
      : BlockEmitter(function), dtype(dtype), simulated(target.simulated),
        word(builder.getI64Type()), real64(builder.getF64Type()) {}

  void fill(Service service);
  void compare();
  void compareInNoise();
  void spread();
  void summarize();
  void checksum();

private:
  Value buffer(unsigned which) { return function.getArgument(which); }
  Value param(size_t byteOffset, Type type) {
    return load(buffer(0), {static_cast<int64_t>(byteOffset / 8), {}}, type);
  }
  Values forEachElement(ValueRange inits, LoopBody body);
  /// Like `forEachElement`, for those that CompareParams lets take part.
  Values
  forEachValid(ValueRange inits,
               function_ref<Values(const Index &, Value, ValueRange)> body);
  void accumulate(ArrayRef<Combiner> combiners, Values values);
  Value mix(Value bits);
  Value unitInterval(Value bits);
  Value toReal(Value element);
  Value toElement(Value number);
  Value isFinite(Value number);
  Value squaredDifference(Value a, Value b);
  Value square(Value x) { return make<arith::MulFOp>(x, x); }
  Value bitsOf(Value number) { return make<arith::BitcastOp>(word, number); }

  DType dtype;
  bool simulated;
  Type word, real64;
};
} // namespace

Values ServiceEmitter::forEachElement(ValueRange inits, LoopBody body) {
  // The host's caches like a long run for each thread.
  int64_t run = simulated ? 4096 : 1;
  Index count = asIndex(param(0, word), kMaxElements);
  int64_t threads = kbt::gridOf(function).getBlocks() * numThreads;
  Index own = simulated ? thread * (threads / numThreads) + block
                        : block * numThreads + thread;
  return loop(own * run, count, threads * run, inits,
              [&](const Index &first, ValueRange carried) {
                return run == 1 ? body(first, carried)
                                : loop(first, min(first + run, count), 1,
                                       carried, body);
              });
}

Values ServiceEmitter::forEachValid(
    ValueRange inits,
    function_ref<Values(const Index &, Value, ValueRange)> body) {
  Value first = param(offsetof(CompareParams, first), word);
  Value period = param(offsetof(CompareParams, period), word);
  Value valid = param(offsetof(CompareParams, valid), word);
  return forEachElement(inits, [&](const Index &i, ValueRange carried) {
    Value position = make<arith::AddIOp>(first, toInteger(i, word));
    Value takesPart = choose(
        make<arith::CmpIOp>(IntCompare::sge, valid, period),
        [&] { return Values{boolean(true)}; },
        [&] {
          return Values{make<arith::CmpIOp>(
              IntCompare::slt, make<arith::RemUIOp>(position, period), valid)};
        })[0];
    return choose(
        takesPart, [&] { return body(i, position, carried); },
        [&] { return Values(carried); });
  });
}

/// Combines each value into the word at its place in the last buffer.
void ServiceEmitter::accumulate(ArrayRef<Combiner> combiners, Values values) {
  // The simulator runs a kernel with no collective much faster.
  if (!simulated)
    values =
        emit<kbt::BlockReduceOp>(ValueRange(values).getTypes(),
                                 combinersAttr(combiners, builder.getContext()),
                                 values, numThreads, 1)
            .getResults();
  when(simulated ? Value() : equal(thread, 0), [&] {
    for (auto [i, combiner, each] : llvm::enumerate(combiners, values))
      emit<kbt::AtomicOp>(combiner, each, function.getArguments().back(),
                          value(i));
  });
}

/// The finaliser of SplitMix64.
Value ServiceEmitter::mix(Value bits) {
  auto fold = [&](int64_t shift) {
    return make<arith::XOrIOp>(bits, make<arith::ShRUIOp>(bits, i64(shift)));
  };
  bits = make<arith::MulIOp>(fold(30),
                             i64(static_cast<int64_t>(0xbf58476d1ce4e5b9)));
  bits = make<arith::MulIOp>(fold(27),
                             i64(static_cast<int64_t>(0x94d049bb133111eb)));
  return fold(31);
}

Value ServiceEmitter::unitInterval(Value bits) {
  return make<arith::MulFOp>(
      make<arith::SIToFPOp>(real64, make<arith::ShRUIOp>(bits, i64(11))),
      real(real64, 0x1p-53));
}

Value ServiceEmitter::toReal(Value element) {
  if (isFloat(dtype))
    return dtype == DType::F64 ? element : make<arith::ExtFOp>(real64, element);
  return isSignedInteger(dtype) ? make<arith::SIToFPOp>(real64, element)
                                : make<arith::UIToFPOp>(real64, element);
}

/// From an f64 or an i64.
Value ServiceEmitter::toElement(Value number) {
  Type type = storageTypeOf(buffer(1).getType());
  if (isFloat(dtype)) {
    if (number.getType() == word)
      number = make<arith::SIToFPOp>(real64, number);
    return type == real64 ? number : make<arith::TruncFOp>(type, number);
  }
  if (number.getType() == real64)
    number = make<arith::FPToSIOp>(word, number);
  if (dtype == DType::Bool)
    return make<arith::ExtUIOp>(
        type, make<arith::CmpIOp>(IntCompare::ne, number, i64(0)));
  return type == word ? number : make<arith::TruncIOp>(type, number);
}

Value ServiceEmitter::isFinite(Value number) {
  return make<arith::CmpFOp>(FloatCompare::OLT, make<math::AbsFOp>(number),
                             real(real64, INFINITY));
}

void ServiceEmitter::fill(Service service) {
  Value seed = mix(param(offsetof(FillParams, seed), word));
  Value offset = param(offsetof(FillParams, offset), real64);
  Value scale = param(offsetof(FillParams, scale), real64);
  Value least = param(offsetof(FillParams, min), word);
  Value range = param(offsetof(FillParams, range), word);
  forEachElement({}, [&](const Index &i, ValueRange) {
    Value golden = i64(static_cast<int64_t>(0x9e3779b97f4a7c15));
    Value bits = mix(make<arith::AddIOp>(
        seed, make<arith::MulIOp>(toInteger(i + 1, word), golden)));
    Value number = unitInterval(bits);
    if (service == Service::FillNormal) {
      // Box and Muller's transform.
      Value radius = make<math::SqrtOp>(make<arith::MulFOp>(
          real(real64, -2),
          make<math::LogOp>(make<arith::SubFOp>(real(real64, 1), number))));
      Value angle = make<arith::MulFOp>(unitInterval(mix(bits)),
                                        real(real64, std::numbers::pi));
      number = make<arith::MulFOp>(radius, make<math::CosOp>(angle));
    }
    number =
        service == Service::FillInteger
            ? make<arith::AddIOp>(
                  least, emit<arith::MulUIExtendedOp>(bits, range).getHigh())
            : make<arith::AddFOp>(offset, make<arith::MulFOp>(scale, number));
    store(toElement(number), buffer(1), {i, {}});
    return Values();
  });
}

void ServiceEmitter::compare() {
  static constexpr std::array kCombiners = {Combiner::Add, Combiner::UMax,
                                            Combiner::UMax};
  Value absolute = param(offsetof(CompareParams, absolute), real64);
  Value relative = param(offsetof(CompareParams, relative), real64);
  Value signsCount =
      both(make<arith::CmpIOp>(
               IntCompare::ne,
               param(offsetof(CompareParams, signedZeros), word), i64(0)),
           make<arith::CmpFOp>(FloatCompare::OEQ,
                               make<arith::AddFOp>(absolute, relative),
                               zero(real64)));
  // For elements whose bits differ: whether they match, and the error.
  auto judge = [&](Value got, Value want) -> std::pair<Value, Value> {
    if (dtype == DType::Bool) {
      Value isWrong = make<arith::XOrIOp>(
          make<arith::CmpIOp>(IntCompare::eq, got, zero(got.getType())),
          make<arith::CmpIOp>(IntCompare::eq, want, zero(got.getType())));
      // A poisoned byte must not pass as true.
      isWrong = make<arith::OrIOp>(
          isWrong,
          make<arith::CmpIOp>(IntCompare::ugt, got, integer(got.getType(), 1)));
      return {negate(isWrong), make<arith::UIToFPOp>(real64, isWrong)};
    }
    got = toReal(got);
    want = toReal(want);
    Value error = make<math::AbsFOp>(make<arith::SubFOp>(got, want));
    if (!isFloat(dtype))
      return {boolean(false), make<arith::MaximumFOp>(error, real(real64, 1))};
    Value bothNan = both(make<arith::CmpFOp>(FloatCompare::UNO, got, got),
                         make<arith::CmpFOp>(FloatCompare::UNO, want, want));
    Value limit = make<arith::AddFOp>(
        absolute, make<arith::MulFOp>(relative, make<math::AbsFOp>(want)));
    Value isClose = both(both(isFinite(error), negate(signsCount)),
                         make<arith::CmpFOp>(FloatCompare::OLE, error, limit));
    return {make<arith::OrIOp>(bothNan, isClose),
            select(bothNan, zero(real64),
                   select(isFinite(error), error, real(real64, INFINITY)))};
  };
  Values inits(3, i64(0));
  accumulate(
      kCombiners, forEachValid(inits, [&](const Index &i, Value position,
                                          ValueRange carried) {
        Value got = load(buffer(1), {i, {}}), want = load(buffer(2), {i, {}});
        Type bits =
            builder.getIntegerType(got.getType().getIntOrFloatBitWidth());
        return choose(
            make<arith::CmpIOp>(IntCompare::eq,
                                make<arith::BitcastOp>(bits, got),
                                make<arith::BitcastOp>(bits, want)),
            [&] { return Values(carried); },
            [&] {
              auto [matches, error] = judge(got, want);
              return combine(kCombiners, carried,
                             {select(matches, i64(0), i64(1)),
                              select(matches, i64(0),
                                     make<arith::XOrIOp>(position, i64(-1))),
                              bitsOf(error)});
            });
      }));
}

/// 0 for equal values and for two NaNs; infinite unless both are finite floats.
Value ServiceEmitter::squaredDifference(Value a, Value b) {
  Value infinity = real(real64, INFINITY);
  if (!isFloat(dtype))
    return select(make<arith::CmpIOp>(IntCompare::eq, a, b), zero(real64),
                  infinity);
  a = toReal(a);
  b = toReal(b);
  Value isSame =
      make<arith::OrIOp>(make<arith::CmpFOp>(FloatCompare::OEQ, a, b),
                         both(make<arith::CmpFOp>(FloatCompare::UNO, a, a),
                              make<arith::CmpFOp>(FloatCompare::UNO, b, b)));
  Value result = square(make<arith::SubFOp>(a, b));
  return select(isSame, zero(real64),
                select(isFinite(result), result, infinity));
}

void ServiceEmitter::compareInNoise() {
  static constexpr std::array kCombiners = {Combiner::Add, Combiner::UMax,
                                            Combiner::UMax, Combiner::Add};
  Value absolute = param(offsetof(CompareParams, absolute), real64);
  Value relative = param(offsetof(CompareParams, relative), real64);
  Value samples = param(offsetof(CompareParams, samples), real64);
  Value pooled = param(offsetof(CompareParams, pooledVariance), real64);
  Value most = square(param(offsetof(CompareParams, bound), real64));
  Values inits = {i64(0), i64(0), i64(0), zero(real64)};
  auto judge = [&](const Index &i, Value position, ValueRange carried) {
    Value want = load(buffer(2), {i, {}}), squares = load(buffer(3), {i, {}});
    Value error = squaredDifference(load(buffer(1), {i, {}}), want);
    auto addError = [&] {
      Value least = make<arith::AddFOp>(
          absolute,
          make<arith::MulFOp>(relative, make<math::AbsFOp>(toReal(want))));
      Value variance = make<arith::AddFOp>(
          make<arith::DivFOp>(squares, samples), square(least));
      Value matches =
          both(isFinite(error),
               make<arith::CmpFOp>(
                   FloatCompare::OLE, error,
                   make<arith::MulFOp>(most,
                                       make<arith::AddFOp>(variance, pooled))));
      Value score = make<arith::DivFOp>(error, variance);
      return combine(
          kCombiners, carried,
          {select(matches, i64(0), i64(1)),
           select(matches, i64(0), make<arith::XOrIOp>(position, i64(-1))),
           bitsOf(isFloat(dtype) ? make<math::SqrtOp>(error) : real(real64, 1)),
           select(make<arith::CmpFOp>(FloatCompare::OLT, score, most), score,
                  most)});
    };
    return choose(
        both(make<arith::CmpFOp>(FloatCompare::OGT, error, zero(real64)),
             isFinite(squares)),
        addError, [&] { return Values(carried); });
  };
  accumulate(kCombiners, forEachValid(inits, judge));
}

void ServiceEmitter::spread() {
  static constexpr std::array kCombiners = {Combiner::Add, Combiner::Add};
  auto add = [&](const Index &i, Value, ValueRange carried) {
    Value squares = make<arith::AddFOp>(
        load(buffer(3), {i, {}}),
        squaredDifference(load(buffer(1), {i, {}}), load(buffer(2), {i, {}})));
    store(squares, buffer(3), {i, {}});
    Value moved =
        both(isFinite(squares),
             make<arith::CmpFOp>(FloatCompare::OGT, squares, zero(real64)));
    return combine(
        kCombiners, carried,
        {make<arith::ExtUIOp>(word, moved),
         select(moved, make<arith::ShRUIOp>(bitsOf(squares), i64(52)),
                i64(0))});
  };
  accumulate(kCombiners, forEachValid(Values(2, i64(0)), add));
}

void ServiceEmitter::summarize() {
  static constexpr std::array kCombiners = {Combiner::Add, Combiner::Add,
                                            Combiner::UMax, Combiner::Add};
  Value absolute = param(offsetof(CompareParams, absolute), real64);
  Values inits = {i64(0), zero(real64), i64(0), i64(0)};
  auto add = [&](const Index &i, Value, ValueRange carried) {
    Value number = toReal(load(buffer(1), {i, {}}));
    Value size =
        select(isFinite(number), make<math::AbsFOp>(number), zero(real64));
    Value isAbove = make<arith::CmpFOp>(FloatCompare::OGT, size, absolute);
    return combine(kCombiners, carried,
                   {make<arith::ExtUIOp>(word, isFinite(number)), square(size),
                    bitsOf(size), make<arith::ExtUIOp>(word, isAbove)});
  };
  accumulate(kCombiners, forEachValid(inits, add));
}

void ServiceEmitter::checksum() {
  accumulate(
      Combiner::Add,
      forEachElement(i64(0), [&](const Index &i, ValueRange carried) {
        Value chunk = load(buffer(1), {i * 2, {}}, VectorType::get({2}, word));
        Value low =
            mix(make<arith::AddIOp>(element(chunk, 0), toInteger(i, word)));
        return Values{make<arith::AddIOp>(
            carried[0], mix(make<arith::XOrIOp>(low, element(chunk, 1))))};
      }));
}

Expected<Program> kb::compileService(Service service, DType dtype,
                                     const Target &target) {
  using Role = ProgramBuffer::Role;
  bool fills = service <= Service::FillInteger;
  if (service == Service::Checksum)
    dtype = DType::I64;
  Program program{target.arch, target.simulated};
  auto addBuffer = [&](Role role, const char *name, DType type) {
    program.buffers.push_back({role, name, TensorSpec::rowMajor(type, 0)});
  };
  addBuffer(Role::Input, "params", DType::I64);
  addBuffer(fills ? Role::Output : Role::Input, "data", dtype);
  bool hasSquares =
      service == Service::Spread || service == Service::CompareInNoise;
  if (service == Service::Compare || hasSquares)
    addBuffer(Role::Input, "want", dtype);
  if (hasSquares)
    addBuffer(Role::Output, "squares", DType::F64);
  if (!fills)
    addBuffer(Role::Output, "result", DType::I64);

  Job job(target);
  MLIRContext *context = job.module->getContext();
  SmallVector<Type> types;
  Launch &launch = program.launches.emplace_back();
  for (const ProgramBuffer &buffer : program.buffers) {
    launch.operands.push_back(types.size());
    types.push_back(MemRefType::get(
        {ShapedType::kDynamic},
        storageTypeOf(elementTypeFor(buffer.spec.dtype, context))));
  }
  Grid grid =
      target.simulated ? Grid{16, 32} : Grid{int64_t(target.numSms) * 8, 256};
  func::FuncOp function = createKernel(*job.module, UnknownLoc::get(context),
                                       "service", types, grid);
  function->setAttr(kbt::kScheduleAttr, StringAttr::get(context, "service"));
  ServiceEmitter emitter(function, dtype, target);
  if (fills)
    emitter.fill(service);
  else if (service == Service::Compare)
    emitter.compare();
  else if (service == Service::CompareInNoise)
    emitter.compareInNoise();
  else if (service == Service::Spread)
    emitter.spread();
  else if (service == Service::Summarize)
    emitter.summarize();
  else
    emitter.checksum();
  emitter.finish();
  KB_TRY(job.verify());
  KB_ASSIGN(program.kernels, job.generate());
  return program;
}
