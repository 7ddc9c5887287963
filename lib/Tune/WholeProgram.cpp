#include "WholeProgram.h"

using namespace kb;
using namespace kb::tune;

Expected<Ruling> tune::judgeWholePrograms(const Finalists &finalists,
                                          Evaluator &evaluator,
                                          const Wait &wait) {
  Ruling ruling;
  std::vector<Program> programs = {finalists.defaults, finalists.winners};
  if (finalists.dependent && !finalists.reproducible) {
    programs.push_back(*finalists.dependent);
  } else if (finalists.dependent) {
    KB_TRY(evaluator.getReady(wait).takeError());
    std::optional<Outcome> outcome =
        evaluator.evaluate(*finalists.dependent, 0, wait);
    if (!outcome)
      return internalError("the budget ran out");
    if (outcome->passed())
      programs.push_back(*finalists.dependent);
    ruling.complaint = outcome->message;
  }
  KB_TRY(evaluator.getReady(wait).takeError());
  KB_ASSIGN(std::vector<double> values, evaluator.retime(programs, wait));
  KB_ASSIGN(double drift, evaluator.drift(wait));
  ruling.drifted = drift > 0;
  ruling.defaultValue = values[0];
  ruling.bestValue = values[1];
  bool mayDepend = values.size() > 2;
  if (mayDepend && values[2] <= ruling.bestValue * kTie) {
    ruling.decision.dependent = true;
    ruling.bestValue = values[2];
  }
  if (ruling.defaultValue * kTie < ruling.bestValue) {
    ruling.decision = {.usesWinners = false, .dependent = mayDepend};
    ruling.bestValue = ruling.defaultValue;
  }
  return ruling;
}
