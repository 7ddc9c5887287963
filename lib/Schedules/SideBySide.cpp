// Several kernels of one schedule in one launch, each with a range of the
// blocks: a token's queries, keys and values, or the norms of many gradients.
// The knobs are those of the largest member, and the others follow them. Only
// the blocks that share a row are fewer where the row is shorter.

#include "SideBySide.h"
#include "Common.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace kb;

namespace {
/// One member as a kernel of its own, which stands before the whole while this
/// lives.
struct Alone {
  Alone(KernelOp whole, const KernelParts &member);

  OwningOpRef<KernelOp> kernel;
  /// For each of its inputs and results, the number among the whole's.
  SmallVector<unsigned> buffers;
};
} // namespace

static Operation *firstOf(const KernelParts &member) {
  return member.lone ? member.lone : member.anchors[0];
}

Alone::Alone(KernelOp whole, const KernelParts &member) {
  Operation *last = member.lone                ? member.lone
                    : member.consumers.empty() ? member.anchors.back()
                                               : member.consumers.back().op;
  if (!member.lone && last->isBeforeInBlock(member.anchors.back()))
    last = member.anchors.back();
  auto ops = llvm::make_range(firstOf(member)->getIterator(),
                              std::next(last->getIterator()));
  llvm::SetVector<Value> used;
  for (Operation &op : ops)
    for (Value input : inputsOf(&op))
      if (isa<BlockArgument>(input))
        used.insert(input);
  Values inputs, results;
  for (Value input : used) {
    buffers.push_back(cast<BlockArgument>(input).getArgNumber());
    inputs.push_back(whole.getOperand(buffers.back()));
  }
  for (auto [number, result] : llvm::enumerate(yieldedBy(*whole.getBody()))) {
    Operation *op = result.getDefiningOp();
    if (op->isBeforeInBlock(firstOf(member)) || last->isBeforeInBlock(op))
      continue;
    buffers.push_back(whole.getNumOperands() + number);
    results.push_back(result);
  }
  OpBuilder builder(whole);
  kernel =
      KernelOp::create(builder, whole.getLoc(), ValueRange(results).getTypes(),
                       inputs, StringAttr());
  (*kernel)->setAttr(kMemberAttr, builder.getUnitAttr());
  Block *body = builder.createBlock(&kernel->getRegion());
  IRMapping copies;
  for (Value input : used)
    copies.map(input, body->addArgument(input.getType(), input.getLoc()));
  for (Operation &op : ops)
    builder.clone(op, copies);
  for (Value &result : results)
    result = copies.lookup(result);
  YieldOp::create(builder, whole.getLoc(), results);
}

/// Moves the program of `member` to where `out` stands, as its block `block`.
static void inlineProgram(BlockEmitter &out, func::FuncOp member,
                          ArrayRef<unsigned> buffers, Value block) {
  for (auto [own, number] : llvm::zip_equal(member.getArguments(), buffers))
    own.replaceAllUsesWith(out.function.getArgument(number));
  member.walk([&](kbt::BlockIdOp id) { id.replaceAllUsesWith(block); });
  Block &top = out.function.front();
  for (Operation &op :
       llvm::make_early_inc_range(member.front().without_terminator())) {
    if (isa<kbt::SharedOp, kbt::ScratchOp>(op))
      op.moveBefore(&top, top.begin());
    else
      op.moveBefore(out.builder.getInsertionBlock(),
                    out.builder.getInsertionPoint());
  }
  member.erase();
}

namespace {
class SideBySide : public Schedule {
public:
  SideBySide(KernelOp kernel, const KernelParts &parts) {
    int64_t most = -1;
    for (const KernelParts &member : parts.products) {
      int64_t points = product(iterationShapeOf(firstOf(member)));
      if (points > most) {
        most = points;
        largest = members.size();
      }
      members.push_back(
          {scheduleFor(*Alone(kernel, member).kernel),
           points / std::max<int64_t>(product(domainOf(firstOf(member))), 1)});
    }
    knobList = leader().knobs();
  }

  StringRef schedule() const override { return leader().schedule(); }
  int version() const override { return leader().version(); }
  std::vector<double> features() const override { return leader().features(); }
  double estimateUs(const Config &config) const override {
    return leader().estimateUs(config);
  }

  bool startsEarly(const Config &config) const override {
    return leader().startsEarly(config);
  }

  const char *whyIllegal(const Config &config) const override {
    if (const char *why = leader().whyIllegal(config))
      return why;
    for (const Member &member : members)
      if (const char *why = member.own->whyIllegal(configOf(member, config)))
        return why;
    return grid(config).blocks > INT32_MAX ? "the grid has too many blocks"
                                           : nullptr;
  }

  Grid grid(const Config &config) const override {
    Grid all = leader().grid(config);
    all.blocks = 0;
    for (const Member &member : members)
      all.blocks += member.own->grid(configOf(member, config)).blocks;
    return all;
  }

  void emit(KernelOp kernel, const Config &config,
            func::FuncOp function) const override {
    KernelEmitter out(kernel, function);
    int64_t first = 0;
    for (auto [member, parts] : llvm::zip_equal(members, out.parts.products)) {
      Alone alone(kernel, parts);
      Config own = configOf(member, config);
      Grid grid = member.own->grid(own);
      SmallVector<Type> types;
      for (unsigned number : alone.buffers)
        types.push_back(function.getArgument(number).getType());
      out.when(out.inRange(out.block, first, first + grid.blocks), [&] {
        func::FuncOp program =
            createKernel(function->getParentOfType<ModuleOp>(),
                         function.getLoc(), "member", types, grid);
        member.own->emit(*alone.kernel, own, program);
        inlineProgram(out, program, alone.buffers,
                      out.value(out.bounded(out.block - first, grid.blocks)));
      });
      first += grid.blocks;
    }
    out.finish();
  }

private:
  struct Member {
    std::unique_ptr<Schedule> own;
    int64_t rowLength;
  };

  const Schedule &leader() const { return *members[largest].own; }

  void forEachCandidate(const Values &values, Visitor visit) const override {
    KnobLimits limits;
    for (auto [knob, allowed] : llvm::zip_equal(knobList, values))
      for (int value : allowed)
        limits[knob.name].push_back(knob.format(value));
    if (auto configs = llvm::expectedToOptional(leader().enumerate(limits)))
      llvm::for_each(*configs, visit);
  }

  /// A knob that the leader lacks takes its least value.
  Config configOf(const Member &member, const Config &config) const {
    Config own;
    for (const Knob &knob : member.own->knobs()) {
      auto same = std::ranges::find(knobList, knob.name, &Knob::name);
      own.push_back(same == knobList.end() ? knob.values.front()
                                           : config[same - knobList.begin()]);
      if (knob.name == "split")
        own.back() = static_cast<int>(std::min<int64_t>(
            own.back(),
            ceilDiv(member.rowLength,
                    ceilDiv(members[largest].rowLength, own.back()))));
    }
    return &member == &members[largest] ? config : own;
  }

  std::vector<Member> members;
  size_t largest = 0;
};
} // namespace

std::unique_ptr<Schedule> kb::sideBySideSchedule(KernelOp kernel,
                                                 const KernelParts &parts) {
  return std::make_unique<SideBySide>(kernel, parts);
}
