#include "kb/Program/Segments.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"

#include <numeric>

using namespace kb;

using Role = ProgramBuffer::Role;

namespace {
/// The launches from `begin` to before `end`.
struct Stretch {
  size_t begin = 0, end = 0;

  bool holds(const Stretch &other) const {
    return begin <= other.begin && other.end <= end;
  }
  bool meets(const Stretch &other) const {
    return begin < other.end && other.begin < end;
  }
};

class Cutter {
public:
  Cutter(const Program &whole, const llvm::BitVector &freed);

  /// The most memory that is taken while `stretch` runs as one segment.
  int64_t peakBytes(const Stretch &stretch) const;
  /// Each is as long as `limitBytes` allows.
  std::vector<Stretch> stretchesWithin(int64_t limitBytes) const;
  Segment segmentOf(const Stretch &stretch) const;

private:
  std::vector<Launch> launchesOf(const Stretch &stretch) const;
  bool staysInside(unsigned buffer, const Stretch &stretch) const {
    return whole.buffers[buffer].role == Role::Temporary &&
           (isPrepared[buffer] || stretch.holds(uses[buffer]));
  }

  const Program &whole;
  /// For each buffer: the launches from its first use to its last, and those
  /// during which it takes memory that a cut could spare.
  std::vector<Stretch> uses, lives;
  std::vector<int64_t> bytes;
  /// Whether a set-up launch has it.
  llvm::BitVector isPrepared;
};
} // namespace

Cutter::Cutter(const Program &whole, const llvm::BitVector &freed)
    : whole(whole), uses(whole.buffers.size()),
      isPrepared(whole.buffers.size()) {
  for (auto [step, launch] : llvm::enumerate(whole.launches)) {
    for (unsigned operand : launch.operands) {
      Stretch &own = uses[operand];
      own = {own.end == 0 ? step : own.begin, step + 1};
      if (launch.setUp)
        isPrepared.set(operand);
    }
  }
  for (auto [index, buffer] : llvm::enumerate(whole.buffers)) {
    Stretch &life = lives.emplace_back(uses[index]);
    bytes.push_back(buffer.spec.storageBytes());
    if (isPrepared[index] || (buffer.role == Role::Input && !freed[index]))
      life = {};
    else if (buffer.role == Role::Input)
      life.begin = 0;
    else if (buffer.role == Role::Output)
      life.end = whole.launches.size();
  }
}

int64_t Cutter::peakBytes(const Stretch &stretch) const {
  std::vector<int64_t> changes(stretch.end - stretch.begin + 1);
  for (auto [index, life] : llvm::enumerate(lives)) {
    if (!stretch.meets(life))
      continue;
    Stretch taken = staysInside(index, stretch) ? life : stretch;
    changes[taken.begin - stretch.begin] += bytes[index];
    changes[taken.end - stretch.begin] -= bytes[index];
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return *llvm::max_element(changes);
}

std::vector<Stretch> Cutter::stretchesWithin(int64_t limitBytes) const {
  std::vector<Stretch> all;
  for (size_t begin = 0; begin < whole.launches.size();
       begin = all.back().end) {
    // A longer one may need less, once a temporary ends inside it.
    Stretch &stretch = all.emplace_back(Stretch{begin, whole.launches.size()});
    while (stretch.end > begin + 1 && peakBytes(stretch) > limitBytes)
      --stretch.end;
  }
  return all;
}

/// With the set-up launches that they need, wherever those stand.
std::vector<Launch> Cutter::launchesOf(const Stretch &stretch) const {
  std::vector<Launch> launches;
  llvm::BitVector isNeeded(whole.buffers.size());
  for (size_t step = stretch.end; step-- > 0;) {
    const Launch &launch = whole.launches[step];
    auto needs = [&](unsigned operand) {
      return isNeeded[operand] && !whole.buffers[operand].constant;
    };
    if (launch.setUp ? llvm::none_of(launch.operands, needs)
                     : step < stretch.begin)
      continue;
    launches.push_back(launch);
    for (unsigned operand : launch.operands)
      isNeeded.set(operand);
  }
  std::ranges::reverse(launches);
  return launches;
}

/// Two temporaries of one launch have the same offset only if it works in
/// place. It reads the earlier one.
static std::map<unsigned, unsigned> donorsIn(const Program &program) {
  std::map<unsigned, unsigned> donors;
  for (const Launch &launch : program.launches) {
    std::map<int64_t, unsigned> byOffset;
    for (unsigned operand : launch.operands) {
      const ProgramBuffer &buffer = program.buffers[operand];
      if (buffer.role != Role::Temporary)
        continue;
      unsigned first =
          byOffset.emplace(buffer.workspaceOffset, operand).first->second;
      if (first != operand)
        donors.emplace(operand, first);
    }
  }
  return donors;
}

Segment Cutter::segmentOf(const Stretch &stretch) const {
  Segment segment;
  Program &part = segment.program;
  part.arch = whole.arch;
  part.simulated = whole.simulated;
  part.launches = launchesOf(stretch);
  llvm::BitVector isUsed(whole.buffers.size());
  llvm::DenseMap<unsigned, unsigned> kernels;
  for (Launch &launch : part.launches) {
    auto [kernel, isNew] = kernels.try_emplace(launch.kernel, kernels.size());
    if (isNew)
      part.kernels.push_back(whole.kernels[launch.kernel]);
    launch.kernel = kernel->second;
    for (unsigned operand : launch.operands)
      isUsed.set(operand);
  }

  std::vector<int> places(whole.buffers.size(), -1);
  auto add = [&](unsigned index, Role role) {
    ProgramBuffer &buffer = part.buffers.emplace_back(whole.buffers[index]);
    if (role != Role::Temporary)
      segment.origins.push_back(index);
    if (role != Role::Temporary && buffer.role == Role::Temporary)
      buffer.spec = TensorSpec::rowMajor(DType::U8, {bytes[index]});
    buffer.role = role;
    buffer.replaces = std::exchange(places[index], part.buffers.size() - 1);
  };
  auto isInput = [&](unsigned index) {
    return whole.buffers[index].role == Role::Input;
  };
  for (unsigned index : isUsed.set_bits())
    if (isInput(index) ||
        (!isPrepared[index] && uses[index].begin < stretch.begin))
      add(index, Role::Input);
  for (unsigned index : isUsed.set_bits())
    if (!isInput(index) && !staysInside(index, stretch))
      add(index, Role::Output);
  for (unsigned index : isUsed.set_bits())
    if (staysInside(index, stretch))
      add(index, Role::Temporary);
  for (Launch &launch : part.launches)
    for (unsigned &operand : launch.operands)
      operand = places[operand];
  placeTemporaries(part, donorsIn(part));
  return segment;
}

std::vector<Segment> kb::cutIntoSegments(const Program &whole,
                                         const llvm::BitVector &freed,
                                         int64_t leastSavedBytes) {
  constexpr int64_t kSlack = 32;
  if (!whole.sizes.empty() ||
      llvm::any_of(whole.buffers, [](const ProgramBuffer &buffer) {
        return buffer.replaces >= 0 || buffer.role == Role::Count;
      }))
    return {};
  Cutter cutter(whole, freed);
  int64_t uncut = cutter.peakBytes({0, whole.launches.size()}), limit = 0;
  if (uncut < leastSavedBytes)
    return {};
  for (size_t step = 0; step < whole.launches.size(); ++step)
    limit = std::max(limit, cutter.peakBytes({step, step + 1}));
  std::vector<Stretch> stretches;
  do {
    limit += limit / kSlack + 1;
    if (uncut - limit < leastSavedBytes)
      return {};
    stretches = cutter.stretchesWithin(limit);
  } while (stretches.size() > kMostSegments);
  std::vector<Segment> segments;
  segments.reserve(stretches.size());
  for (const Stretch &stretch : stretches)
    segments.push_back(cutter.segmentOf(stretch));
  return segments;
}
