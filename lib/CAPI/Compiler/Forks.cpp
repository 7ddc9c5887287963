#include "Forks.h"

#include "../Common.h"

#include <atomic>
#include <pthread.h>

using namespace kb;
using namespace kb::capi;

static std::atomic<int> visits = 0;
// These change only while the child has one thread.
static unsigned generation = 0;
static bool forkedInVisit = false;

static void noteFork() {
  ++generation;
  forkedInVisit = visits > 0;
}

[[gnu::constructor]] static void watchForks() {
  pthread_atfork(nullptr, nullptr, noteFork);
}

unsigned capi::forkGeneration() { return generation; }

Visit::Visit() { ++visits; }

Visit::~Visit() { --visits; }

bool capi::wasForkedInVisit() { return forkedInVisit; }

kb_status capi::reportFork() {
  return report(unsupported(
      "this process was forked while another thread was in a call of kb, so it "
      "cannot use kb; fork between calls, or start it by spawning instead"));
}
