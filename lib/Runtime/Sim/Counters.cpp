// Turns the addresses of a warp's requests into sectors and bank conflicts.

#include "Counters.h"

#include "llvm/ADT/STLExtras.h"

using namespace kb;
using namespace kb::sim;

constexpr uint64_t kSectorBytes = 32, kBankBytes = 4, kNumBanks = 32;
constexpr uint64_t kWavefrontBytes = kBankBytes * kNumBanks;
constexpr size_t kKeptRequests = 128;

/// The distinct pieces of `unit` bytes that the lanes touch.
static SmallVector<uint64_t, 64> piecesOf(ArrayRef<uint64_t> addresses,
                                          uint64_t bytes, uint64_t unit) {
  SmallVector<uint64_t, 64> pieces;
  for (uint64_t address : addresses)
    if (address != 0)
      for (uint64_t i = address / unit; i * unit < address + bytes; ++i)
        pieces.push_back(i);
  llvm::sort(pieces);
  pieces.erase(llvm::unique(pieces), pieces.end());
  return pieces;
}

// The banks serve 128 bytes a pass, so lanes that ask for 16 bytes go 8 at a
// time. Such a group needs a pass for each distinct word of its busiest bank.
static void addPasses(ArrayRef<uint64_t> addresses, uint64_t bytes,
                      double weight, KernelCounts &counts) {
  size_t group = std::bit_floor(std::clamp<uint64_t>(
      kWavefrontBytes / std::max<uint64_t>(bytes, 1), 1, kWarpSize));
  for (size_t first = 0; first < kWarpSize; first += group) {
    std::array<int, kNumBanks> words = {};
    int passes = 0;
    for (uint64_t word :
         piecesOf(addresses.slice(first, group), bytes, kBankBytes))
      passes = std::max(passes, ++words[word % kNumBanks]);
    counts.sharedWavefronts += weight * passes;
    counts.bankConflicts += weight * std::max(passes - 1, 0);
  }
}

void Counter::addAccess(const Thread &thread, bool shared, uint64_t address,
                        uint64_t bytes) {
  Stream &stream =
      streams[{thread.blockId, thread.warp->index, thread.site, shared}];
  stream.bytes = bytes;
  ++stream.seen;
  uint64_t turn = stream.seenByLane[thread.lane()]++;
  if (turn >= kKeptRequests)
    return;
  if (turn == stream.requests.size())
    stream.requests.push_back({});
  stream.requests[turn][thread.lane()] = address;
  ++stream.kept;
}

void Counter::addGlobalRun(uint64_t address, uint64_t bytes) {
  uint64_t sectors =
      llvm::divideCeil(address % kSectorBytes + bytes, kSectorBytes);
  counts.globalBytes += static_cast<double>(bytes);
  counts.globalSectors += static_cast<double>(sectors);
}

void Counter::addSharedRun(uint64_t bytes) {
  counts.sharedWavefronts += static_cast<double>(bytes) / kWavefrontBytes;
}

void Counter::addTensorTiles(uint64_t tiles) {
  counts.tensorInstructions += static_cast<double>(tiles);
}

void Counter::addInstructions(const Block &block) {
  // Lanes run in step, so a warp issues as much as its busiest lane.
  std::vector<uint64_t> steps(block.warps.size());
  for (const Thread &thread : block.threads)
    steps[thread.warp->index] =
        std::max(steps[thread.warp->index], thread.steps);
  for (uint64_t issued : steps)
    counts.warpInstructions += static_cast<double>(issued);
}

KernelCounts Counter::total(double scale) const {
  KernelCounts sum = counts;
  for (const auto &[key, stream] : streams) {
    bool shared = std::get<bool>(key);
    double weight =
        static_cast<double>(stream.seen) / static_cast<double>(stream.kept);
    for (const WarpRequest &request : stream.requests) {
      if (shared) {
        addPasses(request, stream.bytes, weight, sum);
        continue;
      }
      auto count = [&](uint64_t bytes, uint64_t unit) {
        return weight *
               static_cast<double>(piecesOf(request, bytes, unit).size());
      };
      // Lanes that name one address share its bytes.
      sum.globalBytes += count(1, 1) * static_cast<double>(stream.bytes);
      sum.globalSectors += count(stream.bytes, kSectorBytes);
    }
  }
  for (double *count :
       {&sum.warpInstructions, &sum.globalBytes, &sum.globalSectors,
        &sum.sharedWavefronts, &sum.bankConflicts, &sum.tensorInstructions})
    *count *= scale;
  return sum;
}
