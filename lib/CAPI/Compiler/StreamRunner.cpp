#include "StreamRunner.h"

using namespace kb;
using namespace kb::capi;

StreamRunner::StreamRunner(const kb_executable &executable)
    : executable(executable), context(*executable.site.context),
      hasSetUp(llvm::any_of(executable.program->launches,
                            [](const Launch &launch) { return launch.setUp; })),
      hasMemory(InstanceLayout(*executable.program).totalBytes() > 0),
      preparedBytes(InstanceLayout(*executable.program).preparedBytes()),
      digestOfSetUp(PreparedWeights::digestOf(*executable.program)) {
  const std::vector<ProgramBuffer> &buffers = executable.program->buffers;
  for (auto [memory, buffer] : llvm::zip_first(executable.held, buffers))
    spans.push_back(
        {memory ? memory->span().address : 0, buffer.spec.storageBytes()});
  spans.resize(spans.size() + executable.program->sizes.size());
  for (unsigned place : executable.places)
    offsetBytes.push_back(buffers[place].spec.offset *
                          byteWidth(buffers[place].spec.dtype));
}

StreamRunner::~StreamRunner() {
  if (workspaces.empty())
    return;
  // The driver's callback may not call the driver. So what a graph still uses
  // waits here, and is freed along with some later executable.
  static std::mutex orphansMutex;
  // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new): a few bytes.
  static auto &orphans = *new std::vector<std::unique_ptr<Workspace>>;
  llvm::consumeError(context.drain());
  std::scoped_lock lock(orphansMutex);
  llvm::append_range(orphans, llvm::map_range(workspaces, [](auto &workspace) {
                       return std::move(workspace);
                     }));
  llvm::erase_if(orphans, [](auto &workspace) { return !workspace->inGraph; });
}

ArrayRef<Span> StreamRunner::bindingOf(const Workspace &workspace) {
  spans.resize(executable.held.size() + executable.program->sizes.size());
  if (workspace.weights)
    spans.push_back({workspace.weights->memory});
  if (workspace.owner.lends)
    spans.push_back({lentMemory});
  return spans;
}

PreparedWeights::Key StreamRunner::keyOfWeights(const Owner &owner) const {
  PreparedWeights::Key key{digestOfSetUp, {}, &context, owner.stream};
  for (const Launch &launch : executable.program->launches)
    for (unsigned operand : launch.operands)
      if (launch.setUp && operand < executable.held.size())
        key.addresses.push_back(spans[operand].address);
  // An address alone does not say what was there when another prepared.
  if (!executable.constants.empty()) {
    key.name = executable.constantsName;
    key.owner = key.name == 0 ? &executable : nullptr;
  }
  return key;
}

Expected<StreamRunner::Workspace *>
StreamRunner::addWorkspace(const Owner &owner) {
  auto workspace =
      std::make_unique<Workspace>(owner, errorWords, executable.held);
  cuda::Borrowed borrowed = {owner.lends, errorWords->addresses(),
                             sharesWeights(owner)};
  KB_ASSIGN(workspace->loaded,
            workspaces.empty()
                ? cuda::LoadedProgram::load(executable.site.context,
                                            executable.program, borrowed)
                : workspaces.front()->loaded->another(borrowed));
  return workspaces.emplace_back(std::move(workspace)).get();
}

Expected<StreamRunner::Workspace *>
StreamRunner::forStream(const Owner &owner, const ConstantsKey &constants) {
  auto found = llvm::find_if(
      workspaces, [&](auto &workspace) { return workspace->owner == owner; });
  KB_ASSIGN(Workspace * workspace,
            found == workspaces.end() ? addWorkspace(owner) : found->get());
  if (workspace->prepared != constants) {
    workspace->prepared.reset();
    if (sharesWeights(owner))
      KB_TRY(PreparedWeights::take(workspace->weights, keyOfWeights(owner),
                                   preparedBytes));
    std::unique_lock lock = workspace->lockWeights();
    KB_TRY(
        workspace->loaded->prepare(bindingOf(*workspace), owner.stream.handle));
    workspace->prepared = constants;
  }
  return workspace;
}

/// Clears `flag` once `graph` and all that were made from it are gone.
static Error tieToGraph(const cuda::Context &context, cuda::GraphHandle graph,
                        std::atomic<bool> &flag) {
  constexpr unsigned kNoDestructorSync = 1, kMoveReference = 1;
  cuda::Current cuda(context);
  cuda::UserObject object = nullptr;
  auto clear = [](void *flag) {
    *static_cast<std::atomic<bool> *>(flag) = false;
  };
  KB_TRY(cuda->check(
      cuda->userObjectCreate(&object, &flag, clear, 1, kNoDestructorSync),
      "tying a workspace to the capture"));
  flag = true;
  return cuda->check(cuda->graphRetainObject(graph, object, 1, kMoveReference),
                     "tying a workspace to the capture");
}

Expected<StreamRunner::Workspace *>
StreamRunner::forCapture(const Owner &owner, cuda::GraphHandle graph,
                         const ConstantsKey &constants) {
  Workspace *workspace = nullptr;
  // Constants that an ordinary run has met hold their values already. Others
  // may be computed by the graph itself.
  bool areReady = executable.constants.empty();
  for (const std::unique_ptr<Workspace> &other : workspaces) {
    bool isPrepared = other->prepared == constants;
    if (other->owner == owner && isPrepared)
      return other.get();
    areReady |= !other->owner.capture && isPrepared;
    if (other->owner.capture && !other->inGraph &&
        other->owner.lends == owner.lends)
      workspace = other.get();
  }
  if (!workspace) {
    KB_ASSIGN(workspace, addWorkspace(owner));
  }
  workspace->owner = owner;
  workspace->prepared.reset();
  KB_TRY(tieToGraph(context, graph, workspace->inGraph));
  if (hasSetUp && areReady) {
    // Done now and apart, so that replays do not repeat it.
    cuda::RelaxedCapture relaxed(context.driver);
    KB_TRY(workspace->loaded->prepare(bindingOf(*workspace),
                                      executable.site.stream));
    KB_TRY(workspace->loaded->finish(executable.site.stream));
  } else {
    KB_TRY(
        workspace->loaded->prepare(bindingOf(*workspace), owner.stream.handle));
  }
  workspace->prepared = constants;
  return workspace;
}

Error StreamRunner::run(const uint64_t *addresses, cuda::Stream stream,
                        uint64_t lent) {
  constexpr int kCapturing = 1, kInvalidated = 2;
  Owner owner = {StreamKey(stream), lent != 0};
  cuda::Current cuda(context);
  int status = 0;
  uint64_t capture = 0;
  cuda::GraphHandle graph = nullptr;
  KB_TRY(cuda->check(
      cuda->captureInfo(stream, &status, &capture, &graph, nullptr, nullptr),
      "asking whether the stream is capturing"));
  if (status == kInvalidated)
    return invalid("the stream's capture has failed already");
  if (status == kCapturing)
    owner.capture = capture;
  else if (hasMemory)
    KB_TRY(executable.site.noteStream(owner.stream));

  std::scoped_lock lock(mutex);
  if (!errorWords) {
    KB_ASSIGN(errorWords, ErrorWords::create(context, executable.program));
  }
  for (auto [index, place, offset] :
       llvm::enumerate(executable.places, offsetBytes))
    spans[place].address = addresses[index] - offset;
  for (auto [i, size] : llvm::enumerate(executable.sizesIn(addresses)))
    spans[executable.held.size() + i].address = size;
  lentMemory = lent;
  ConstantsKey constants;
  if (hasSetUp) {
    constants = executable.constantsKey(addresses);
    // A check that failed in the set-up must fail in the next run too.
    constants.push_back(errorWords->timesReported());
  }
  KB_ASSIGN(Workspace * workspace, owner.capture
                                       ? forCapture(owner, graph, constants)
                                       : forStream(owner, constants));
  std::unique_lock turn = workspace->lockWeights();
  return workspace->loaded->run(bindingOf(*workspace), stream);
}

Error StreamRunner::finish() {
  // The streams themselves may be gone by now.
  cuda::Current cuda(context);
  return cuda->check(cuda->contextWait(), "running the program");
}
