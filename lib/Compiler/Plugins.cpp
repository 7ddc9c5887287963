// Loads pass plugins, and reads pipelines that may name their passes.

#include "AddedPasses.h"
#include "Crashes.h"

#include "kb/Support/Words.h"

#include "mlir/Pass/PassRegistry.h"
#include "mlir/Tools/Plugins/PassPlugin.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MD5.h"

#include <dlfcn.h>
#include <map>
#include <mutex>
#include <set>
#include <shared_mutex>

using namespace mlir;
using namespace kb;

/// Guards MLIR's registry of passes, and the digests by file.
static std::shared_mutex mutex;
static std::map<std::string, std::string> digests;

/// MLIR's own loader would make kb's copy of LLVM visible to the whole process,
/// in which Triton or JAX may have another.
static Error registerPassesOf(const std::string &file) {
  void *library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return invalid("cannot be loaded, and must be built against this kb: {0}",
                   dlerror());
  auto *describe = reinterpret_cast<PassPluginLibraryInfo (*)()>(
      dlsym(library, "mlirGetPassPluginInfo"));
  if (!describe)
    return invalid("must define mlirGetPassPluginInfo");
  PassPluginLibraryInfo info = describe();
  if (info.apiVersion != MLIR_PLUGIN_API_VERSION ||
      !info.registerPassRegistryCallbacks)
    return invalid("mlirGetPassPluginInfo must give API version {0} and a "
                   "callback",
                   MLIR_PLUGIN_API_VERSION);
  // MLIR would end the process for a name that another pass has.
  surviveCompilerCrashes();
  if (auto crash = crashOf(info.registerPassRegistryCallbacks))
    return invalid("cannot register its passes: {0}", *crash);
  return Error::success();
}

static Error load(StringRef path) {
  llvm::SmallString<128> real;
  if (std::error_code code = llvm::sys::fs::real_path(path, real))
    return invalid("{0}", code.message());
  std::string file(real);
  if (!llvm::sys::fs::is_regular_file(file))
    return invalid("must be a shared library");
  auto hash = llvm::sys::fs::md5_contents(file);
  if (!hash)
    return invalid("{0}", hash.getError().message());
  std::string digest(hash->digest());

  registerPasses();
  std::scoped_lock lock(mutex);
  if (auto known = digests.find(file); known != digests.end())
    return known->second == digest
               ? Error::success()
               : invalid("has changed since this process loaded it; start "
                         "the process again");
  // A copy would register its passes a second time, which MLIR refuses.
  if (!llvm::is_contained(llvm::make_second_range(digests), digest))
    KB_TRY(registerPassesOf(file));
  digests[file] = digest;
  return Error::success();
}

Error kb::loadPassPlugin(StringRef path) {
  return withContext("the plugin " + printable(path), load(path));
}

std::string kb::pluginsDigest() {
  std::shared_lock lock(mutex);
  auto all = llvm::make_second_range(digests);
  return llvm::join(std::set<std::string>(all.begin(), all.end()), " ");
}

Error kb::parsePasses(StringRef text, OpPassManager &passes) {
  registerPasses();
  text = text.trim();
  if (text.consume_front("builtin.module("))
    text.consume_back(")");
  std::string problem;
  llvm::raw_string_ostream stream(problem);
  std::shared_lock lock(mutex);
  if (succeeded(parsePassPipeline(text, passes, stream)))
    return Error::success();
  return invalid("{0}", StringRef(problem).split('\n').first);
}
