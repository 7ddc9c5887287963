#include "kb/Analysis/Locations.h"

#include "kb/Support/Words.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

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

std::optional<OperatorUse> kb::asOperator(Location location) {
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

std::optional<Location> kb::firstPlaceIn(Location location) {
  llvm::SetVector<Location> places = placesIn(location);
  return places.empty() ? std::nullopt : std::optional(places.front());
}

std::string kb::describeLocation(Location location) {
  std::optional<Location> place = firstPlaceIn(location);
  if (!place)
    return "";
  if (auto named = dyn_cast<NameLoc>(*place))
    return "node " + quote(named.getName().getValue());
  auto range = cast<FileLineColRange>(*place);
  unsigned column = range.getStartColumn();
  return fileAndLine(range) + (column ? ":" + std::to_string(column) : "");
}

/// Whether `op` does more than find, move or convert elements.
static bool computes(Operation *op) {
  return op->getNumResults() == 1 && !op->getResult(0).getType().isIndex() &&
         op->getNumOperands() > 0 && !op->getOperand(0).getType().isIndex() &&
         !isPrimitive(op) &&
         !isa<ReadOp, arith::SelectOp, arith::AndIOp, arith::ExtFOp,
              arith::TruncFOp>(op);
}

/// Gives "log_softmax" for "a_family._Log_Softmax". An overload is left out.
static std::string wordFor(StringRef callee) {
  constexpr size_t kLongest = 24;
  if (callee.starts_with("aten.") && callee.count('.') == 2)
    callee = callee.rsplit('.').first;
  std::string word = callee.substr(callee.rfind('.') + 1)
                         .trim('_')
                         .take_front(kLongest)
                         .lower();
  std::ranges::replace_if(word, std::not_fn(llvm::isAlnum), '_');
  return word;
}

std::string kb::kernelNameOf(KernelOp kernel, StringRef otherwise) {
  constexpr size_t kMostWords = 4;
  SmallVector<OperatorUse> all = operatorsIn(kernel.getLoc());
  if (all.empty())
    return otherwise.str();
  llvm::SetVector<StringRef> callees;
  // The first part of a fused location is the operation's own.
  auto add = [&](Operation *op) {
    op->getLoc()->walk([&](Location part) {
      std::optional<OperatorUse> use = asOperator(part);
      if (use)
        callees.insert(use->callee);
      return use ? WalkResult::interrupt() : WalkResult::advance();
    });
  };
  Block &body = *kernel.getBody();
  auto anchor =
      llvm::find_if(body, [](Operation &op) { return isAnchor(&op); });
  Operation *principal = anchor == body.end() ? &body.front() : &*anchor;
  if (!isa<MapOp>(principal))
    add(principal);
  body.walk([&](Operation *op) {
    if (callees.size() < kMostWords && computes(op))
      add(op);
  });
  if (callees.empty())
    for (const OperatorUse &use : all)
      callees.insert(use.callee);

  std::string name = "kb";
  for (StringRef callee : callees.getArrayRef().take_front(kMostWords))
    name += "_" + wordFor(callee);
  Shape sizes = iterationShapeOf(principal);
  if (sizes.empty())
    sizes.push_back(1);
  for (auto [axis, size] : llvm::enumerate(sizes))
    name += (axis == 0 ? "_" : "x") + std::to_string(size);
  return name;
}
