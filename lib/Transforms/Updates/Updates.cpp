#include "Updates.h"

#include "kb/Analysis/Bundles.h"
#include "kb/Analysis/Overwrites.h"

#include "llvm/ADT/EquivalenceClasses.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace kb;

using Kernels = SmallVector<KernelOp>;

/// For each input that is replaced, what computes its new value.
static llvm::MapVector<Value, Operation *> writersOf(func::FuncOp graph) {
  llvm::MapVector<Value, Operation *> writers;
  for (auto [place, result] : llvm::enumerate(yieldedBy(graph.front())))
    if (auto input =
            graph.getResultAttrOfType<IntegerAttr>(place, kReplacesAttr))
      writers[graph.getArgument(input.getInt())] = result.getDefiningOp();
  return writers;
}

static bool hasOnlyMaps(KernelOp kernel) {
  return !kernel.getConfig() && kernel.getNumResults() > 0 &&
         product(shapeOf(kernel.getResult(0))) > 0 &&
         llvm::all_of(kernel.getBody()->without_terminator(),
                      llvm::IsaPred<MapOp>);
}

static bool isOnlyReturned(Operation *kernel) {
  return llvm::all_of(kernel->getUsers(), llvm::IsaPred<func::ReturnOp>);
}

/// Whether it is one map, which reads its own element of tensors that lie
/// alike, and otherwise only smaller tensors. A bundle turns no tile.
static bool isElementwise(KernelOp kernel) {
  if (!hasOnlyMaps(kernel) ||
      !llvm::hasSingleElement(kernel.getBody()->without_terminator()))
    return false;
  auto map = cast<MapOp>(kernel.getBody()->front());
  int64_t size = product(shapeOf(map));
  SmallVector<Shape> layouts;
  for (ReadOp read : readsOf(map)) {
    auto argument = cast<BlockArgument>(read.getSource());
    if (product(shapeOf(argument)) < size)
      continue;
    if (!readsOwnElement(read))
      return false;
    if (isa<BlockArgument>(kernel.getOperand(argument.getArgNumber())))
      layouts.push_back(specOf(argument.getType()).strides);
  }
  return size > 1 && llvm::all_equal(layouts);
}

/// Each of the maps that remain computes the others' values again, which costs
/// nothing where one thread evaluates them all.
static void bundle(ArrayRef<KernelOp> kernels) {
  Operation *next = kernels.back()->getNextNode();
  SmallVector<Operation *> maps;
  for (KernelOp kernel : kernels)
    maps.append(dissolve(kernel, next));
  for (Operation *&map : maps) {
    Operation *whole = rebuild(
        map, [&](MapOp source) { return llvm::is_contained(maps, source); });
    map->replaceAllUsesWith(whole);
    std::exchange(map, whole)->erase();
  }
  SmallVector<Operation *> results;
  for (Operation *map : maps) {
    if (map->use_empty())
      map->erase();
    else
      results.push_back(map);
  }
  KernelOp kernel = outlineKernel(results);
  if (results.size() > 1)
    kernel->setAttr(kBundledAttr, UnitAttr::get(kernel.getContext()));
}

/// The elementwise kernels that lead to nothing but results, in groups that are
/// tied by their tensors or by a replaced input. Each has an update.
static SmallVector<Kernels> findBundles(func::FuncOp graph) {
  // More would not fit in a thread's registers.
  constexpr size_t kMostMaps = 12;
  auto writers = writersOf(graph);
  llvm::EquivalenceClasses<Operation *> tied;
  llvm::DenseMap<Value, Operation *> lastReaders;
  Kernels kernels(graph.getOps<KernelOp>());
  for (KernelOp kernel : llvm::reverse(kernels)) {
    if (!isElementwise(kernel))
      continue;
    ArrayRef<int64_t> shape = shapeOf(kernel.getResult(0));
    if (!llvm::all_of(kernel->getUsers(), [&](Operation *user) {
          return isa<func::ReturnOp>(user) ||
                 (tied.contains(user) && shapeOf(user->getResult(0)) == shape);
        }))
      continue;
    tied.insert(kernel);
    for (Operation *user : kernel->getUsers())
      if (isa<KernelOp>(user))
        tied.unionSets(kernel, user);
    for (Value input : kernel.getInputs())
      if (writers.contains(input) && shapeOf(input) == shape)
        tied.unionSets(kernel,
                       lastReaders.try_emplace(input, kernel).first->second);
  }
  llvm::MapVector<Operation *, Kernels> groups;
  for (Operation *writer : llvm::make_second_range(writers))
    if (tied.contains(writer))
      groups.try_emplace(tied.getLeaderValue(writer));
  for (KernelOp kernel : kernels)
    if (tied.contains(kernel) && groups.contains(tied.getLeaderValue(kernel)))
      groups[tied.getLeaderValue(kernel)].push_back(kernel);
  SmallVector<Kernels> found;
  for (const Kernels &group : llvm::make_second_range(groups))
    if (group.size() > 1 && group.size() <= kMostMaps)
      found.push_back(group);
  return found;
}

void kb::bundleUpdates(func::FuncOp graph) {
  for (const Kernels &kernels : findBundles(graph))
    bundle(kernels);
  Operation *end = graph.front().getTerminator();
  SmallVector<Operation *> early;
  for (auto [input, writer] : writersOf(graph))
    if (auto kernel = dyn_cast_or_null<KernelOp>(writer);
        kernel && hasOnlyMaps(kernel) && isOnlyReturned(kernel) &&
        llvm::any_of(input.getUsers(), [&](Operation *reader) {
          return reader != end && kernel->isBeforeInBlock(reader);
        }))
      early.push_back(kernel);
  for (Operation *kernel : early)
    kernel->moveBefore(end);
}

/// Whether it is of the size of a step size or a bias correction.
static bool isTiny(KernelOp kernel) {
  return llvm::all_of(kernel.getResults(), [](Value result) {
    return product(shapeOf(result)) == 1;
  });
}

/// The updates that can wait until the end, and the numbers that only they
/// need, in waves. A kernel's wave comes after those of its inputs, and after
/// those that read what it replaces.
static SmallVector<Kernels> findWaves(func::FuncOp graph,
                                      function_ref<bool(KernelOp)> staysApart) {
  // A larger temporary should not be kept until then.
  constexpr int64_t kLargestTemporaryBytes = 1 << 20;
  auto writers = writersOf(graph);
  llvm::DenseSet<Operation *> updates;
  updates.insert_range(llvm::make_second_range(writers));
  // Counted from the last.
  llvm::DenseMap<Operation *, size_t> waveOf;
  SmallVector<Kernels> waves;
  Kernels kernels(graph.getOps<KernelOp>());
  llvm::DenseSet<Value> overwritten;
  for (KernelOp kernel : llvm::reverse(kernels)) {
    for (Value result : kernel.getResults())
      if (OpOperand *old = overwrittenBy(result))
        overwritten.insert(old->get());
    bool canWait = hasOnlyMaps(kernel) &&
                   (isOnlyReturned(kernel)
                        ? updates.contains(kernel) && !staysApart(kernel)
                        : isTiny(kernel));
    size_t wave = 0;
    auto precede = [&](Operation *later) {
      canWait = canWait && waveOf.contains(later);
      wave = std::max(wave, waveOf.lookup(later) + 1);
    };
    for (Operation *user : kernel->getUsers())
      if (!isa<func::ReturnOp>(user))
        precede(user);
    for (Value input : kernel.getInputs()) {
      if (input.getDefiningOp() &&
          specOf(input.getType()).storageBytes() > kLargestTemporaryBytes)
        canWait = false;
      if (overwritten.contains(input))
        canWait = false;
      if (Operation *writer = writers.lookup(input); writer && writer != kernel)
        precede(writer);
    }
    if (!canWait)
      continue;
    waveOf[kernel] = wave;
    waves.resize(std::max(waves.size(), wave + 1));
    waves[wave].push_back(kernel);
  }
  for (Kernels &wave : waves)
    std::ranges::reverse(wave);
  std::ranges::reverse(waves);
  return waves;
}

void kb::mergeUpdates(func::FuncOp graph,
                      function_ref<bool(KernelOp)> staysApart) {
  // They bound a kernel's parameters, and its time to compile.
  constexpr int64_t kMostBuffers = 448, kMostOperations = 3072;
  SmallVector<Kernels> waves = findWaves(graph, staysApart);
  if (llvm::none_of(waves, [](const Kernels &wave) { return wave.size() > 1; }))
    return;
  Operation *end = graph.front().getTerminator();
  for (ArrayRef<KernelOp> wave : waves) {
    while (!wave.empty()) {
      SmallVector<Operation *> maps;
      for (int64_t buffers = 0, operations = 0;
           !wave.empty() && buffers < kMostBuffers &&
           operations < kMostOperations;
           wave = wave.drop_front()) {
        KernelOp kernel = wave.front();
        buffers += kernel.getNumOperands() + kernel.getNumResults();
        kernel.walk([&](Operation *) { ++operations; });
        maps.append(dissolve(kernel, end));
      }
      KernelOp merged = outlineKernel(maps);
      if (maps.size() > 1)
        merged->setAttr(kBundledAttr, UnitAttr::get(graph.getContext()));
    }
  }
}
