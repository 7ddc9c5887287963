// Estimates a chain's time. It counts what a step asks of the tensor cores, the
// schedulers and shared memory, and how much of that can run side by side.

#include "Tiling.h"

#include <cmath>

using namespace mlir;
using namespace kb;
using namespace kb::chain;

/// The steps of an average tile. A mask's edge cuts through steps, which are
/// computed whole.
static double stepsInTile(const ChainShape &shape, const Tiling &tiling) {
  double steps = real(tiling.steps), n = real(tiling.tileN);
  if (shape.visibleShare < 1) {
    double past = tiling.tileM % tiling.tileN == 0 ? 0 : 0.5;
    steps = std::min(steps, shape.visibleShare * real(shape.length) / n +
                                real(tiling.tileM) / n / 2 + past);
  }
  return std::max(steps / real(tiling.split), 1.0) * real(product(shape.laps));
}

/// Clocks for a step of every tile that a multiprocessor has at once.
static double stepClocks(const ChainShape &shape, const Tiling &tiling,
                         double resident, double steps, const CostWeights &w) {
  double n = real(tiling.tileN), columns = real(shape.columns()), depth = 0;
  for (const ChainShape::Product &first : shape.firsts)
    depth += real(roundUp(first.width, 16));
  bool wgmma = tiling.usesWgmma();
  // Each of these is for one warp, on its quarter of the multiprocessor.
  double tensor = n * (depth + columns) * (wgmma ? w.wgmma : w.mma);
  double masked = shape.hasMask || shape.length % tiling.tileN != 0
                      ? real(product(shape.laps)) / steps
                      : 0;
  double maps = softMax(
      {w.instruction * (n / 2 * real(shape.instructions) +
                        (shape.hasMaximum ? columns / 2 : 0)) +
           n / 2 *
               (w.pointRead * real(shape.pointReads) + w.maskedPoint * masked) +
           w.stepInstructions,
       n / 2 * w.specialFunction * real(shape.specialFunctions)},
      w.sharpness);
  double shared = wgmma ? (n * (depth + columns) + 64 * depth) * w.wgmmaShared
                        : (n * (depth + columns) + 16 * depth) * w.mmaShared;
  double alone =
      (tensor + maps) *
          (tiling.multiply == Multiply::Overlapped ? w.overlapped : 1) +
      (wgmma ? w.wgmmaLatency : w.mmaLatency);
  if (!tiling.readsEarly && shape.columnReads + shape.pointReads > 0)
    alone += w.lateRead;
  // An operand that both kinds of product use holds its stage for two steps.
  if (tiling.streams[0].stages == 2 &&
      shape.isNeededLate(shape.firsts[0].right))
    alone += w.fewStages;
  double warps = std::max(1.0, resident * real(tiling.tileM) / 64);
  double crowding = real(tiling.registers) /
                    real(tiling.roles.consumerRegisters(tiling.grid.resident));
  return softMax({warps * tensor, warps * maps, warps * shared, alone},
                 w.sharpness) *
         (tiling.takesTurns ? w.turns : 1) *
         (1 + w.crowding * std::pow(crowding, 16));
}

double chain::estimateUs(const ChainShape &shape, const Tiling &tiling,
                         const Target &target, const CostWeights &w) {
  double perSm = real(ceilDiv(tiling.units * tiling.split, target.numSms));
  double resident = std::min(real(tiling.grid.resident), perSm);
  perSm *= real(tiling.tilesPerUnit);
  double steps = stepsInTile(shape, tiling);
  double sweep = steps * stepClocks(shape, tiling, resident, steps, w);

  Store store =
      tiling.stagings.empty() ? Store::Direct : tiling.stagings[0].store;
  double ends = w.tileEnd +
                real(shape.columns()) * (store == Store::Direct ? w.directStore
                                         : store == Store::Warp ? w.warpStore
                                                                : w.tmaStore) +
                (tiling.stationary.stages == 1 ? w.lateRows : 0) +
                (tiling.loops ? 0 : w.blockStart / real(tiling.tilesPerUnit));
  double busy =
      perSm / resident * (sweep + ends * (resident > 1 ? w.hiddenEnds : 1));
  // Uneven tiles leave some multiprocessors with more.
  if (shape.visibleShare < 0.8 && tiling.tilesPerUnit == 1 && tiling.tilesM > 1)
    busy += sweep * (tiling.loops ? std::sqrt(perSm) : 0.8);
  double merging =
      tiling.split > 1 ? w.merge + w.mergePart * real(tiling.split) : 0;

  // Memory gives a multiprocessor what it has in flight once a round trip.
  double stepBytes = 0;
  for (const PipelineLayout &stream : tiling.streams)
    stepBytes += real(stream.stageBytes);
  double fetching = perSm * steps *
                    (stepBytes * w.fetchByte +
                     w.roundTrip / resident / real(tiling.streams[0].stages));
  double memory = w.memoryByte * shape.trafficBytes / target.bytesPerUs *
                  target.clocksPerUs;
  return (w.launch + softMax({busy, memory, fetching}, w.sharpness) + merging) /
         target.clocksPerUs;
}
