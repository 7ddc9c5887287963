#include "kb/Emit/BlockEmitter.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/MapVector.h"

#include <numeric>

using namespace mlir;
using namespace kb;

func::FuncOp kb::createKernel(ModuleOp module, Location loc, StringRef name,
                              TypeRange buffers, const Grid &grid) {
  OpBuilder builder(module.getContext());
  auto kernel =
      func::FuncOp::create(loc, name, builder.getFunctionType(buffers, {}));
  kernel->setAttr(kbt::kGridAttr,
                  kbt::GridAttr::get(module.getContext(), grid.blocks,
                                     grid.threads, grid.cluster, grid.resident,
                                     grid.ordered));
  kernel.addEntryBlock();
  // A caller that adds many keeps a SymbolTable, which makes the names unique.
  module.push_back(kernel);
  return kernel;
}

MemRefType kb::bufferTypeFor(Type tensor) {
  return MemRefType::get({specOf(tensor).storageElements()},
                         storageTypeOf(tensor));
}

BlockEmitter::BlockEmitter(func::FuncOp kernel)
    : Emitter(&kernel.front(), kernel.getLoc()), function(kernel) {
  findPlaceInGrid();
}

BlockEmitter::BlockEmitter(Operation *op)
    : Emitter(&op->getParentOfType<func::FuncOp>().front(), op->getLoc()),
      function(op->getParentOfType<func::FuncOp>()) {
  builder.setInsertionPoint(op);
  findPlaceInGrid();
}

void BlockEmitter::findPlaceInGrid() {
  numThreads = kbt::gridOf(function).getThreads();
  block = index(make<kbt::BlockIdOp>());
  thread = index(make<kbt::ThreadIdOp>());
  lane = thread % kbt::kWarpSize;
  warp = thread / kbt::kWarpSize;
}

void BlockEmitter::finish() {
  emit<func::ReturnOp>();
  eraseDeadOps(function.front());
}

Value BlockEmitter::shared(Type element, int64_t count,
                           std::optional<int64_t> atByte) {
  auto type = MemRefType::get({count}, element, AffineMap(),
                              builder.getI64IntegerAttr(kbt::kSharedSpace));
  OpBuilder start = OpBuilder::atBlockBegin(&function.front());
  return kbt::SharedOp::create(start, loc, type,
                               atByte ? builder.getI64IntegerAttr(*atByte)
                                      : IntegerAttr());
}

Value BlockEmitter::scratch(Type element, int64_t count) {
  OpBuilder start = OpBuilder::atBlockBegin(&function.front());
  return kbt::ScratchOp::create(start, loc, MemRefType::get({count}, element));
}

Value BlockEmitter::load(Value buffer, const Place &place, Type type,
                         bool coherent) {
  if (!type)
    type = storageTypeOf(buffer.getType());
  if (isFalse(place.guard))
    return zero(type);
  return emit<kbt::LoadOp>(type, buffer, value(place.address.variablePart()),
                           place.address.constant(),
                           isTrue(place.guard) ? Value() : place.guard,
                           coherent);
}

void BlockEmitter::store(Value stored, Value buffer, const Place &place,
                         bool coherent) {
  if (!isFalse(place.guard))
    emit<kbt::StoreOp>(stored, buffer, value(place.address.variablePart()),
                       place.address.constant(),
                       isTrue(place.guard) ? Value() : place.guard, coherent);
}

Value BlockEmitter::element(Value vector, int64_t position) {
  if (!isa<VectorType>(vector.getType()))
    return vector;
  return make<vector::ExtractOp>(vector, position);
}

Value BlockEmitter::vectorOf(ArrayRef<Value> elements) {
  if (elements.size() == 1)
    return elements[0];
  auto type = VectorType::get({static_cast<int64_t>(elements.size())},
                              elements[0].getType());
  return make<vector::FromElementsOp>(type, elements);
}

Emitter::LoadKey BlockEmitter::keyOf(Value buffer, const Place &place) {
  return {buffer, value(place.address.variablePart()), place.address.constant(),
          both(place.guard, {})};
}

SmallVector<BlockEmitter::Run> BlockEmitter::findRuns(Value buffer,
                                                      ArrayRef<Place> places) {
  using ByOffset = std::map<int64_t, SmallVector<size_t, 1>>;
  llvm::MapVector<std::pair<Value, Value>, ByOffset> groups;
  for (auto [i, place] : llvm::enumerate(places)) {
    auto [same, base, offset, guard] = keyOf(buffer, place);
    groups[{base, guard}][offset].push_back(i);
  }
  int64_t widest = 16 / byteWidth(buffer.getType());
  SmallVector<Run> runs;
  for (auto &[key, group] : groups) {
    for (auto next = group.begin(); next != group.end();) {
      int64_t offset = next->first;
      const Index &address = places[next->second[0]].address;
      int64_t width =
          std::gcd(std::gcd(address.commonFactor(), offset), widest);
      int64_t present = 1;
      while (present < width && group.count(offset + present))
        ++present;
      Run &run = runs.emplace_back();
      for (auto n = llvm::bit_floor<uint64_t>(present); n > 0; --n)
        run.push_back((next++)->second);
    }
  }
  return runs;
}

Values BlockEmitter::loadAll(Value buffer, ArrayRef<Place> places,
                             bool readOnly) {
  Values elements(places.size());
  SmallVector<Place> missing;
  SmallVector<size_t> positions;
  for (auto [i, place] : llvm::enumerate(places)) {
    if (readOnly)
      elements[i] = recall(keyOf(buffer, place));
    if (!elements[i]) {
      missing.push_back(place);
      positions.push_back(i);
    }
  }
  Type scalar = storageTypeOf(buffer.getType());
  SmallVector<Run> runs = findRuns(buffer, missing);
  Values vectors;
  for (const Run &run : runs) {
    auto width = static_cast<int64_t>(run.size());
    vectors.push_back(
        load(buffer, missing[run[0][0]],
             width == 1 ? scalar : VectorType::get({width}, scalar)));
  }
  for (auto [run, vector] : llvm::zip_equal(runs, vectors)) {
    for (auto [position, takers] : llvm::enumerate(run)) {
      Value each = element(vector, static_cast<int64_t>(position));
      for (size_t taker : takers)
        elements[positions[taker]] = each;
      if (readOnly)
        remember(keyOf(buffer, missing[takers[0]]), each);
    }
  }
  return elements;
}

void BlockEmitter::storeAll(ArrayRef<Value> values, Value buffer,
                            ArrayRef<Place> places) {
  for (const Run &run : findRuns(buffer, places)) {
    Values elements;
    for (const auto &writers : run)
      elements.push_back(values[writers.back()]);
    store(vectorOf(elements), buffer, places[run[0][0]]);
  }
}

bool kb::combinesVectors(Combiner combiner, Type shaped) {
  return combiner == Combiner::Add && scalarTypeOf(shaped).isF32();
}

void BlockEmitter::combineAll(Combiner combiner, ArrayRef<Value> values,
                              Value buffer, ArrayRef<Place> places) {
  auto combineAt = [&](const Place &place, Value term) {
    when(place.guard, [&] {
      if (isa<VectorType>(term.getType()))
        emit<kbt::AccumulateOp>(term, buffer, value(place.address));
      else
        emit<kbt::AtomicOp>(combiner, term, buffer, value(place.address));
    });
  };
  if (!combinesVectors(combiner, buffer.getType())) {
    for (auto [place, term] : llvm::zip_equal(places, values))
      combineAt(place, term);
    return;
  }
  for (const Run &run : findRuns(buffer, places)) {
    Values terms;
    for (const auto &writers : run) {
      terms.push_back(values[writers[0]]);
      for (size_t other : llvm::drop_begin(writers))
        terms.back() = combine(combiner, terms.back(), values[other]);
    }
    combineAt(places[run[0][0]], vectorOf(terms));
  }
}
