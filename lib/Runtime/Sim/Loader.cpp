// Drives JITLink directly: one object with a fixed set of imports needs none of
// ORC's sessions and libraries. In this process each step completes at once.

#include "Loader.h"

#include "llvm/ExecutionEngine/JITLink/ELF_aarch64.h"
#include "llvm/ExecutionEngine/JITLink/ELF_x86_64.h"
#include "llvm/Object/ELFObjectFile.h"
#include "llvm/Support/Process.h"

using namespace kb;
using namespace kb::sim;
namespace jitlink = llvm::jitlink;
namespace orc = llvm::orc;

#ifdef __x86_64__
constexpr auto kHostArch = llvm::Triple::x86_64;
constexpr auto kReadObject = jitlink::createLinkGraphFromELFObject_x86_64;
constexpr auto kLink = jitlink::link_ELF_x86_64;
#else
constexpr auto kHostArch = llvm::Triple::aarch64;
constexpr auto kReadObject = jitlink::createLinkGraphFromELFObject_aarch64;
constexpr auto kLink = jitlink::link_ELF_aarch64;
#endif

namespace {

/// What linking leaves behind.
struct Image {
  Image() : manager(llvm::sys::Process::getPageSizeEstimate()) {}
  Image(const Image &) = delete;
  Image &operator=(const Image &) = delete;
  ~Image() {
    if (memory)
      llvm::consumeError(manager.deallocate(std::move(memory)));
  }

  jitlink::InProcessMemoryManager manager;
  jitlink::JITLinkMemoryManager::FinalizedAlloc memory;
  KernelEntry entry = nullptr;
  std::string failure;
};

class LinkContext final : public jitlink::JITLinkContext {
public:
  LinkContext(Image &image, StringRef entryName)
      : JITLinkContext(nullptr), image(image), entryName(entryName) {}

  jitlink::JITLinkMemoryManager &getMemoryManager() override {
    return image.manager;
  }

  void lookup(
      const LookupMap &symbols,
      std::unique_ptr<jitlink::JITLinkAsyncLookupContinuation> next) override {
    next->run(resolve(symbols));
  }

  Error notifyResolved(jitlink::LinkGraph &graph) override {
    for (jitlink::Symbol *symbol : graph.defined_symbols())
      if (symbol->hasName() && *symbol->getName() == entryName)
        image.entry = symbol->getAddress().toPtr<KernelEntry>();
    return image.entry ? Error::success()
                       : internalError("it does not define '{0}'", entryName);
  }

  void
  notifyFinalized(jitlink::JITLinkMemoryManager::FinalizedAlloc done) override {
    image.memory = std::move(done);
  }

  void notifyFailed(Error error) override {
    image.failure = takeFailure(std::move(error)).message;
  }

private:
  static Expected<jitlink::AsyncLookupResult>
  resolve(const LookupMap &symbols) {
    jitlink::AsyncLookupResult found;
    for (const auto &[name, flags] : symbols) {
      uint64_t address = findBuiltin(*name);
      if (address == 0)
        return internalError("it uses '{0}', which the simulator lacks", *name);
      found[name] = {orc::ExecutorAddr(address),
                     llvm::JITSymbolFlags::Exported};
    }
    return found;
  }

  Image &image;
  StringRef entryName;
};

} // namespace

Expected<HostCode> sim::loadHostCode(const Kernel &kernel) {
  llvm::MemoryBufferRef buffer(kernel.hostObject, kernel.name);
  // JITLink takes the object's format and machine on trust.
  KB_ASSIGN(auto object, llvm::object::ObjectFile::createELFObjectFile(buffer));
  if (object->getArch() != kHostArch || object->getBytesInAddress() != 8)
    return invalid("it was compiled for another kind of host");

  // The linker still holds names after it has destroyed the graph.
  auto names = std::make_shared<orc::SymbolStringPool>();
  KB_ASSIGN(auto graph, kReadObject(buffer, names));
  auto image = std::make_shared<Image>();
  kLink(std::move(graph), std::make_unique<LinkContext>(*image, kernel.name));
  if (!image->memory)
    return makeError({ErrorKind::Internal, image->failure});
  return HostCode{image->entry, image};
}
