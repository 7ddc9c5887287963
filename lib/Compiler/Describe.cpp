// What timing needs to know of a graph: its bytes and its flops.

#include "kb/Compiler/Job.h"

#include "kb/Analysis/Factor.h"
#include "kb/Analysis/KernelParts.h"
#include "kb/Emit/Pieces.h"
#include "kb/Program/InPlace.h"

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

/// Set-up is not timed, so a run need not read the constants that it read, but
/// its results; or those constants, where they are smaller.
static void addSetUpTraffic(Plan &plan) {
  const Program &program = plan.skeleton;
  llvm::SetVector<unsigned> ofSetUp, ofRun;
  for (const Launch &launch : program.launches)
    (launch.setUp ? ofSetUp : ofRun).insert_range(launch.operands);
  int64_t constants = 0, kept = 0;
  for (unsigned i : ofSetUp) {
    const ProgramBuffer &buffer = program.buffers[i];
    if (buffer.constant != ofRun.contains(i))
      (buffer.constant ? constants : kept) +=
          distinctElements(buffer.spec) * byteWidth(buffer.spec.dtype);
  }
  if (constants > 0)
    plan.traffic.push_back({ofSetUp.front(), std::min(constants, kept)});
}

/// Of several types the fastest counts, so that the floor stays a lower bound;
/// but TF32 stays once it is seen, since the tolerance depends on it.
static void addArithmetic(KernelOp kernel, Arithmetic &arithmetic) {
  std::optional<KernelParts> parts = KernelParts::match(kernel);
  double share = parts && parts->chain ? visibleShareOf(*parts->chain) : 1;
  for (auto contract : kernel.getOps<ContractOp>()) {
    bool inPieces = contract->hasAttr(kPiecesAttr);
    DType dtype =
        inPieces ? DType::F32 : *dtypeOf(Factor(contract, 0).element.getType());
    if (arithmetic.flops == 0 || contract.getTf32() ||
        (!arithmetic.tf32 && isFloat(dtype) &&
         byteWidth(dtype) < byteWidth(arithmetic.dtype)) ||
        (!arithmetic.tf32 && byteWidth(dtype) == 1 &&
         !isFloat8(arithmetic.dtype)))
      arithmetic.dtype = dtype;
    arithmetic.tf32 |= contract.getTf32();
    arithmetic.inPieces |= inPieces;
    int64_t multiplies =
        product(iterationShapeOf(contract)) / (inPieces ? kPieces : 1);
    arithmetic.flops += 2 * share * static_cast<double>(multiplies);
  }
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
  // Of these, only what is read or changed must move.
  std::vector<unsigned> inPlace = outputsUpdatedInPlace(program);
  for (unsigned output : inPlace)
    plan.traffic[output].bytes = 0;
  for (auto [kernel, launch] :
       llvm::zip_equal(graph.getOps<KernelOp>(), program.launches)) {
    if (launch.setUp)
      continue;
    for (auto [input, buffer] :
         llvm::zip(kernel.getBody()->getArguments(), launch.operands)) {
      if (program.buffers[buffer].role != ProgramBuffer::Role::Input &&
          !llvm::is_contained(inPlace, buffer))
        continue;
      const TensorSpec &spec = program.buffers[buffer].spec;
      Traffic &traffic = plan.traffic[buffer];
      for (Operation *user : input.getUsers()) {
        auto read = dyn_cast<ReadOp>(user);
        int64_t touched =
            read ? elementsTouched(read) : product(domainOf(user));
        traffic.bytes = byteWidth(spec.dtype) *
                        std::min(distinctElements(spec),
                                 traffic.bytes / byteWidth(spec.dtype) +
                                     std::min(touched, kMaxElements));
        if (read && input.hasOneUse())
          traffic.scalesWithOutput =
              outputThatLimits(read, kernel, launch, program);
      }
    }
    if (llvm::none_of(kernel.getOps<ContractOp>(),
                      [](ContractOp op) { return op->hasAttr(kRepeatAttr); }))
      addArithmetic(kernel, plan.arithmetic);
  }
  addSetUpTraffic(plan);
}

void kb::describeKernel(KernelOp kernel, KernelPlan &plan) {
  addArithmetic(kernel, plan.arithmetic);
  for (Value input : kernel.getBody()->getArguments()) {
    int64_t touched = 0;
    for (Operation *user : input.getUsers())
      if (auto read = dyn_cast<ReadOp>(user))
        touched += std::min(elementsTouched(read), kMaxElements);
    plan.bytes += byteWidth(input.getType()) *
                  std::min(touched, distinctElements(specOf(input.getType())));
  }
  for (Value result : yieldedBy(*kernel.getBody())) {
    int64_t written = product(shapeOf(result));
    if (auto scatter = result.getDefiningOp<ScatterOp>())
      written = std::min(written, product(scatter.getDomain()));
    plan.bytes += byteWidth(result.getType()) * written;
  }
}
