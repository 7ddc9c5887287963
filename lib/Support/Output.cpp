#include "kb/Support/Output.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/raw_ostream.h"

#include <unistd.h>

using namespace kb;
namespace fs = llvm::sys::fs;

static Error writeBytes(StringRef path, StringRef bytes, bool isDraft) {
  int fd = -1;
  if (std::error_code code = fs::openFileForWrite(
          path, fd, isDraft ? fs::CD_CreateNew : fs::CD_OpenExisting))
    return llvm::errorCodeToError(code);
  llvm::raw_fd_ostream os(fd, /*shouldClose=*/true, /*unbuffered=*/true);
  os << bytes;
  // Otherwise a power cut could leave the new name without its bytes.
  std::error_code code = isDraft && !bytes.empty() && fdatasync(fd) != 0
                             ? llvm::errnoAsErrorCode()
                             : std::error_code();
  os.close();
  if (os.has_error())
    code = os.error();
  os.clear_error();
  if (code && isDraft)
    std::ignore = fs::remove(path);
  return llvm::errorCodeToError(code);
}

Expected<std::string> kb::writeDraft(StringRef folder, StringRef bytes) {
  // LLVM would fill in a "%" of the folder's name too, so it names the file
  // alone.
  llvm::SmallString<128> name, path(folder);
  fs::createUniquePath(".kb-%%%%%%%%%%%%%%%%.tmp", name,
                       /*MakeAbsolute=*/false);
  llvm::sys::path::append(path, name);
  KB_TRY(writeBytes(path, bytes, /*isDraft=*/true));
  return path.str().str();
}

namespace {
struct Replacement {
  std::string draft, target;
};
} // namespace

static Error prepare(StringRef path, StringRef bytes,
                     std::vector<Replacement> &replacements) {
  llvm::SmallString<128> target(path);
  fs::file_status status;
  bool exists = !fs::status(path, status);
  if (exists && !fs::is_regular_file(status))
    return writeBytes(path, bytes, /*isDraft=*/false);
  if (exists) {
    KB_TRY(llvm::errorCodeToError(fs::access(path, fs::AccessMode::Write)));
    KB_TRY(llvm::errorCodeToError(fs::real_path(path, target)));
  }
  KB_ASSIGN(std::string draft,
            writeDraft(llvm::sys::path::parent_path(target), bytes));
  replacements.push_back({draft, target.str().str()});
  // Some file systems have no permissions.
  if (exists)
    std::ignore = fs::setPermissions(draft, status.permissions());
  return Error::success();
}

Error kb::writeFiles(ArrayRef<OutputFile> files) {
  std::vector<Replacement> replacements;
  llvm::scope_exit removeDrafts([&] {
    for (const Replacement &each : replacements)
      std::ignore = fs::remove(each.draft);
  });
  for (const auto &[path, bytes] : files)
    if (bytes)
      KB_TRY(withContext(path + ": cannot be written",
                         prepare(path, *bytes, replacements)));
  for (const auto &[draft, target] : replacements)
    KB_TRY(withContext(target + ": cannot be written",
                       llvm::errorCodeToError(fs::rename(draft, target))));
  for (const auto &[path, bytes] : files)
    if (!bytes)
      std::ignore = fs::remove(path);
  return Error::success();
}
