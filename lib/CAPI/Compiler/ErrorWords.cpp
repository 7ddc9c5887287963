#include "ErrorWords.h"

#include "Forks.h"

#include "kb/Runtime/InstanceLayout.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

#include <mutex>

using namespace kb;
using namespace kb::capi;

struct ErrorWords::Pool {
  using Page = std::array<uint32_t, 256>;

  Expected<uint32_t *> take(const cuda::Context &context);
  bool isClear() const;
  /// A forked child has neither the pages nor a GPU.
  bool isInUse() const { return generation == forkGeneration(); }

  /// That of the process which made the first page.
  std::atomic<int64_t> generation = -1;
  std::mutex mutex;
  std::vector<Page *> pages;
  std::vector<uint32_t *> unused;
  llvm::SetVector<ErrorWords *> owners;
  /// Those that were collected and not yet taken.
  std::vector<Failure> failures;
};

Expected<uint32_t *> ErrorWords::Pool::take(const cuda::Context &context) {
  // Every GPU then reaches the page by the host's own address.
  constexpr unsigned kPortableAndMapped = 3;
  if (unused.empty()) {
    cuda::Current cuda(context);
    cuda::RelaxedCapture relaxed(context.driver);
    void *memory = nullptr;
    KB_TRY(cuda->check(
        cuda->hostAllocate(&memory, sizeof(Page), kPortableAndMapped),
        "allocating error words"));
    for (uint32_t &word : *pages.emplace_back(new (memory) Page()))
      unused.push_back(&word);
    generation = forkGeneration();
  }
  uint32_t *word = unused.back();
  unused.pop_back();
  return word;
}

bool ErrorWords::Pool::isClear() const {
  static constexpr Page kClear = {};
  return failures.empty() &&
         llvm::all_of(pages, [](const Page *page) { return *page == kClear; });
}

ErrorWords::Pool &ErrorWords::pool = *new Pool;

Expected<std::shared_ptr<ErrorWords>>
ErrorWords::create(const cuda::Context &context,
                   std::shared_ptr<const Program> program) {
  auto made = std::make_shared<ErrorWords>(context, std::move(program));
  std::scoped_lock lock(pool.mutex);
  for (const Kernel &kernel : made->program->kernels) {
    uint32_t *word = nullptr;
    if (llvm::any_of(kernel.params, [](const KernelParam &param) {
          return param.kind == KernelParam::Kind::ErrorWord;
        })) {
      KB_ASSIGN(word, pool.take(context));
      made->words.emplace_back(&kernel, word);
      pool.owners.insert(made.get());
    }
    made->byKernel.push_back(reinterpret_cast<cuda::DevicePointer>(word));
  }
  return made;
}

ErrorWords::~ErrorWords() {
  std::scoped_lock lock(pool.mutex);
  collect();
  llvm::append_range(pool.unused, llvm::make_second_range(words));
  pool.owners.remove(this);
}

bool ErrorWords::hasFailed() const {
  return llvm::any_of(words, [](auto entry) { return *entry.second != 0; });
}

void ErrorWords::collect() {
  for (auto [kernel, word] : words)
    if (*word != 0) {
      pool.failures.push_back(checkFailure(*kernel, std::exchange(*word, 0)));
      ++reports;
    }
}

Error ErrorWords::takeFailure() {
  if (!pool.isInUse())
    return Error::success();
  std::scoped_lock lock(pool.mutex);
  if (pool.isClear())
    return Error::success();
  for (ErrorWords *owner : pool.owners)
    if (owner->hasFailed()) {
      llvm::consumeError(owner->context.drain());
      owner->collect();
    }
  std::vector<Failure> failures = std::exchange(pool.failures, {});
  if (failures.empty())
    return Error::success();
  llvm::SetVector<StringRef> messages;
  for (const Failure &failure : failures)
    messages.insert(failure.message);
  return makeError(failures.front().kind, "in an earlier call on the GPU: {0}",
                   llvm::join(messages, "; "));
}

void ErrorWords::waitForAll() {
  if (!pool.isInUse())
    return;
  std::scoped_lock lock(pool.mutex);
  llvm::SetVector<const cuda::Context *> contexts;
  for (const ErrorWords *owner : pool.owners)
    contexts.insert(&owner->context);
  for (const cuda::Context *context : contexts)
    cuda::Current(*context)->contextWait();
}
