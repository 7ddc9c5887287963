#include "Provenance.h"

#include "kb/Analysis/Access.h"

using namespace mlir;
using namespace kb;
using Primitive = Provenance::Primitive;

template <typename T> static void attach(Operation *op, const T &record) {
  op->setLoc(OpaqueLoc::get<const T *>(&record, op->getLoc()));
}

/// A fused location has several.
template <typename T> static SmallVector<const T *> recordsOf(Operation *op) {
  SmallVector<const T *> records;
  if (op)
    op->getLoc()->walk([&](Location loc) {
      if (auto record = OpaqueLoc::getUnderlyingLocationOrNull<const T *>(loc))
        records.push_back(record);
      return WalkResult::advance();
    });
  return records;
}

void Provenance::noteOperators(func::FuncOp graph) {
  for (CallOp call : graph.getOps<CallOp>()) {
    operators.push_back({operators.size(), call.getCallee().str()});
    attach(call, operators.back());
  }
}

void Provenance::notePrimitives(func::FuncOp graph) {
  for (Operation &op : graph.getOps()) {
    if (!isPrimitive(&op))
      continue;
    SmallVector<const Operator *> owners = recordsOf<Operator>(&op);
    Primitive &primitive = primitives.emplace_back(
        Primitive{owners.empty() ? nullptr : owners.front(), isa<MapOp>(op)});
    for (Value input : inputsOf(&op))
      primitive.sources.append(recordsOf<Primitive>(input.getDefiningOp()));
    attach(&op, primitive);
  }
}

/// The primitives whose results `kernel` reads from memory.
static llvm::DenseSet<const Primitive *> readBy(KernelOp kernel) {
  llvm::DenseSet<const Primitive *> stored;
  for (Value input : kernel.getInputs())
    if (auto producer = input.getDefiningOp<KernelOp>()) {
      Value inner = yieldedBy(
          *producer.getBody())[cast<OpResult>(input).getResultNumber()];
      stored.insert_range(recordsOf<Primitive>(inner.getDefiningOp()));
    }
  return stored;
}

std::vector<std::vector<std::string>>
Provenance::operatorsOfLaunches(func::FuncOp graph) const {
  llvm::DenseSet<const Primitive *> surviving;
  for (KernelOp kernel : graph.getOps<KernelOp>())
    for (Operation &op : kernel.getBody()->without_terminator())
      surviving.insert_range(recordsOf<Primitive>(&op));

  std::vector<std::vector<std::string>> all;
  for (KernelOp kernel : graph.getOps<KernelOp>()) {
    llvm::DenseSet<const Primitive *> stored = readBy(kernel);
    llvm::SetVector<const Primitive *> held;
    for (Operation &op : kernel.getBody()->without_terminator())
      held.insert_range(recordsOf<Primitive>(&op));
    std::map<size_t, StringRef> names;
    for (size_t next = 0; next < held.size(); ++next) {
      const Primitive *primitive = held[next];
      if (primitive->owner)
        names[primitive->owner->number] = primitive->owner->name;
      // A later piece of a primitive that was split reads the earlier piece.
      if (stored.contains(primitive))
        continue;
      // Only a map is ever computed twice.
      for (const Primitive *source : primitive->sources)
        if (!stored.contains(source) &&
            (source->isMap || !surviving.contains(source)))
          held.insert(source);
    }
    std::vector<std::string> &list = all.emplace_back();
    for (auto [number, name] : names)
      list.push_back((name + "#" + Twine(number)).str());
  }
  return all;
}
