// Tells from a file's content which reader it needs.

#include "Readers.h"
#include "kb/Support/Text.h"
#include "kb/Support/Words.h"
#include "kb/Workload/Pasted.h"

using namespace kb;
using namespace kb::reader;

/// How far below a title, or the top of a web page, the content may begin.
static constexpr int64_t kMaxTitleBytes = 1 << 20;

/// A title may begin with a square bracket too.
static bool beginsJson(StringRef line) {
  if (line.consume_front("["))
    return line.trim().empty() || line.ltrim().starts_with("{");
  return line.starts_with("{");
}

static Expected<WorkloadFile> parse(StringRef bytes, Source source) {
  KB_ASSIGN(std::string text, recoverPasted(bytes));
  source.text = text;
  if (source.text.trim().empty())
    return invalid("is empty");
  bool inComment = false;
  for (Lines lines(text);
       lines.next() && lines.line().data() - text.data() <= kMaxTitleBytes;) {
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
      "or lines of 'Operator:' and 'cnt:', nor a graph, which begins with "
      "'func.func'");
}

/// Calls that differ only in how their lists nest have one name, and a name
/// that kb gave to a bad case may be that of another.
static void makeNamesUnique(std::vector<Workload> &workloads) {
  llvm::StringMap<int> uses;
  for (Workload &workload : workloads) {
    std::string given = workload.name;
    while (!uses.try_emplace(workload.name, 1).second)
      workload.name = given + "@" + std::to_string(++uses[given]);
  }
}

Expected<WorkloadFile> kb::parseWorkloads(StringRef bytes, StringRef path,
                                          ArrayRef<Signature> operators,
                                          const ReadOptions &options) {
  OperatorIndex index(operators);
  Expected<WorkloadFile> file =
      parse(bytes, {path, "", index, StringRef(options.op).trim()});
  if (!file)
    return withContext(fileLabel(path), file.takeError());
  makeNamesUnique(file->workloads);
  return file;
}
