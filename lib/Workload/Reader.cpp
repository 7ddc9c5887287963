// Loads a file, and tells from its content which reader it needs.

#include "Readers.h"
#include "Text.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"

using namespace kb;
using namespace kb::reader;

/// How far below a title, or the top of a web page, the content may begin.
static constexpr int64_t kMaxLinesOfTitle = 10000;

/// Reads in pieces, as a pipe has no size and may never end.
static Expected<std::string> load(StringRef path) {
  namespace fs = llvm::sys::fs;
  KB_ASSIGN(fs::file_t file, path == "-" ? fs::getStdinHandle()
                                         : fs::openNativeFileForRead(path));
  llvm::scope_exit closer([&] {
    if (path != "-")
      std::ignore = fs::closeFile(file);
  });
  std::string bytes;
  std::vector<char> piece(1 << 16);
  while (static_cast<int64_t>(bytes.size()) <= kMaxFileBytes) {
    KB_ASSIGN(size_t length, fs::readNativeFile(file, piece));
    if (length == 0)
      break;
    bytes.append(piece.data(), length);
  }
  return bytes;
}

/// A title may begin with a square bracket too.
static bool beginsJson(StringRef line) {
  if (line.consume_front("["))
    return line.trim().empty() || line.ltrim().starts_with("{");
  return line.starts_with("{");
}

static Expected<WorkloadFile> parse(StringRef bytes, Source source) {
  if (static_cast<int64_t>(bytes.size()) > kMaxFileBytes)
    return invalid("must have at most {0} MiB", kMaxFileBytes >> 20);
  KB_ASSIGN(std::string decoded, decodeText(bytes));
  std::string text = unwrapMarkdown(std::move(decoded));
  source.text = text;
  if (source.text.trim().empty())
    return invalid("is empty");
  bool inComment = false;
  for (Lines lines(text); lines.next() && lines.number() <= kMaxLinesOfTitle;) {
    StringRef line = lines.line().ltrim();
    if (inComment || line.consume_front("/*")) {
      inComment = !line.contains("*/");
      line = line.split("*/").second.ltrim();
    }
    if (beginsJson(line))
      return readCaseFile(source, line.data() - text.data());
    if (std::optional<TraceLayout> layout = layoutOf(line))
      return readTrace(source, *layout);
  }
  return invalid(
      "is neither a case file, which is a JSON object with 'cases', "
      "nor a trace, which has the columns 'operator name' and 'args' "
      "or lines of 'Operator:' and 'cnt:'");
}

Expected<WorkloadFile> kb::parseWorkloads(StringRef bytes, StringRef path,
                                          ArrayRef<Signature> operators,
                                          const ReadOptions &options) {
  Expected<WorkloadFile> file =
      parse(bytes, {path, "", operators, StringRef(options.op).trim()});
  if (!file)
    return withContext(fileLabel(path), file.takeError());
  return file;
}

Expected<WorkloadFile> kb::readWorkloads(StringRef path,
                                         ArrayRef<Signature> operators,
                                         const ReadOptions &options) {
  Expected<std::string> bytes = load(path);
  if (!bytes)
    return invalid("{0}: cannot be read: {1}", fileLabel(path),
                   takeFailure(bytes.takeError()).message);
  return parseWorkloads(*bytes, path, operators, options);
}
