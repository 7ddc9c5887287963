// Puts records on disk: each whole or not at all, and never over another.

#include "Documents.h"

#include "kb/Support/Output.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/raw_ostream.h"

using namespace kb;
namespace fs = llvm::sys::fs;

static Error cannotWrite(StringRef directory, std::error_code error) {
  return invalid("{0}: cannot write records there: {1}", directory,
                 error.message());
}

static Expected<std::string> draftIn(StringRef directory, StringRef text) {
  if (directory.empty())
    return invalid("the directory for records has an empty name");
  if (std::error_code error = fs::create_directories(directory))
    return cannotWrite(directory, error);
  Expected<std::string> draft = writeDraft(directory, text);
  if (!draft)
    return cannotWrite(directory, llvm::errorToErrorCode(draft.takeError()));
  return draft;
}

/// Gives `draft` the name `path`, unless that is taken.
static std::error_code publish(StringRef draft, StringRef path) {
  std::error_code error = fs::create_hard_link(draft, path);
  if (!error || error == std::errc::file_exists)
    return error;
  // Where there are no hard links, an empty file claims the name first.
  llvm::raw_fd_ostream claim(path, error, fs::CD_CreateNew);
  return error ? error : fs::rename(draft, path);
}

Error record::prepareDirectory(StringRef directory) {
  KB_ASSIGN(std::string draft, draftIn(directory, ""));
  llvm::FileRemover remover(draft);
  return Error::success();
}

Expected<std::string> record::write(StringRef directory,
                                    const Workload &workload, const Run &run) {
  KB_ASSIGN(std::string text, format(workload, run));
  return writeNew(directory, stemOf(workload), ".record.json", text);
}

std::string record::stemOf(const Workload &workload) {
  return slug(workload.op + "-" + workload.name, '-');
}

Expected<std::string> record::writeNew(StringRef directory, StringRef stem,
                                       StringRef ending, StringRef text) {
  KB_ASSIGN(std::string draft, draftIn(directory, text));
  llvm::FileRemover remover(draft);
  for (int64_t copy = 1;; ++copy) {
    std::string number = copy == 1 ? "" : "." + std::to_string(copy);
    std::string path =
        (directory.rtrim('/') + "/" + stem + number + ending).str();
    std::error_code error = publish(draft, path);
    if (!error)
      return path;
    if (error != std::errc::file_exists)
      return cannotWrite(directory, error);
  }
}
