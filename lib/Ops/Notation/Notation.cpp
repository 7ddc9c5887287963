// Turns a file of index notation into entries of the registry. A defined name
// has no dot and a built-in one has, so the two cannot clash.

#include "kb/Ops/Notation.h"

#include "Syntax.h"

#include "kb/Ops/Registry.h"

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

Error kb::defineOperators(StringRef text, StringRef fileName) {
  auto file = std::make_shared<File>(text, fileName);
  KB_ASSIGN(file->operators, parse(file->source));
  std::scoped_lock lock(defined().mutex);
  ops::Registry added;
  for (Operator &op : file->operators) {
    if (findSignature(op.name) || added.definitions.contains(op.name.str()))
      return file->source.error(
          op.name, "the operator '{0}' is defined already", op.name);
    if (op.inputs.empty())
      return file->source.error(op.name, "'{0}' must take a tensor", op.name);
    KB_TRY(check(op, file->source));
    added.add(op.name, declarationOf(op), [file, &op](const ops::Call &call) {
      return expand(op, file->source, call);
    });
  }
  ops::extendRegistry(std::move(added));
  std::string &digest = defined().digest;
  digest = llvm::toHex(
      llvm::SHA256::hash(llvm::arrayRefFromStringRef(digest + text.str())));
  return Error::success();
}

std::string kb::definitionsDigest() {
  std::scoped_lock lock(defined().mutex);
  return defined().digest;
}
