// What --list-ops and --coverage print.

#include "OperatorList.h"

#include "kb/Ops/Signature.h"

#include "llvm/ADT/StringExtras.h"

using namespace kb;
using Kind = Parameter::Kind;

static std::string parametersOf(const Signature &signature,
                                ArrayRef<Kind> kinds) {
  SmallVector<std::string> names;
  for (const Parameter &parameter : signature.parameters)
    if (llvm::is_contained(kinds, parameter.kind))
      names.push_back(parameter.name +
                      (parameter.kind == Kind::TensorList ? "..." : "") +
                      (parameter.optional ? "?" : ""));
  return llvm::join(names, ", ");
}

static std::string resultsOf(const Signature &signature) {
  return llvm::join(signature.results, ", ") +
         (signature.variadic ? "..." : "");
}

std::string driver::listOperators() {
  std::string text;
  for (const Signature &signature : allSignatures())
    text += llvm::formatv(
        "{0}({1}) -> {2}\n", signature.name,
        parametersOf(signature, {Kind::Tensor, Kind::TensorList, Kind::Constant,
                                 Kind::Attribute}),
        resultsOf(signature));
  return text;
}

/// `domain` is empty for the operators of --define.
static std::string sectionOf(StringRef title, StringRef domain) {
  auto code = [](const std::string &text) {
    return text.empty() ? "" : "`" + text + "`";
  };
  // Operators with the same parameters share a row.
  std::vector<std::pair<std::string, std::string>> groups;
  int count = 0;
  for (const Signature &signature : allSignatures()) {
    StringRef name = signature.name;
    if (domain.empty() ? name.contains('.') : !name.consume_front(domain))
      continue;
    ++count;
    std::string cells = llvm::formatv(
        "{0} | {1} | {2} | {3}",
        code(parametersOf(signature, {Kind::Tensor, Kind::TensorList})),
        code(parametersOf(signature, {Kind::Constant})),
        code(parametersOf(signature, {Kind::Attribute})),
        code(resultsOf(signature)));
    auto group =
        llvm::find_if(groups, [&](auto &each) { return each.second == cells; });
    if (group == groups.end())
      groups.emplace_back(code(name.str()), cells);
    else
      group->first += ", " + code(name.str());
  }
  std::string rows;
  for (const auto &[names, cells] : groups)
    rows += "| " + names + " | " + cells + " |\n";
  if (count == 0)
    return "";
  return llvm::formatv(
      "\n## {0}: {1} operators\n\n"
      "| Operators | Tensors | Constant inputs | Attributes | Results |\n"
      "| --- | --- | --- | --- | --- |\n{2}",
      title, count, rows);
}

std::string driver::coverageTable() {
  return "# Operator coverage\n\n"
         "`build/bin/kb-run --coverage > docs/coverage.md` writes this page "
         "from the registry, and a test fails while it is stale.\n\n"
         "`?` marks what may be left out, and `...` a list. A constant input "
         "decides a shape, so its values must be known at compile time.\n"
         "Any other operator is `unsupported`, until you "
         "[define it](operators.md).\n" +
         sectionOf("ONNX", "onnx.") + sectionOf("aten", "aten.") +
         sectionOf("random", "random.") + sectionOf("Defined", "");
}
