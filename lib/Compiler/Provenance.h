// Which operators each launch holds. They travel as locations, which are never
// printed, so equal kernels keep equal text.

#ifndef KB_LIB_COMPILER_PROVENANCE_H
#define KB_LIB_COMPILER_PROVENANCE_H

#include "kb/Compiler/Job.h"

#include <deque>

namespace kb {

/// A pass need only give what it builds the location of the primitive that it
/// replaces. What was inlined follows from which primitive read which.
class Provenance {
public:
  /// At the op stage.
  void noteOperators(mlir::func::FuncOp graph);
  /// At the kb stage.
  void notePrimitives(mlir::func::FuncOp graph);
  /// At the kernel stage: as `Plan::operators`.
  std::vector<std::vector<std::string>>
  operatorsOfLaunches(mlir::func::FuncOp graph) const;

  struct Operator {
    size_t number = 0;
    std::string name;
  };
  struct Primitive {
    const Operator *owner = nullptr;
    bool isMap = false;
    SmallVector<const Primitive *> sources;
  };

private:
  std::deque<Operator> operators;
  std::deque<Primitive> primitives;
};

} // namespace kb

#endif // KB_LIB_COMPILER_PROVENANCE_H
