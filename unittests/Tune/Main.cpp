// The test executable is its own worker, as kb-run is.

#include "kb/Tune/Tuner.h"

#include <gtest/gtest.h>

int main(int argc, char **argv) {
  kb::runWorkerIfAsked(argc, argv);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
