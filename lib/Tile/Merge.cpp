#include "kb/Tile/Merge.h"

using namespace mlir;
using namespace kb;
using namespace kb::tile;

Merge::Merge(KernelEmitter &out, TypeRange types, int64_t size) : out(out) {
  for (Type type : types) {
    this->types.push_back(scalarTypeOf(type));
    buffers.push_back(out.scratch(storageTypeOf(type), size));
  }
}

void Merge::publish(size_t buffer, ArrayRef<Value> values,
                    ArrayRef<Place> places) {
  out.storeAll(llvm::map_to_vector(
                   values, [&](Value each) { return out.toStorage(each); }),
               buffers[buffer], places);
}

void Merge::arrive(const Index &group, int64_t groups) {
  arrivals = out.emit<kbt::ArriveOp>(out.value(group), groups,
                                     /*releases=*/true);
}

/// The count goes on over all launches, so nothing is cleared between them.
Value Merge::isLastOf(int64_t count) {
  return out.make<arith::CmpIOp>(
      arith::CmpIPredicate::eq,
      out.make<arith::RemUIOp>(arrivals, out.i64(count)), out.i64(count - 1));
}

Value Merge::fromStorage(size_t buffer, Value stored) {
  return stored.getType() == types[buffer]
             ? stored
             : out.make<arith::TruncIOp>(types[buffer], stored);
}

Value Merge::fetch(size_t buffer, const Place &place) {
  return fromStorage(buffer,
                     out.load(buffers[buffer], place, {}, /*coherent=*/true));
}

Values Merge::fetchAll(size_t buffer, ArrayRef<Place> places) {
  return llvm::map_to_vector(
      out.loadAll(buffers[buffer], places),
      [&](Value stored) { return fromStorage(buffer, stored); });
}

Values tile::foldParts(Emitter &out, const PartRange &range,
                       ValueRange identity,
                       function_ref<Values(const Index &part)> fetch,
                       function_ref<Values(ValueRange, ValueRange)> combine) {
  return out.loop(range.first, range.end / range.unroll, range.step, identity,
                  [&](const Index &trip, ValueRange carried) {
                    SmallVector<Values> parts;
                    for (int64_t i = 0; i < range.unroll; ++i)
                      parts.push_back(fetch(trip * range.unroll + i));
                    Values merged = carried;
                    for (const Values &part : parts)
                      merged = merged.empty() ? part : combine(merged, part);
                    return merged;
                  });
}
