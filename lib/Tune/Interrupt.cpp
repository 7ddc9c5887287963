// The flag that Ctrl-C sets.

#include "kb/Tune/Machine.h"

#include <atomic>
#include <csignal>

static std::atomic<bool> flag = false;

static void onSignal(int signal) {
  if (!flag.exchange(true))
    return;
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void kb::installInterruptHandler() {
  struct sigaction action = {};
  action.sa_handler = onSignal;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

bool kb::interrupted() { return flag; }

void kb::setInterrupted(bool value) { flag = value; }
