// Owns a Program's memory on a GPU, and decides how its launches are enqueued.

#include "kb/Runtime/Cuda/LoadedProgram.h"

#include "Graphs.h"

#include "llvm/ADT/STLExtras.h"

#include <cstdlib>

using namespace kb;
using namespace kb::cuda;

/// Below this, keeping a graph up to date saves the host next to nothing.
static constexpr size_t kFewestGraphLaunches = 4;

LoadedProgram::LoadedProgram(std::shared_ptr<const Modules> modules)
    : modules(std::move(modules)), context(*this->modules->context),
      layout(program()) {}

LoadedProgram::~LoadedProgram() {
  Current cuda(context);
  RelaxedCapture relaxed(context.driver);
  if (memory)
    cuda->memoryFree(memory);
}

const Program &LoadedProgram::program() const { return *modules->program; }

std::vector<KernelResources> LoadedProgram::resources() const {
  return modules->resources();
}

Expected<std::unique_ptr<LoadedProgram>>
LoadedProgram::load(const std::shared_ptr<const Context> &context,
                    std::shared_ptr<const Program> program, Borrowed borrowed) {
  KB_ASSIGN(auto modules, Modules::load(context, std::move(program)));
  return create(std::move(modules), borrowed);
}

Expected<std::unique_ptr<LoadedProgram>>
LoadedProgram::another(Borrowed borrowed) const {
  return create(modules, borrowed);
}

Expected<std::unique_ptr<LoadedProgram>>
LoadedProgram::create(std::shared_ptr<const Modules> modules,
                      Borrowed borrowed) {
  std::unique_ptr<LoadedProgram> loaded(new LoadedProgram(std::move(modules)));
  loaded->borrowsWorkspace = borrowed.workspace;
  loaded->borrowsPrepared = borrowed.prepared;
  KB_TRY(loaded->allocate());
  loaded->addCalls(borrowed.errorWords);
  return loaded;
}

Error LoadedProgram::allocate() {
  int64_t bytes = borrowsWorkspace ? layout.keptBytes() : layout.totalBytes();
  if (borrowsPrepared)
    bytes =
        layout.stateBytes() + (borrowsWorkspace ? 0 : layout.transientBytes());
  if (bytes == 0)
    return Error::success();
  Current cuda(context);
  RelaxedCapture relaxed(context.driver);
  KB_TRY(cuda->check(cuda->memoryAllocate(&memory, bytes),
                     "allocating a workspace of " + llvm::Twine(bytes) +
                         " bytes"));
  if (layout.stateBytes() == 0)
    return Error::success();
  // The default stream would wait for the caller's, or break into its capture.
  Stream own = nullptr;
  KB_TRY(cuda->check(cuda->streamCreate(&own, kStreamNonBlocking),
                     "creating a stream"));
  Result result = cuda->setBytes(memory, 0, layout.stateBytes(), own);
  if (result == 0)
    result = cuda->streamWait(own);
  cuda->streamDestroy(own);
  return cuda->check(result, "zeroing the workspace");
}

void LoadedProgram::addCalls(ArrayRef<DevicePointer> errorWords) {
  auto next = static_cast<int>(program().numBound() + program().sizes.size());
  auto placeOf = [&](const InstanceLayout::Origin &origin) -> Call::Place {
    if (origin.buffer >= 0)
      return {origin.buffer};
    if (origin.isTransient && borrowsWorkspace)
      return {next + borrowsPrepared,
              static_cast<uint64_t>(origin.offset - layout.transientOffset())};
    if (origin.isPrepared && borrowsPrepared)
      return {next, static_cast<uint64_t>(origin.offset - layout.stateBytes())};
    if (origin.isTransient && borrowsPrepared)
      return {-1, memory + layout.stateBytes() + origin.offset -
                      layout.transientOffset()};
    return {-1, (origin.isValue ? 0 : memory) + origin.offset};
  };
  std::vector<bool> overlaps = overlappingLaunches(program());
  for (auto [i, launch] : llvm::enumerate(program().launches)) {
    const Kernel &kernel = program().kernels[launch.kernel];
    if (kernel.blocks == 0)
      continue;
    SmallVector<Call::Place> places;
    for (auto [k, param] : llvm::enumerate(kernel.params))
      places.push_back(param.kind == KernelParam::Kind::ErrorWord &&
                               !errorWords.empty()
                           ? Call::Place{-1, errorWords[launch.kernel]}
                           : placeOf(layout.originOf(i, k)));
    (launch.setUp ? setUpCalls : runCalls)
        .emplace_back(*modules, launch.kernel, places,
                      overlaps[i] && context.driver.graphAddEdges != nullptr);
  }
  prepared = setUpCalls.empty();
  if (runCalls.size() >= kFewestGraphLaunches &&
      StringRef(std::getenv("KB_CUDA_GRAPHS")) != "0")
    graphs = std::make_unique<Graphs>(context, runCalls);
}

static Error launchAll(const Current &cuda, std::vector<Call> &calls,
                       ArrayRef<Span> bound, Stream stream) {
  for (Call &call : calls)
    if (Error error = call.launch(cuda, bound, stream)) {
      Failure failure = takeFailure(std::move(error));
      // Callers repeat a run that found no memory, and this one has begun.
      if (failure.kind == ErrorKind::OutOfMemory && &call != calls.data())
        failure.kind = ErrorKind::Internal;
      return makeError(std::move(failure));
    }
  return Error::success();
}

Error LoadedProgram::checkBound(ArrayRef<Span> bound) const {
  constexpr uint64_t kAlignment = 256;
  if (borrowsWorkspace && bound.back().address % kAlignment != 0)
    return invalid("the workspace is at address {0:x}, must be at a multiple "
                   "of {1}",
                   bound.back().address, kAlignment);
  return layout.checkBound(bound.drop_back(borrowsWorkspace + borrowsPrepared));
}

static Expected<bool> isCapturing(const Current &cuda, Stream stream) {
  int status = 0;
  KB_TRY(cuda->check(cuda->captureStatus(stream, &status),
                     "asking whether the stream is being captured"));
  return status != 0;
}

Error LoadedProgram::prepare(ArrayRef<Span> bound, Stream stream) {
  KB_TRY(checkBound(bound));
  Current cuda(context);
  prepared = false;
  KB_TRY(launchAll(cuda, setUpCalls, bound, stream));
  prepared = true;
  return Error::success();
}

Error LoadedProgram::run(ArrayRef<Span> bound, Stream stream) {
  KB_TRY(checkBound(bound));
  Current cuda(context);
  for (auto [to, from] : layout.copiesFor(bound))
    KB_TRY(cuda->check(cuda->copy(to.address, from.address, from.bytes, stream),
                       "copying an input to the output that replaces it"));
  if (prepared && !graphs)
    return launchAll(cuda, runCalls, bound, stream);
  KB_ASSIGN(bool capturing, isCapturing(cuda, stream));
  if (!prepared) {
    KB_TRY(launchAll(cuda, setUpCalls, bound, stream));
    // What was captured has not run, and perhaps never will.
    prepared = !capturing;
  }
  // A Program that runs only once is not worth a graph.
  if (capturing || !graphs || !std::exchange(hasRun, true))
    return launchAll(cuda, runCalls, bound, stream);
  return graphs->run(cuda, bound, stream);
}

Error LoadedProgram::finish(Stream stream) {
  Current cuda(context);
  KB_ASSIGN(bool capturing, isCapturing(cuda, stream));
  if (capturing)
    return invalid("cannot wait for a stream that is being captured");
  SmallVector<uint32_t> words(layout.numErrorWords());
  size_t bytes = words.size_in_bytes();
  if (bytes > 0)
    KB_TRY(cuda->check(cuda->download(words.data(), memory, bytes, stream),
                       "running the program"));
  KB_TRY(cuda->check(cuda->streamWait(stream), "running the program"));
  if (llvm::all_of(words, [](uint32_t word) { return word == 0; }))
    return Error::success();
  // The next run may be on another stream, so the clearing must be over.
  KB_TRY(cuda->check(cuda->setBytes(memory, 0, bytes, stream),
                     "clearing the error words"));
  KB_TRY(cuda->check(cuda->streamWait(stream), "clearing the error words"));
  return layout.failedCheck(words);
}
