#include "kb/Support/Prefix.h"

#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <dlfcn.h>
#include <link.h>

static std::string findPrefix() {
  Dl_info info;
  link_map *object = nullptr;
  dladdr1(reinterpret_cast<void *>(&findPrefix), &info,
          reinterpret_cast<void **>(&object), RTLD_DL_LINKMAP);
  // The executable itself has no name there.
  const char *name =
      object && *object->l_name ? object->l_name : "/proc/self/exe";
  llvm::SmallString<256> file;
  if (llvm::sys::fs::real_path(name, file))
    file = name;
  return llvm::sys::path::parent_path(llvm::sys::path::parent_path(file)).str();
}

const std::string &kb::installPrefix() {
  static const std::string prefix = findPrefix();
  return prefix;
}
