// Words an error as "file:line:column: message", then the line and a caret.

#include "Source.h"

#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/raw_ostream.h"

using namespace kb;
using namespace kb::notation;

std::string Source::render(StringRef at, const std::string &message) const {
  // A SourceMgr caches lines as it goes, so threads cannot share one.
  llvm::SourceMgr manager;
  manager.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(bytes, fileName),
                             llvm::SMLoc());
  auto begin = llvm::SMLoc::getFromPointer(at.begin());
  llvm::SMDiagnostic diagnostic = manager.GetMessage(
      begin, llvm::SourceMgr::DK_Error, message,
      llvm::SMRange(begin, llvm::SMLoc::getFromPointer(at.end())));
  std::string text;
  llvm::raw_string_ostream os(text);
  diagnostic.print(nullptr, os, /*ShowColors=*/false, /*ShowKindLabel=*/false);

  constexpr size_t kLongestShownLine = 400;
  StringRef shown = StringRef(text).rtrim();
  if (diagnostic.getLineContents().size() > kLongestShownLine)
    shown = shown.split('\n').first;
  return shown.str();
}
