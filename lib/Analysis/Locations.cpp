#include "kb/Analysis/Locations.h"

#include "kb/Support/Words.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace kb;

Location kb::operatorLocation(CallOp call, size_t number) {
  return NameLoc::get(StringAttr::get(call.getContext(),
                                      call.getCallee() + "#" + Twine(number)),
                      call.getLoc());
}

Location kb::fuseLocations(ArrayRef<Operation *> ops) {
  // Each map of a chain is inlined into the next, so with no limit the chain's
  // locations would take memory with the square of its length.
  constexpr size_t kMostPerOperation = 128;
  SmallVector<Location> all;
  for (Operation *op : ops) {
    auto fused = dyn_cast<FusedLoc>(op->getLoc());
    if (fused)
      llvm::append_range(all,
                         fused.getLocations().take_front(kMostPerOperation));
    else
      all.push_back(op->getLoc());
  }
  return FusedLoc::get(ops.front()->getContext(), all);
}

static std::optional<OperatorUse> asOperator(Location location) {
  auto named = dyn_cast<NameLoc>(location);
  if (!named)
    return std::nullopt;
  auto [callee, digits] = named.getName().getValue().rsplit('#');
  OperatorUse use{0, callee, named};
  return digits.getAsInteger(10, use.number) ? std::nullopt
                                             : std::optional(use);
}

SmallVector<OperatorUse> kb::operatorsIn(Location location) {
  std::map<size_t, OperatorUse> found;
  location->walk([&](Location part) {
    std::optional<OperatorUse> use = asOperator(part);
    if (use)
      found.emplace(use->number, *use);
    // A node's own name may look like an operator's.
    return use ? WalkResult::skip() : WalkResult::advance();
  });
  return llvm::to_vector(llvm::make_second_range(found));
}

/// Lines, and names that have no line. The line of a definition comes before
/// that of its call.
static void collectPlaces(Location location, bool inOperator,
                          llvm::SetVector<Location> &places) {
  if (auto named = dyn_cast<NameLoc>(location)) {
    if (!inOperator && asOperator(named))
      collectPlaces(named.getChildLoc(), true, places);
    else if (isa<UnknownLoc>(named.getChildLoc()))
      places.insert(named);
    else
      collectPlaces(named.getChildLoc(), inOperator, places);
  } else if (auto fused = dyn_cast<FusedLoc>(location)) {
    for (Location part : fused.getLocations())
      collectPlaces(part, inOperator, places);
  } else if (auto call = dyn_cast<CallSiteLoc>(location)) {
    collectPlaces(call.getCallee(), inOperator, places);
    collectPlaces(call.getCaller(), inOperator, places);
  } else if (isa<FileLineColRange>(location)) {
    places.insert(location);
  }
}

static llvm::SetVector<Location> placesIn(Location location) {
  llvm::SetVector<Location> places;
  collectPlaces(location, false, places);
  return places;
}

static std::string fileAndLine(FileLineColRange range) {
  return (range.getFilename().getValue() + ":" + Twine(range.getStartLine()))
      .str();
}

std::vector<std::string> kb::sourcesIn(Location location) {
  std::vector<std::string> sources;
  for (Location place : placesIn(location)) {
    auto named = dyn_cast<NameLoc>(place);
    std::string text = named ? named.getName().str()
                             : fileAndLine(cast<FileLineColRange>(place));
    if (!llvm::is_contained(sources, text))
      sources.push_back(std::move(text));
  }
  return sources;
}

std::string kb::describeLocation(Location location) {
  llvm::SetVector<Location> places = placesIn(location);
  if (places.empty())
    return "";
  if (auto named = dyn_cast<NameLoc>(places.front()))
    return "node " + quote(named.getName().getValue());
  auto range = cast<FileLineColRange>(places.front());
  unsigned column = range.getStartColumn();
  return fileAndLine(range) + (column ? ":" + std::to_string(column) : "");
}
