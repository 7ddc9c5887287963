#include "kb/Analysis/Bundles.h"

#include "llvm/ADT/IntEqClasses.h"

using namespace mlir;
using namespace kb;

SmallVector<Bundle> kb::bundlesOf(ArrayRef<MapOp> maps) {
  llvm::IntEqClasses classes(maps.size());
  llvm::DenseMap<Value, unsigned> firstReaders;
  for (auto [place, map] : llvm::enumerate(maps))
    for (Value input : inputsOf(map))
      if (map->getParentOp()->hasAttr(kBundledAttr) &&
          product(shapeOf(input)) > 1 &&
          shapeOf(input) == shapeOf(map->getResult(0)))
        classes.join(firstReaders.try_emplace(input, place).first->second,
                     place);
  classes.compress();
  SmallVector<Bundle> bundles(classes.getNumClasses());
  for (auto [place, map] : llvm::enumerate(maps))
    bundles[classes[place]].push_back(map);
  return bundles;
}

bool kb::readsOwnElement(ReadOp read) {
  auto map = dyn_cast<MapOp>(read->getParentOp());
  if (!map || shapeOf(read.getSource()) != shapeOf(map))
    return false;
  IndexAnalysis analysis;
  Indices point = analysis.get(map.getBody()->getArguments());
  Indices indices = analysis.get(read.getIndices());
  Index position = indices.size() == shapeOf(map).size()
                       ? linearize(indices, shapeOf(map))
                       : indices[0];
  return position.recombined() ==
         linearize(point, map.getDomain()).recombined();
}
