// Places a Program's temporaries: the largest first, each at the lowest offset
// that is free for its whole lifetime. In the order of launches instead, a
// small tensor that lives long would split the room that large ones need later.

#include "kb/Program/Program.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/Support/MathExtras.h"

using namespace kb;

namespace {

/// Byte ranges. Those that touch are merged, so a tight packing has few.
class Ranges {
public:
  void add(int64_t begin, int64_t end) {
    auto next = ends.upper_bound(begin);
    if (next != ends.begin() && std::prev(next)->second >= begin)
      begin = (--next)->first;
    for (; next != ends.end() && next->first <= end; next = ends.erase(next))
      end = std::max(end, next->second);
    ends.emplace_hint(next, begin, end);
  }

  /// The first offset from `at` on that has `bytes` free.
  int64_t firstGap(int64_t at, int64_t bytes) const {
    auto next = ends.upper_bound(at);
    if (next != ends.begin())
      at = std::max(at, std::prev(next)->second);
    for (; next != ends.end() && next->first < at + bytes; ++next)
      at = next->second;
    return at;
  }

private:
  /// By their beginnings.
  std::map<int64_t, int64_t> ends;
};

/// What is taken at each step, as a segment tree: node `i` spans the steps of
/// the nodes `2 i` and `2 i + 1`, and a lifetime is a few whole nodes.
class Timeline {
public:
  explicit Timeline(size_t steps)
      : leaves(llvm::PowerOf2Ceil(steps + 1)), nodes(2 * leaves) {}

  /// Finds room for the steps `first` to `last`, and takes it.
  int64_t take(size_t first, size_t last, int64_t bytes) {
    SmallVector<Node *, 32> within, across;
    collect(1, 0, leaves, {first, last + 1}, within, across);
    int64_t at = 0;
    for (int64_t before = -1; at != before;) {
      before = at;
      for (Node *node : across)
        at = node->throughout.firstGap(at, bytes);
      for (Node *node : within)
        at = node->sometime.firstGap(at, bytes);
    }
    for (Node *node : within)
      node->throughout.add(at, at + bytes);
    for (Node *node : llvm::concat<Node *>(within, across))
      node->sometime.add(at, at + bytes);
    return at;
  }

private:
  struct Node {
    /// Taken in all of its steps, and in any. Both leave out what an ancestor
    /// has throughout.
    Ranges throughout, sometime;
  };

  /// Gives the nodes that make up `steps`, and their ancestors.
  void collect(size_t node, size_t begin, size_t end,
               std::pair<size_t, size_t> steps,
               llvm::SmallVectorImpl<Node *> &within,
               llvm::SmallVectorImpl<Node *> &across) {
    if (end <= steps.first || steps.second <= begin)
      return;
    if (steps.first <= begin && end <= steps.second)
      return within.push_back(&nodes[node]);
    across.push_back(&nodes[node]);
    size_t middle = (begin + end) / 2;
    collect(2 * node, begin, middle, steps, within, across);
    collect(2 * node + 1, middle, end, steps, within, across);
  }

  size_t leaves;
  std::vector<Node> nodes;
};

struct Lifetime {
  ProgramBuffer *buffer = nullptr;
  int64_t bytes = 0;
  size_t first = 0, last = 0;
  /// Whether a set-up launch writes it for the runs.
  bool persists = false;
};

} // namespace

/// Steps count the set-up launches first, and then those of a run.
static std::vector<Lifetime> lifetimesOf(Program &program,
                                         ArrayRef<unsigned> owners) {
  std::vector<Lifetime> all(program.buffers.size());
  size_t step = 0, firstOfRun = 0;
  for (bool setUp : {true, false}) {
    firstOfRun = step;
    for (const Launch &launch : program.launches) {
      if (launch.setUp != setUp)
        continue;
      for (unsigned operand : launch.operands) {
        ProgramBuffer &buffer = program.buffers[owners[operand]];
        Lifetime &life = all[owners[operand]];
        // An empty tensor has an address of its own too.
        if (!life.buffer && buffer.role == ProgramBuffer::Role::Temporary)
          life = {&buffer, (buffer.spec.storageBytes() / 256 + 1) * 256, step};
        life.persists = life.first < firstOfRun;
        life.last = life.persists ? program.launches.size() : step;
      }
      ++step;
    }
  }
  llvm::erase_if(all, [](const Lifetime &life) { return !life.buffer; });
  return all;
}

/// For each buffer, the first of those that hand their bytes on to it.
static SmallVector<unsigned>
ownersOf(const Program &program, const std::map<unsigned, unsigned> &donors) {
  auto owners = llvm::to_vector(llvm::seq<unsigned>(program.buffers.size()));
  for (const Launch &launch : program.launches)
    for (unsigned operand : launch.operands)
      if (auto tie = donors.find(operand); tie != donors.end())
        owners[operand] = owners[tie->second];
  return owners;
}

void kb::placeTemporaries(Program &program,
                          const std::map<unsigned, unsigned> &donors) {
  SmallVector<unsigned> owners = ownersOf(program, donors);
  std::vector<Lifetime> all = lifetimesOf(program, owners);
  // What persists meets every temporary of a run, so it goes below them all.
  llvm::sort(all, [](const Lifetime &a, const Lifetime &b) {
    return std::tuple(a.persists, a.bytes, b.buffer) >
           std::tuple(b.persists, b.bytes, a.buffer);
  });
  Timeline timeline(program.launches.size());
  program.workspaceBytes = 0;
  for (const Lifetime &life : all) {
    int64_t at = timeline.take(life.first, life.last, life.bytes);
    life.buffer->workspaceOffset = at;
    program.workspaceBytes = std::max(program.workspaceBytes, at + life.bytes);
  }
  for (auto [buffer, owner] : llvm::zip_equal(program.buffers, owners))
    buffer.workspaceOffset = program.buffers[owner].workspaceOffset;
}
