// Gives each tensor of a graph a buffer. Temporaries whose lifetimes do not
// overlap share the workspace.

#include "Job.h"

#include "kb/Dialect/KBT/KBT.h"

using namespace mlir;
using namespace kb;
using Role = ProgramBuffer::Role;

namespace {
class BufferPlanner {
public:
  Error addBound(func::FuncOp graph);
  Error addTie(Operation *op);
  Error addLaunch(Operation *op);

  Program program;

private:
  unsigned add(Value tensor, Role role, std::string name);
  int64_t findRoom(int64_t bytes) const;

  llvm::DenseMap<Value, unsigned> bufferOf;
  /// For a tensor that a launch overwrites, the last one to take its buffer.
  llvm::DenseMap<Value, Value> heirs;
  Value ownerOf(Value tensor) const { return heirs.lookup_or(tensor, tensor); }
  /// The workspace in use: the end of each piece, by its start.
  std::map<int64_t, int64_t> taken;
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

static bool isStatic(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type && type.hasStaticShape() && dtypeOf(type.getElementType());
}

Error BufferPlanner::addBound(func::FuncOp graph) {
  for (auto [i, input] : llvm::enumerate(graph.getArguments())) {
    if (!isStatic(input))
      return invalid(
          "argument {0} of the graph must be a tensor of static shape", i);
    add(input, Role::Input,
        nameOf(graph.getArgAttr(i, kNameAttr), "input" + Twine(i)));
  }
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

int64_t BufferPlanner::findRoom(int64_t bytes) const {
  int64_t start = 0;
  for (auto [first, end] : taken) {
    if (start + bytes <= first)
      break;
    start = end;
  }
  return start;
}

/// Takes the launches last first.
Error BufferPlanner::addTie(Operation *op) {
  std::optional<size_t> into;
  if (auto kernel = dyn_cast<KernelOp>(op))
    into = overwrittenInputOf(kernel);
  else if (auto attr = op->getAttrOfType<IntegerAttr>(kbt::kIntoAttr))
    into = attr.getValue().getLimitedValue();
  if (!into)
    return Error::success();
  Value input = *into < op->getNumOperands() ? op->getOperand(*into) : Value();
  if (!input || !input.getDefiningOp() || !input.hasOneUse() ||
      bufferOf.contains(input) || op->getNumResults() != 1 ||
      op->getResult(0).getType() != input.getType())
    return invalid(
        "a launch must overwrite only a tensor of its result's type, "
        "which an earlier launch made for it alone");
  heirs.insert({input, ownerOf(op->getResult(0))});
  return Error::success();
}

Error BufferPlanner::addLaunch(Operation *op) {
  if (!isa<KernelOp, kbt::LaunchOp>(op))
    return invalid("the graph holds {0}, which no kernel runs",
                   op->getName().getStringRef());
  for (Value own : op->getResults()) {
    Value result = ownerOf(own);
    if (bufferOf.contains(result))
      continue;
    ProgramBuffer &buffer =
        program.buffers[add(result, Role::Temporary, "temporary")];
    auto bytes = static_cast<int64_t>(
        llvm::alignTo(buffer.spec.storageBytes() + 1, 256));
    buffer.workspaceOffset = findRoom(bytes);
    taken[buffer.workspaceOffset] = buffer.workspaceOffset + bytes;
    program.workspaceBytes =
        std::max(program.workspaceBytes, buffer.workspaceOffset + bytes);
  }
  Launch launch{static_cast<unsigned>(program.launches.size())};
  Values tensors = op->getOperands();
  llvm::append_range(tensors, op->getResults());
  for (Value own : tensors) {
    Value tensor = ownerOf(own);
    const ProgramBuffer &buffer =
        program.buffers[launch.operands.emplace_back(bufferOf[tensor])];
    if (buffer.role == Role::Temporary && own == tensor &&
        llvm::none_of(tensor.getUsers(), [&](Operation *user) {
          return op->isBeforeInBlock(user);
        }))
      taken.erase(buffer.workspaceOffset);
  }
  program.launches.push_back(std::move(launch));
  return Error::success();
}

Expected<Program> kb::planBuffers(func::FuncOp graph, const Target &target) {
  BufferPlanner planner;
  planner.program.arch = target.arch;
  planner.program.simulated = target.simulated;
  KB_TRY(planner.addBound(graph));
  for (Operation &op : llvm::reverse(graph.front()))
    KB_TRY(planner.addTie(&op));
  for (Operation &op : graph.front().without_terminator())
    if (!isa<TrimOp>(op))
      KB_TRY(planner.addLaunch(&op));
  return std::move(planner.program);
}
