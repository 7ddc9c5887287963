// Asynchronous copies, mbarriers and clusters.

#include "Harness.h"

#include <numeric>

using namespace kb;
using namespace kb::test;
using Ints = std::vector<int>;

constexpr uint64_t kFull = shared(4080), kEmpty = shared(4088);

namespace {
class Copies : public Sim {
protected:
  Copies() {
    kernel.threads = 1;
    std::iota(in.begin(), in.end(), 100);
  }

  /// The words of shared memory after a tensor copy from `in`.
  Ints loadBox(const TensorMapSpec &map, int column, int row) {
    kernel.params[0] = {KernelParam::Kind::TensorMap, 0, 0, map};
    uint64_t words = product(map.box);
    fault = run([&](const Lane &t) {
      t.run(I::MbarrierInit, {kFull, 1});
      t.run(I::MbarrierExpect, {kFull, 4 * words});
      t.run(I::TensorLoad,
            {shared(0), t.params[0], kFull, 0, static_cast<uint32_t>(column),
             static_cast<uint32_t>(row)});
      t.run(I::MbarrierWait, {kFull, 0});
      for (size_t i = 0; i < words; ++i)
        seen.push_back(t.sharedWord(i));
    });
    return std::exchange(seen, {});
  }

  llvm::MutableArrayRef<int> in = buffer(258);
  Ints seen;
  std::string fault;
};
} // namespace

TEST_F(Copies, AsyncCopyLandsAtTheWaitForItsGroup) {
  EXPECT_EQ(run([&](const Lane &t) {
              for (uint64_t i = 0; i < 3; ++i) {
                t.sharedWord(i) = 0;
                t.run(I::CopyAsync, {shared(4 * i), t.params[0] + 4 * i, 4});
                if (i < 2)
                  t.run(I::CopyCommit);
              }
              for (uint64_t keep : {2, 1, 0}) {
                t.run(I::CopyWait, {keep});
                for (int i = 0; i < 3; ++i)
                  seen.push_back(t.sharedWord(i));
              }
            }),
            "");
  EXPECT_EQ(seen, (Ints{-1, -1, -1, 100, -1, -1, 100, 101, -1}));
}

TEST_F(Copies, AsyncCopyMayOverhangOnlyTheLastChunk) {
  auto copyFrom = [&](uint64_t offset) {
    return run([&](const Lane &t) {
      t.run(I::CopyAsync, {shared(0), t.params[0] + offset, 16});
      t.run(I::CopyCommit);
      t.run(I::CopyWait, {0});
      seen = {t.sharedWord(1), t.sharedWord(2)};
    });
  };
  EXPECT_EQ(copyFrom(1024), "");
  EXPECT_EQ(seen, (Ints{357, -1}));
  EXPECT_TRUE(mentions(copyFrom(1040), "out of bounds"));
  EXPECT_TRUE(mentions(copyFrom(8), "misaligned"));
}

TEST_F(Copies, ProducerAndConsumerShareASlotOverManyPhases) {
  kernel.threads = 64;
  EXPECT_EQ(run([&](const Lane &t) {
              if (t.id == 0) {
                t.run(I::MbarrierInit, {kFull, 1});
                t.run(I::MbarrierInit, {kEmpty, 32});
              }
              t.barrier();
              for (uint64_t step = 0; step < 4; ++step) {
                if (t.id == 0) {
                  t.run(I::MbarrierWait, {kEmpty, (step + 1) % 2});
                  t.run(I::MbarrierExpect, {kFull, 16});
                  t.run(I::BulkLoad,
                        {shared(0), t.params[0] + 16 * step, 16, kFull});
                  seen.push_back(t.sharedWord(0));
                } else if (t.id >= 32) {
                  t.run(I::MbarrierWait, {kFull, step % 2});
                  if (t.id == 63)
                    seen.push_back(t.sharedWord(0));
                  t.run(I::MbarrierArrive, {kEmpty});
                }
              }
            }),
            "");
  EXPECT_EQ(seen, (Ints{-1, 100, -1, 104, -1, 108, -1, 112}));
}

TEST_F(Copies, WrongByteCountsFault) {
  auto expect = [&](uint64_t bytes) {
    return run([&](const Lane &t) {
      t.run(I::MbarrierInit, {kFull, 1});
      t.run(I::MbarrierExpect, {kFull, bytes});
      t.run(I::BulkLoad, {shared(0), t.params[0], 16, kFull});
      t.run(I::BulkLoad, {shared(16), t.params[0], 16, kFull});
      t.run(I::MbarrierWait, {kFull, 0});
    });
  };
  EXPECT_EQ(expect(32), "");
  EXPECT_TRUE(mentions(expect(48), "lacks 0 arrivals and 16 bytes"));
  EXPECT_TRUE(mentions(expect(16), "a copy to it is in flight"));
  EXPECT_TRUE(
      mentions(run([](const Lane &t) { t.run(I::MbarrierArrive, {kFull}); }),
               "not initialised"));
}

TEST_F(Copies, BulkStoreReadsItsSourceAtItsWait) {
  auto store = [&](bool waits) {
    return run([&](const Lane &t) {
      t.sharedWord(0) = 1;
      t.run(I::BulkStore, {t.params[0], shared(0), 16});
      t.run(I::BulkCommit);
      t.sharedWord(0) = 2;
      if (waits)
        t.run(I::BulkWait, {0});
    });
  };
  EXPECT_EQ(store(true), "");
  EXPECT_EQ(in[0], 2);
  EXPECT_TRUE(mentions(store(false), "exits before a bulk store"));
}

TEST_F(Copies, TensorCopyFillsPastTheEdgesWithZeros) {
  TensorMapSpec map = {DType::I32, 16, {6, 2}, {32}, {4, 2}};
  EXPECT_EQ(loadBox(map, 4, 1), (Ints{116, 117, 0, 0, 0, 0, 0, 0}));
  EXPECT_EQ(loadBox(map, 0, -1), (Ints{0, 0, 0, 0, 104, 105, 106, 107}));
  loadBox(map, 2, 0);
  EXPECT_TRUE(mentions(fault, "misaligned"));
  map.strideBytes = {1024};
  loadBox(map, 0, 0);
  EXPECT_TRUE(mentions(fault, "out of bounds"));
}

TEST_F(Copies, TensorCopyRoundsOnlyIfItsMapSaysSo) {
  Ints exact = {0x3f801000, 0x3f801001, 0x3f803000, 0x7f800001};
  llvm::copy(exact, in.begin());
  TensorMapSpec map = {DType::F32, 0, {4, 1}, {16}, {4, 1}};
  EXPECT_EQ(loadBox(map, 0, 0), exact);
  map.roundsToTf32 = true;
  EXPECT_EQ(loadBox(map, 0, 0),
            (Ints{0x3f800000, 0x3f802000, 0x3f804000, 0x7fffe000}));
}

TEST_F(Copies, TensorCopySwizzlesChunks) {
  // For each row of 8, which of its 16-byte chunks lies at each place.
  auto chunks = [&](int span) {
    int64_t width = span / 4;
    Ints words =
        loadBox({DType::I32, 0, {width, 8}, {span}, {width, 8}, span}, 0, 0);
    std::string text;
    for (size_t i = 0; i < words.size(); i += 4)
      text += (i % width == 0 ? " " : "") +
              std::to_string((words[i] - 100 - i / width * width) / 4);
    return text;
  };
  EXPECT_EQ(chunks(32), " 01 01 01 01 10 10 10 10");
  EXPECT_EQ(chunks(64), " 0123 0123 1032 1032 2301 2301 3210 3210");
  EXPECT_EQ(chunks(128), " 01234567 10325476 23016745 32107654 45670123 "
                         "54761032 67452301 76543210");
}

TEST_F(Copies, MulticastReachesTheBlocksOfItsMask) {
  kernel.blocks = kernel.clusterBlocks = 3;
  kernel.params[0] = {
      KernelParam::Kind::TensorMap, 0, 0, {DType::I32, 0, {8}, {}, {4}}};
  seen.resize(3);
  EXPECT_EQ(run([&](const Lane &t) {
              t.run(I::MbarrierInit, {kFull, 1});
              t.clusterBarrier();
              if (t.block == 1) {
                t.run(I::TensorLoad, {shared(0), t.params[0], kFull, 0b101, 4});
              } else {
                t.run(I::MbarrierExpect, {kFull, 16});
                t.run(I::MbarrierWait, {kFull, 0});
              }
              seen[t.block] = t.sharedWord(0);
            }),
            "");
  EXPECT_EQ(seen, (Ints{104, -1, 104}));
}

TEST_F(Copies, BlocksOfAClusterStoreToEachOther) {
  kernel.blocks = 8;
  kernel.clusterBlocks = 4;
  kernel.threads = 64;
  EXPECT_EQ(run([&](const Lane &t) {
              if (t.id == 0) {
                t.run(I::MbarrierInit, {kFull, 1});
                t.run(I::MbarrierExpect, {kFull, 64UL * 16});
              }
              t.clusterBarrier();
              uint64_t next = (t.block + 1) % 4;
              t.run(I::StoreAsync,
                    {t.run(I::MapShared, {shared(16UL * t.id), next})[0],
                     t.run(I::MapShared, {kFull, next})[0], 0, 0, 0, t.block});
              t.run(I::MbarrierWait, {kFull, 0});
              t.global(0, t.block) = t.sharedWord(4 * (63 - t.id) + 3);
            }),
            "");
  EXPECT_EQ(in.take_front(8).vec(), (Ints{3, 0, 1, 2, 7, 4, 5, 6}));
}

TEST_F(Copies, ExitBeforeAnotherBlocksArrivalIsSeenFaults) {
  kernel.blocks = kernel.clusterBlocks = 2;
  EXPECT_TRUE(mentions(run([](const Lane &t) {
                         if (t.id == 0)
                           t.run(I::MbarrierInit, {shared(0), 1});
                         t.clusterBarrier();
                         if (t.id == 0 && t.block == 0)
                           t.run(I::MbarrierArrive,
                                 {t.run(I::MapShared, {shared(0), 1})[0]});
                         t.clusterBarrier();
                       }),
                       "exits while an arrival to it is in flight"));
}

TEST_F(Copies, AccessToABlockThatHasExitedFaults) {
  kernel.blocks = kernel.clusterBlocks = 2;
  EXPECT_TRUE(mentions(run([](const Lane &t) {
                         if (t.block == 1)
                           return;
                         t.clusterBarrier();
                         t.at(Lane::kSharedSite,
                              t.run(I::MapShared, {shared(0), 1})[0]);
                       }),
                       "block 1, which has exited"));
}
