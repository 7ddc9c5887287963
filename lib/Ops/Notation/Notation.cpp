// Turns a file of index notation into entries of the registry. A defined name
// has no dot and a built-in one has, so the two cannot clash.

#include "kb/Ops/Notation.h"

#include "Syntax.h"

#include "kb/Ops/Registry.h"
#include "kb/Support/Text.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SHA256.h"

#include <mutex>

using namespace kb;
using namespace kb::notation;

namespace {
/// Lives as long as the definitions that refer to it.
struct File {
  File(StringRef text, StringRef fileName) : source(text, fileName) {}
  Source source;
  std::vector<Operator> operators;
};

struct Defined {
  std::mutex mutex;
  std::string digest;
  llvm::StringMap<std::string> texts;
};
} // namespace

static Defined &defined() {
  static Defined state;
  return state;
}

/// In the form that `Registry::add` takes.
static std::string declarationOf(const Operator &op) {
  SmallVector<std::string> parameters, results;
  for (const TensorDecl &input : op.inputs)
    parameters.push_back(input.name.str());
  for (const NumberDecl &number : op.numbers)
    parameters.push_back(number.name.str() +
                         (number.isInteger ? ": int" : ": float") +
                         (number.otherwise ? "?" : ""));
  for (const TensorDecl &output : op.outputs)
    results.push_back(output.name.str());
  return llvm::join(parameters, ", ") + " -> " + llvm::join(results, ", ");
}

static Expected<std::vector<std::string>>
define(StringRef bytes, StringRef fileName, bool mayRename) {
  std::string text;
  KB_TRY(withContext(fileName, decodeText(bytes).moveInto(text)));
  auto file = std::make_shared<File>(text, fileName);
  KB_ASSIGN(file->operators, parse(file->source));
  std::scoped_lock lock(defined().mutex);
  ops::Registry added;
  std::vector<std::string> names;
  for (Operator &op : file->operators) {
    std::string &name = names.emplace_back(op.name);
    for (int number = 2; mayRename && findSignature(name); ++number)
      name = (op.name + "@" + llvm::Twine(number)).str();
    if (findSignature(name) || added.definitions.contains(name))
      return file->source.error(
          op.name, "the operator '{0}' is defined already", op.name);
    if (op.inputs.empty())
      return file->source.error(op.name, "'{0}' must take a tensor", op.name);
    KB_TRY(check(op, file->source));
    added.add(name, declarationOf(op), [file, &op](const ops::Call &call) {
      return expand(op, file->source, call);
    });
  }
  ops::extendRegistry(std::move(added));
  for (const Operator &op : file->operators)
    defined().texts[op.name] = op.text;
  std::string &digest = defined().digest;
  digest = llvm::toHex(
      llvm::SHA256::hash(llvm::arrayRefFromStringRef(digest + text)));
  return names;
}

Error kb::defineOperators(StringRef text, StringRef fileName) {
  return define(text, fileName, /*mayRename=*/false).takeError();
}

Expected<std::vector<std::string>> kb::defineOperatorsAnew(StringRef text,
                                                           StringRef fileName) {
  return define(text, fileName, /*mayRename=*/true);
}

std::string kb::definitionsDigest() {
  std::scoped_lock lock(defined().mutex);
  return defined().digest;
}

std::string kb::definitionText(StringRef name) {
  std::scoped_lock lock(defined().mutex);
  return defined().texts.lookup(name);
}
