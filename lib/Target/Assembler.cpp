// Finds NVIDIA's tools, and runs ptxas.

#include "kb/Target/Codegen.h"

#include "kb/Support/Prefix.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Program.h"

#include <mutex>

using namespace kb;
namespace fs = llvm::sys::fs;

/// The variable decides alone if it is set, so an empty one means "none".
static std::vector<std::string> findFiles(const char *variable,
                                          StringRef besideKb, StringRef onPath,
                                          StringRef inToolkit) {
  if (const char *chosen = std::getenv(variable))
    return std::vector<std::string>(*chosen ? 1 : 0, chosen);
  // The second is where NVIDIA's wheels lie, if kb came as a wheel too.
  std::vector<std::string> places = {installPrefix() + "/" + besideKb.str(),
                                     installPrefix() + "/../nvidia/cu13/" +
                                         inToolkit.str()};
  if (const char *path = std::getenv("PATH"); path && !onPath.empty())
    for (StringRef folder : llvm::split(path, ':'))
      if (!folder.empty())
        places.push_back((folder + "/" + onPath).str());
  for (const char *name : {"CUDA_HOME", "CUDA_PATH"})
    if (const char *toolkit = std::getenv(name))
      places.push_back((toolkit + ("/" + inToolkit)).str());
  places.push_back(("/usr/local/cuda/" + inToolkit).str());
  std::erase_if(places, [](StringRef place) { return !fs::exists(place); });
  return places;
}

const std::vector<std::string> &kb::installedAssemblers() {
  static const std::vector<std::string> paths =
      findFiles("KB_PTXAS", "libexec/kb/ptxas", "ptxas", "bin/ptxas");
  return paths;
}

std::string kb::findLibdevice() {
  static const std::vector<std::string> paths =
      findFiles("KB_LIBDEVICE", "share/kb/libdevice.10.bc", "",
                "nvvm/libdevice/libdevice.10.bc");
  return paths.empty() ? "" : paths.front();
}

/// The number that `log` has just before `words`, or 0.
static int64_t numberBefore(StringRef log, StringRef words) {
  int64_t number = 0;
  if (log.contains(words))
    log.split(words).first.rsplit(' ').second.getAsInteger(10, number);
  return number;
}

static std::string contentsOf(StringRef path) {
  auto buffer = llvm::MemoryBuffer::getFile(path);
  return buffer ? (*buffer)->getBuffer().str() : "";
}

static Expected<Assembled> assembleWith(StringRef assembler, StringRef ptx,
                                        const Target &target) {
  llvm::SmallString<128> input;
  int descriptor = -1;
  if (std::error_code problem =
          fs::createTemporaryFile("kb", "ptx", descriptor, input))
    return unsupported("ptxas needs a temporary file: {0}", problem.message());
  std::string output = (input + ".cubin").str(),
              logPath = (input + ".log").str();
  llvm::FileRemover removeInput(input), removeOutput(output),
      removeLog(logPath);
  llvm::raw_fd_ostream stream(descriptor, /*shouldClose=*/true);
  stream << ptx;
  stream.close();
  if (std::error_code problem = stream.error()) {
    stream.clear_error();
    return unsupported("ptxas needs a temporary file: {0}", problem.message());
  }
  std::string problem;
  SmallVector<StringRef> arguments = {assembler, "-v", "-arch", target.arch,
                                      input,     "-o", output};
  if (ptx.contains("\t.loc\t"))
    arguments.push_back("-lineinfo");
  int status = llvm::sys::ExecuteAndWait(
      assembler, arguments, std::nullopt,
      {StringRef(), StringRef(logPath), StringRef(logPath)}, 0, 0, &problem);
  std::string log = contentsOf(logPath);
  if (status != 0)
    return internalError("{0} failed: {1}{2}", assembler, problem,
                         StringRef(log).trim());
  return Assembled{contentsOf(output),
                   static_cast<int>(numberBefore(log, " registers")),
                   numberBefore(log, " bytes spill stores")};
}

std::string kb::findAssembler(const Target &target) {
  static std::mutex mutex;
  static llvm::StringMap<std::string> chosen;
  std::scoped_lock lock(mutex);
  auto [entry, isNew] = chosen.try_emplace(target.arch);
  if (!isNew)
    return entry->second;
  // One that is too old refuses even a module with nothing in it.
  std::string emptyModule = llvm::formatv(
      ".version {0}.{1}\n.target {2}\n.address_size 64\n",
      ptxVersion(target) / 10, ptxVersion(target) % 10, target.arch);
  for (const std::string &path : installedAssemblers())
    if (!llvm::errorToBool(assembleWith(path, emptyModule, target).takeError()))
      return entry->second = path;
  return "";
}

Expected<Assembled> kb::assemble(StringRef ptx, const Target &target) {
  std::string assembler = findAssembler(target);
  if (assembler.empty())
    return unsupported("no ptxas was found that takes PTX {0}.{1} for {2}; set "
                       "KB_PTXAS to the path of one",
                       ptxVersion(target) / 10, ptxVersion(target) % 10,
                       target.arch);
  return assembleWith(assembler, ptx, target);
}
