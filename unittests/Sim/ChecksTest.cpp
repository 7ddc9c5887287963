// Each check of accesses and waits, on a kernel that is broken on purpose, and
// the order in which threads and blocks run.

#include "Harness.h"

#include <numeric>

using namespace kb;
using namespace kb::test;

TEST_F(Sim, RunsEveryThreadOfALargeGridOnce) {
  kernel.blocks = 3000;
  kernel.threads = 40;
  auto out = buffer(3000UL * 40);
  uint32_t store = site(Access::Store, 4, 0);
  for (bool collectives : {false, true}) {
    kernel.hasCollectives = collectives;
    EXPECT_EQ(run([&](const Lane &t) {
                t.thread.steps += 100; // Enough to bring in the other cores.
                t.at(store, t.params[0] + 4UL * (t.block * 40 + t.id)) += 1;
              }),
              "");
  }
  EXPECT_EQ(std::count(out.begin(), out.end(), 2), 3000 * 40);
}

TEST_F(Sim, AccessPastItsOwnBufferFaults) {
  kernel.hasCollectives = false;
  addBuffer(124);
  addBuffer(128);
  uint32_t store = site(Access::Store, 4, 0), any = site(Access::Load, 4, -1);
  EXPECT_EQ(run([&](const Lane &t) { t.at(store, t.params[0] + 4UL * t.id); }),
            "kernel 'k', block 0, thread 31, at site2: out of bounds: a store "
            "of 4 bytes at offset 124 of 'b0', which has 124 bytes");
  EXPECT_TRUE(mentions(
      run([&](const Lane &t) { t.at(store, t.params[0] - 4UL * t.id); }),
      "at offset -4 of 'b0'"));
  EXPECT_TRUE(mentions(run([&](const Lane &t) { t.at(store, t.params[1]); }),
                       "out of bounds"));
  EXPECT_EQ(run([&](const Lane &t) { t.at(any, t.params[t.id % 2]); }), "");
  EXPECT_TRUE(
      mentions(run([&](const Lane &t) { t.at(any, t.params[1] + 128); }),
               "in no buffer"));
  EXPECT_TRUE(mentions(run([&](const Lane &t) { t.sharedWord(993 + t.id); }),
                       "thread 31, at site1: out of bounds"));
}

TEST_F(Sim, MisalignedAccessFaults) {
  addBuffer(1024);
  uint32_t load = site(Access::Load, 16, 0);
  EXPECT_TRUE(mentions(
      run([&](const Lane &t) { t.at(load, t.params[0] + 8UL * t.id); }),
      "thread 1, at site2: misaligned: a load of 16 bytes at offset 8"));
  EXPECT_TRUE(
      mentions(run([&](const Lane &t) { t.at(Lane::kSharedSite, shared(2)); }),
               "misaligned"));
}

TEST_F(Sim, StoreToAnInputFaults) {
  addBuffer(4, ProgramBuffer::Role::Input);
  uint32_t store = site(Access::Store, 4, 0);
  EXPECT_TRUE(mentions(run([&](const Lane &t) { t.at(store, t.params[0]); }),
                       "the input 'b0'"));
}

TEST_F(Sim, EachBlockFindsPoisonInSharedMemory) {
  kernel.blocks = 3;
  kernel.threads = 1;
  auto out = buffer(3);
  EXPECT_EQ(run([](const Lane &t) {
              t.global(0, t.block) = std::exchange(t.sharedWord(9), 5);
            }),
            "");
  EXPECT_EQ(out.vec(), std::vector<int>(3, -1));
}

TEST_F(Sim, ReversedThreadsShowAMissingBarrier) {
  kernel.threads = 64;
  auto handOver = [&](bool reversed, bool hasBarrier, uint32_t reader) {
    reopen({.reverseThreads = reversed});
    auto out = buffer(1);
    EXPECT_EQ(run([&](const Lane &t) {
                t.barrier();
                if (t.id == 0)
                  t.sharedWord(0) = 7;
                t.run(hasBarrier ? I::Barrier : I::CopyCommit);
                if (t.id == reader)
                  t.global(0, 0) = t.sharedWord(0);
              }),
              "");
    return out[0];
  };
  for (uint32_t reader : {31, 63}) {
    EXPECT_EQ(handOver(false, false, reader), 7);
    EXPECT_EQ(handOver(true, false, reader), -1);
    EXPECT_EQ(handOver(true, true, reader), 7);
  }
}

TEST_F(Sim, BarrierDoesNotWaitForThreadsThatExit) {
  kernel.threads = 96;
  auto out = buffer(1);
  EXPECT_EQ(run([](const Lane &t) {
              if (t.id >= 40)
                return;
              t.sharedWord(t.id) = 1;
              t.barrier();
              t.global(0, 0) += t.sharedWord(39 - t.id);
            }),
            "");
  EXPECT_EQ(out[0], 40);
}

TEST_F(Sim, BarriersThatCannotCompleteAreDeadlocks) {
  kernel.threads = 96;
  uint32_t other = site(Access::Instruction, 0, -1);
  EXPECT_EQ(run([&](const Lane &t) {
              t.run(I::Barrier, {t.id / 64}, t.id < 64 ? 0 : other);
            }),
            "kernel 'k', block 0, thread 0, at site0: deadlock: no thread can "
            "go on; 64 wait at site0; 32 wait at site2");
  EXPECT_EQ(run([](const Lane &t) {
              t.run(I::Barrier, {1 + t.id / 64, t.id < 64 ? 64U : 32U});
            }),
            "");
  EXPECT_TRUE(mentions(run([](const Lane &t) { t.run(I::Barrier, {1, 128}); }),
                       "deadlock"));
  EXPECT_TRUE(mentions(
      run([](const Lane &t) { t.run(t.id < 5 ? I::Barrier : I::Ballot); }),
      "thread 5, at site0: deadlock"));
}

TEST_F(Sim, CollectiveInAPlainKernelFaults) {
  kernel.hasCollectives = false;
  EXPECT_TRUE(
      mentions(run([](const Lane &t) { t.barrier(); }), "no collectives"));
}

TEST_F(Sim, EndlessLoopsAreHangs) {
  reopen({.stepLimit = 1000});
  EXPECT_TRUE(mentions(run([](const Lane &t) {
                         while (true)
                           if (++t.thread.steps > t.thread.stepLimit)
                             t.run(I::StepLimit);
                       }),
                       "hang: the thread has run more than 1000 operations"));
  EXPECT_TRUE(mentions(run([](const Lane &t) {
                         while (true)
                           t.barrier();
                       }),
                       "hang: the block's threads"));
}

TEST_F(Sim, BlocksMayWaitOnlyForEarlierOnes) {
  kernel.blocks = 500;
  kernel.waitsForEarlierBlocks = true;
  auto chain = buffer(501);
  uint32_t poll = site(Access::Poll, 4, 0);
  int spins = 0;
  auto body = [&](const Lane &t) {
    if (t.id != 0)
      return;
    while (t.at(poll, t.params[0] + 4UL * t.block) == 0)
      ++spins;
    t.global(0, t.block + 1) = t.global(0, t.block) + 1;
  };
  EXPECT_TRUE(
      mentions(run(body), "block 0, thread 0, at site2: hang: it polls"));
  chain[0] = 1;
  spins = 0;
  EXPECT_EQ(run(body), "");
  EXPECT_EQ(chain[500], 501);
  EXPECT_GT(spins, 0);

  llvm::fill(chain.drop_front(), 0);
  EXPECT_EQ(count(body).globalBytes, 4 * 500);
  EXPECT_EQ(chain[500], 501);

  llvm::fill(chain.drop_front(), 0);
  kernel.waitsForEarlierBlocks = false;
  EXPECT_TRUE(mentions(run(body), "hang: it polls"));
}

TEST_F(Sim, SeedDecidesTheOrderOfBlocks) {
  kernel.blocks = 12;
  kernel.threads = 1;
  auto orderFor = [&](uint64_t seed) {
    reopen({.seed = seed});
    std::vector<uint32_t> order;
    EXPECT_EQ(run([&](const Lane &t) { order.push_back(t.block); }), "");
    return order;
  };
  std::vector<uint32_t> rising(12);
  std::iota(rising.begin(), rising.end(), 0);
  EXPECT_TRUE(std::ranges::is_permutation(orderFor(0), rising));
  EXPECT_NE(orderFor(0), rising);
  EXPECT_NE(orderFor(0), orderFor(1));
  EXPECT_EQ(orderFor(1), orderFor(1));
}

TEST_F(Sim, ScratchLastsAcrossRunsAndACheckIsReportedOnce) {
  kernel.threads = 1;
  kernel.params = {{KernelParam::Kind::Scratch, 0, 4},
                   {KernelParam::Kind::ErrorWord}};
  kernel.checks = {"second run"};
  auto instance =
      instantiate([](const Lane &t) { t.global(1, 0) = t.global(0, 0)++; });
  llvm::cantFail(instance->run({}));
  EXPECT_EQ(llvm::toString(instance->finish()), "");
  llvm::cantFail(instance->run({}));
  EXPECT_EQ(llvm::toString(instance->finish()), "second run");
  EXPECT_EQ(llvm::toString(instance->finish()), "");
}

TEST_F(Sim, CountsSectorsAndBankConflicts) {
  kernel.blocks = 100;
  kernel.threads = 64;
  addBuffer(16384);
  uint32_t load = site(Access::Load, 4, 0);
  auto countFor = [&](uint64_t stride) {
    return count([&](const Lane &t) {
      t.thread.steps = t.id % 32;
      for (int trip = 0; trip < 200; ++trip)
        t.at(load, t.params[0] + 4 * stride * t.id);
      t.sharedWord(t.id % 32 * stride);
    });
  };
  constexpr int kWarps = 200;
  EXPECT_EQ(countFor(1).warpInstructions, kWarps * 31);
  EXPECT_EQ(countFor(1).globalBytes, kWarps * 200 * 128);
  for (auto [stride, sectors, passes] :
       {std::array{0, 1, 1}, {1, 4, 1}, {2, 8, 2}, {32, 32, 32}, {33, 32, 1}}) {
    KernelCounts counts = countFor(stride);
    EXPECT_EQ(counts.globalSectors, kWarps * 200 * sectors);
    EXPECT_EQ(counts.sharedWavefronts, kWarps * passes);
    EXPECT_EQ(counts.bankConflicts, kWarps * (passes - 1));
  }
}

TEST_F(Sim, CountsMatrixLoadsAndAsyncCopies) {
  kernel.sharedBytes = 8192;
  addBuffer(512);
  auto loadRows = [&](uint64_t pitch) {
    return count([&](const Lane &t) {
      t.run(I::LoadMatrix, {shared(pitch * t.id), 4, 0});
    });
  };
  EXPECT_EQ(loadRows(128).sharedWavefronts, 32);
  EXPECT_EQ(loadRows(144).sharedWavefronts, 4);
  KernelCounts copy = count([](const Lane &t) {
    t.run(I::CopyAsync, {shared(16UL * t.id), t.params[0] + 16UL * t.id, 16});
  });
  EXPECT_EQ(
      std::tie(copy.globalSectors, copy.sharedWavefronts, copy.bankConflicts),
      std::tuple(16, 4, 0));
}
