// The socket between the tuner and its worker, and what they say over it.

#ifndef KB_LIB_TUNE_CHANNEL_H
#define KB_LIB_TUNE_CHANNEL_H

#include "Wait.h"

namespace kb::tune {

/// A worker's arguments are this flag, `kProtocol`, the device's id, its
/// architecture, and the database that caches binaries or nothing.
constexpr const char *kWorkerFlag = "--kb-tuning-worker";
constexpr const char *kProtocol = "3";
constexpr int kWorkerSocket = 3;

enum class Tag : uint8_t {
  /// (TestProblem): compile what its harness will need. It has no reply.
  Anticipate,
  /// (TestProblem): keep this graph, whose `reference` is the Program to walk.
  Load,
  Survey, ///< (), each kernel's bytes -> the values of that graph's kernels
  /// (TestProblem), its launch if it is part of that graph -> the floor, or 0
  SetUp,
  Evaluate, ///< (Program), the best value so far -> its value
  Retime,   ///< (Program...) -> their values
  Drift,    ///< () -> as `ControlKernel::drift`
  Release,  ///< (): free the problem's memory.

  /// The replies. All but the first hold a message.
  Done,
  Wrong,
  Refused,
  Fault, ///< The worker is of no more use.
};

struct Message {
  Tag tag = Tag::Done;
  std::vector<std::string> parts;
  std::vector<double> numbers;
};

/// Both fail if the other side has gone or the wait is over.
bool send(int socket, const Message &message, const Wait &wait);
std::optional<Message> receive(int socket, const Wait &wait);

} // namespace kb::tune

#endif // KB_LIB_TUNE_CHANNEL_H
