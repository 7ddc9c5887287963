#include "BuildId.h"
#include "Entry.h"

#include "kb/Compiler/Plugins.h"
#include "kb/Target/Codegen.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MathExtras.h"

#include <cstring>
#include <link.h>

using namespace kb;

static std::string stampOf(const std::string &path) {
  llvm::sys::fs::file_status status;
  if (llvm::sys::fs::status(path, status))
    return "none";
  return llvm::formatv(
      "{0} {1}", status.getSize(),
      status.getLastModificationTime().time_since_epoch().count());
}

static StringRef segmentOf(const dl_phdr_info &object,
                           const ElfW(Phdr) & header) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives integers.
  return {reinterpret_cast<const char *>(object.dlpi_addr + header.p_vaddr),
          header.p_memsz};
}

static StringRef findBuildNote(StringRef notes) {
  while (notes.size() >= sizeof(ElfW(Nhdr))) {
    ElfW(Nhdr) note;
    std::memcpy(&note, notes.data(), sizeof note);
    size_t start = sizeof note + llvm::alignTo(note.n_namesz, 4);
    if (note.n_type == NT_GNU_BUILD_ID)
      return notes.substr(start, note.n_descsz);
    notes = notes.substr(start + llvm::alignTo(note.n_descsz, 4));
  }
  return {};
}

/// Looks for the executable or library that holds this code, and so the
/// compiler, which is linked statically.
static int identifyIfOurs(dl_phdr_info *object, size_t, void *result) {
  const char *here = reinterpret_cast<const char *>(&identifyIfOurs);
  bool ours = false;
  StringRef id;
  for (const auto &header : ArrayRef(object->dlpi_phdr, object->dlpi_phnum)) {
    StringRef segment = segmentOf(*object, header);
    if (header.p_type == PT_LOAD)
      ours |= segment.begin() <= here && here < segment.end();
    if (header.p_type == PT_NOTE && id.empty())
      id = findBuildNote(segment);
  }
  if (!ours)
    return 0;
  const char *file = *object->dlpi_name ? object->dlpi_name : "/proc/self/exe";
  *static_cast<std::string *>(result) = id.empty() ? stampOf(file) : id.str();
  return 1;
}

std::string tune::buildId() {
  static const std::string id = [] {
    std::string compiler;
    dl_iterate_phdr(identifyIfOurs, &compiler);
    for (const std::string &assembler : installedAssemblers())
      compiler += " " + stampOf(assembler);
    return digestOf({compiler});
  }();
  std::string plugins = pluginsDigest();
  return plugins.empty() ? id : digestOf({id, plugins});
}
