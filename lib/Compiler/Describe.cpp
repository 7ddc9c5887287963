// What timing needs to know of a graph: its bytes and its flops.

#include "Job.h"

#include "kb/Analysis/KernelParts.h"

using namespace mlir;
using namespace kb;

static int outputNumber(const Program &program, size_t buffer) {
  return static_cast<int>(
      llvm::count_if(ArrayRef(program.buffers).take_front(buffer),
                     [](const ProgramBuffer &other) {
                       return other.role == ProgramBuffer::Role::Output;
                     }));
}

/// The output whose count decides how much `read` must touch, or -1: it feeds a
/// scatter of rows that are long enough to skip.
static int outputThatLimits(ReadOp read, KernelOp kernel, const Launch &launch,
                            const Program &program) {
  auto scatter = dyn_cast<ScatterOp>(read->getParentOp());
  if (!scatter ||
      llvm::is_contained(sliceOf(yieldedBy(*scatter.getBody())[0]), read))
    return -1;
  for (auto [result, buffer] : llvm::zip_equal(
           yieldedBy(*kernel.getBody()),
           ArrayRef(launch.operands).take_back(kernel.getNumResults()))) {
    const ProgramBuffer &output = program.buffers[buffer];
    if (result == scatter && output.countBuffer >= 0 &&
        output.spec.strides[output.countAxis] * byteWidth(output.spec.dtype) >=
            kSkippedRowBytes)
      return outputNumber(program, buffer);
  }
  return -1;
}

static int64_t distinctElements(const TensorSpec &spec) {
  int64_t count = 1;
  for (auto [size, stride] : llvm::zip_equal(spec.shape, spec.strides))
    count *= stride == 0 ? std::min<int64_t>(size, 1) : size;
  return std::min(count, spec.storageElements());
}

void kb::describeKernels(func::FuncOp graph, Plan &plan) {
  const Program &program = plan.skeleton;
  for (auto [i, buffer] : llvm::enumerate(
           ArrayRef(program.buffers).take_front(program.numBound())))
    plan.traffic.push_back(
        {static_cast<unsigned>(i),
         buffer.role == ProgramBuffer::Role::Output ? buffer.spec.storageBytes()
                                                    : 0,
         buffer.countBuffer >= 0 ? outputNumber(program, i) : -1});
  for (auto [kernel, launch] :
       llvm::zip_equal(graph.getOps<KernelOp>(), program.launches)) {
    for (auto [input, buffer] :
         llvm::zip(kernel.getBody()->getArguments(), launch.operands)) {
      if (program.buffers[buffer].role != ProgramBuffer::Role::Input)
        continue;
      const TensorSpec &spec = program.buffers[buffer].spec;
      Traffic &traffic = plan.traffic[buffer];
      for (Operation *user : input.getUsers()) {
        auto read = cast<ReadOp>(user);
        traffic.bytes =
            byteWidth(spec.dtype) *
            std::min(distinctElements(spec),
                     traffic.bytes / byteWidth(spec.dtype) +
                         std::min(elementsTouched(read), kMaxElements));
        if (input.hasOneUse())
          traffic.scalesWithOutput =
              outputThatLimits(read, kernel, launch, program);
      }
    }
    for (auto contract : kernel.getOps<ContractOp>()) {
      plan.arithmetic.flops +=
          2 * static_cast<double>(product(iterationShapeOf(contract)));
      plan.arithmetic.dtype =
          *dtypeOf(yieldedBy(contract.getLhs().front())[0].getType());
      plan.arithmetic.tf32 = contract.getTf32();
    }
  }
}
