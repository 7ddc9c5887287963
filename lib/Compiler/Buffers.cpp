// Gives each tensor of a graph a buffer, and finds the launches that need to
// run only once.

#include "kb/Compiler/Job.h"

#include "kb/Analysis/Extents.h"
#include "kb/Analysis/Locations.h"
#include "kb/Analysis/Overwrites.h"
#include "kb/Analysis/Places.h"
#include "kb/Dialect/KBT/KBT.h"

using namespace mlir;
using namespace kb;
using Role = ProgramBuffer::Role;

namespace {
class BufferPlanner {
public:
  Error addBound(func::FuncOp graph);
  Error addTie(OpResult result);
  Error addLaunch(Operation *op);
  void markSetUp();
  std::map<unsigned, unsigned> findDonors() const;

  Program program;

private:
  unsigned add(Value tensor, Role role, std::string name);
  Error addFormulas(ProgramBuffer &buffer, DictionaryAttr attrs) const;

  llvm::DenseMap<Value, unsigned> bufferOf;
  /// For a tensor that a launch overwrites, the last one to take its buffer.
  llvm::DenseMap<Value, Value> heirs;
  Value ownerOf(Value tensor) const { return heirs.lookup_or(tensor, tensor); }
  std::vector<Operation *> launchOps;
  /// The buffers that launches write from a run's sizes.
  SmallVector<unsigned> sized;
};
} // namespace

static std::string nameOf(Attribute attr, const Twine &otherwise) {
  auto name = dyn_cast_or_null<StringAttr>(attr);
  return name ? name.str() : otherwise.str();
}

unsigned BufferPlanner::add(Value tensor, Role role, std::string name) {
  program.buffers.push_back({role, std::move(name), specOf(tensor.getType())});
  return bufferOf[tensor] = program.buffers.size() - 1;
}

/// Kernels see such a buffer as flat, and callers with its axes.
Error BufferPlanner::addFormulas(ProgramBuffer &buffer,
                                 DictionaryAttr attrs) const {
  if (!attrs || !attrs.contains(kShapeAttr))
    return Error::success();
  KB_ASSIGN(buffer.shape, formulasOf(attrs.get(kShapeAttr), program.sizes));
  KB_ASSIGN(buffer.strides,
            formulasOf(attrs.get(kLiveStridesAttr), program.sizes));
  buffer.padded = attrs.contains(kPaddedAttr);
  TensorSpec highest = buffer.specAt(highestSteps(program.sizes));
  if (highest.strides.size() != highest.shape.size() ||
      llvm::errorToBool(highest.validate()) ||
      highest.storageBytes() != buffer.spec.storageBytes())
    return invalid("the formulas of '{0}' must give its storage at the upper "
                   "bounds",
                   buffer.name);
  buffer.spec = highest;
  return Error::success();
}

static bool isStatic(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type && type.hasStaticShape() && dtypeOf(type.getElementType());
}

Error BufferPlanner::addBound(func::FuncOp graph) {
  KB_ASSIGN(program.sizes, sizeRangesOf(graph));
  for (auto [i, input] : llvm::enumerate(graph.getArguments())) {
    if (!isStatic(input))
      return invalid(
          "argument {0} of the graph must be a tensor of static shape", i);
    add(input, Role::Input,
        nameOf(graph.getArgAttr(i, kNameAttr), "input" + Twine(i)));
    program.buffers[i].constant = graph.getArgAttr(i, kConstantAttr) != nullptr;
    KB_TRY(addFormulas(program.buffers[i], graph.getArgAttrDict(i)));
  }
  KB_ASSIGN(std::vector<ResultPlace> places, placesOf(graph));
  SmallVector<std::pair<unsigned, TrimOp>> trimmed;
  for (auto [i, result] : llvm::enumerate(yieldedBy(graph.front()))) {
    auto trim = result.getDefiningOp<TrimOp>();
    Value stored = trim ? trim.getSource() : result;
    if (!isStatic(stored) || bufferOf.contains(stored))
      return unsupported(
          "result {0} of the graph must be a tensor that it computes, "
          "and that it returns once",
          i);
    unsigned buffer =
        add(stored, Role::Output,
            nameOf(graph.getResultAttr(i, kNameAttr), "output" + Twine(i)));
    KB_TRY(addFormulas(program.buffers[buffer], graph.getResultAttrDict(i)));
    if (std::optional<unsigned> input = places[i].replaces)
      program.buffers[buffer].replaces = static_cast<int>(*input);
    if (trim)
      trimmed.emplace_back(buffer, trim);
  }
  for (auto [buffer, trim] : trimmed) {
    if (!bufferOf.contains(trim.getCount()))
      add(trim.getCount(), Role::Count,
          program.buffers[buffer].name + "_count");
    program.buffers[buffer].countBuffer =
        static_cast<int>(bufferOf[trim.getCount()]);
    program.buffers[buffer].countAxis = static_cast<int>(trim.getAxis());
  }
  return Error::success();
}

/// The number of the input whose buffer `result` takes, or a negative one.
static int64_t intoOf(OpResult result) {
  if (OpOperand *old = overwrittenBy(result))
    return old->getOperandNumber();
  Attribute attr = result.getOwner()->getAttr(kbt::kIntoAttr);
  if (auto only = dyn_cast_or_null<IntegerAttr>(attr))
    return static_cast<int64_t>(only.getValue().getLimitedValue(INT64_MAX));
  auto into = dyn_cast_or_null<DenseI64ArrayAttr>(attr);
  return into && result.getResultNumber() < into.size()
             ? into[result.getResultNumber()]
             : -1;
}

/// Takes the launches last first.
Error BufferPlanner::addTie(OpResult result) {
  Operation *op = result.getOwner();
  int64_t into = intoOf(result);
  if (into < 0)
    return Error::success();
  Value input = into < op->getNumOperands() ? op->getOperand(into) : Value();
  if (!input || specOf(result.getType()) != specOf(input.getType()) ||
      llvm::count_if(input.getUsers(), [&](Operation *user) {
        return !user->isBeforeInBlock(op);
      }) != 1)
    return invalid("a launch must overwrite only a tensor of its result's "
                   "type, which nothing needs afterwards");
  auto argument = dyn_cast<BlockArgument>(input);
  if (!argument) {
    heirs.insert({input, ownerOf(result)});
    return Error::success();
  }
  auto output = bufferOf.find(ownerOf(result));
  if (output == bufferOf.end() ||
      std::cmp_not_equal(program.buffers[output->second].replaces,
                         argument.getArgNumber()))
    return invalid("a launch may overwrite input {0} only for the result that "
                   "replaces it",
                   argument.getArgNumber());
  return Error::success();
}

static bool takesSizes(Operation *op) {
  auto launch = dyn_cast<kbt::LaunchOp>(op);
  Operation *function =
      launch ? SymbolTable::lookupNearestSymbolFrom(op, launch.getKernelAttr())
             : nullptr;
  return usesSizes(op) || (function && usesSizes(function));
}

Error BufferPlanner::addLaunch(Operation *op) {
  if (!isa<KernelOp, kbt::LaunchOp>(op)) {
    std::string place = describeLocation(op->getLoc());
    return invalid("{0}{1}the graph holds {2}, which no kernel runs", place,
                   place.empty() ? "" : ": ", op->getName().getStringRef());
  }
  for (Value own : op->getResults())
    if (!bufferOf.contains(ownerOf(own)))
      add(ownerOf(own), Role::Temporary, "temporary");
  Launch launch{static_cast<unsigned>(program.launches.size())};
  for (ValueRange tensors :
       {ValueRange(op->getOperands()), ValueRange(op->getResults())})
    for (Value own : tensors)
      launch.operands.push_back(bufferOf[ownerOf(own)]);
  // An input that is updated in place is found in the output that replaces it.
  for (OpResult result : op->getResults())
    if (int64_t into = intoOf(result); into >= 0)
      launch.operands[into] = bufferOf[ownerOf(result)];
  if (!program.sizes.empty() && takesSizes(op))
    llvm::append_range(sized,
                       llvm::drop_begin(launch.operands, op->getNumOperands()));
  program.launches.push_back(std::move(launch));
  launchOps.push_back(op);
  return Error::success();
}

/// A launch sets up unless it touches a buffer that each run binds or writes.
/// That includes one that a later launch of the run overwrites.
void BufferPlanner::markSetUp() {
  std::vector<SmallVector<unsigned, 2>> launchesOf(program.buffers.size());
  for (auto [i, launch] : llvm::enumerate(program.launches)) {
    launch.setUp = true;
    for (unsigned buffer : launch.operands)
      launchesOf[buffer].push_back(i);
  }
  SmallVector<unsigned> changing = sized;
  for (auto [i, buffer] : llvm::enumerate(program.buffers))
    if (buffer.role != Role::Temporary && !buffer.constant)
      changing.push_back(i);
  while (!changing.empty()) {
    for (unsigned i : std::exchange(launchesOf[changing.pop_back_val()], {})) {
      Launch &launch = program.launches[i];
      if (std::exchange(launch.setUp, false))
        llvm::append_range(
            changing,
            llvm::drop_begin(launch.operands, launchOps[i]->getNumOperands()));
    }
  }
}

/// A result that lies over an input that is no longer needed takes half the
/// room in the L2, whose lines of that input need never be written back.
std::map<unsigned, unsigned> BufferPlanner::findDonors() const {
  std::map<unsigned, unsigned> donors;
  // Kernels may count on zeros past sizes that vary.
  if (!program.sizes.empty())
    return donors;
  // For a temporary of a run that has no heir yet, its last launch.
  std::vector<const Launch *> freedBy(program.buffers.size());
  for (const Launch &launch : program.launches)
    for (unsigned buffer : launch.operands)
      freedBy[buffer] = &launch;
  for (const Launch &launch : program.launches)
    for (unsigned buffer : launch.operands)
      if (launch.setUp || program.buffers[buffer].role != Role::Temporary)
        freedBy[buffer] = nullptr;
  for (auto [op, launch] : llvm::zip_equal(launchOps, program.launches)) {
    for (auto [result, buffer] :
         llvm::zip(op->getResults(),
                   llvm::drop_begin(launch.operands, op->getNumOperands()))) {
      if (!isa<KernelOp>(op) || !freedBy[buffer] || overwrittenBy(result))
        continue;
      for (auto [input, donor] :
           llvm::zip(op->getOpOperands(), launch.operands)) {
        if (freedBy[donor] != &launch ||
            llvm::count(launch.operands, donor) != 1 ||
            program.buffers[donor].spec != program.buffers[buffer].spec ||
            !readsBeforeWriting(result, input))
          continue;
        donors[buffer] = donor;
        freedBy[donor] = nullptr;
        break;
      }
    }
  }
  return donors;
}

Expected<Program> kb::planBuffers(func::FuncOp graph, const Target &target) {
  BufferPlanner planner;
  planner.program.arch = target.arch;
  planner.program.simulated = target.simulated;
  KB_TRY(planner.addBound(graph));
  for (Operation &op : llvm::reverse(graph.front()))
    for (OpResult result : op.getResults())
      KB_TRY(planner.addTie(result));
  for (Operation &op : graph.front().without_terminator())
    if (!isa<TrimOp>(op))
      KB_TRY(planner.addLaunch(&op));
  planner.markSetUp();
  placeTemporaries(planner.program, planner.findDonors());
  return std::move(planner.program);
}
