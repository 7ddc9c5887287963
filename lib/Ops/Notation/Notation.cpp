// Turns a file of index notation into entries of the registry. A defined name
// has no dot and a built-in one has, so the two cannot clash.

#include "kb/Ops/Notation.h"

#include "../Gradient/Gradient.h"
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

struct Entry {
  DefinedOperator described;
  /// Its name in its callers' texts, which stands for its meaning.
  std::string alias;
  /// The texts of all that it calls, and then its own, under their aliases.
  std::vector<std::string> parts;
  /// With those of each call.
  size_t numTokens = 0, depth = 0;
};

struct Defined {
  std::mutex mutex;
  std::string digest;
  /// By registered name, such as "name@2".
  llvm::StringMap<Entry> entries;
  /// The registered name that a call of each name means.
  llvm::StringMap<std::string> latest;
  /// What each file defined, by its text and those of its callees.
  llvm::StringMap<std::vector<std::string>> files;
};
} // namespace

static Defined &defined() {
  static Defined state;
  return state;
}

static std::string hashOf(StringRef text) {
  return llvm::toHex(llvm::SHA256::hash(llvm::arrayRefFromStringRef(text)));
}

/// In the form that `Registry::add` takes.
static std::string parametersOf(const Operator &op) {
  SmallVector<std::string> parameters;
  for (const TensorDecl &input : op.inputs)
    parameters.push_back(input.name.str());
  for (const NumberDecl &number : op.numbers)
    parameters.push_back(number.name.str() +
                         (number.isInteger ? ": int" : ": float") +
                         (number.otherwise ? "?" : ""));
  return llvm::join(parameters, ", ");
}

static std::string resultsOf(const Operator &op) {
  return llvm::join(
      llvm::map_range(op.outputs,
                      [](const TensorDecl &output) { return output.name; }),
      ", ");
}

/// `entryOf` gives null for a built-in operator.
static Expected<Entry>
describe(const Operator &op, const Source &source,
         function_ref<const Entry *(StringRef)> entryOf) {
  // Calls are written out, so these bound the work and the recursion.
  constexpr size_t kMaxTokens = 100000, kMaxDepth = 32;
  Entry entry{.numTokens = op.tokens.size()};
  llvm::DenseMap<const char *, StringRef> aliases;
  for (StringRef call : op.calls) {
    const Entry *callee = entryOf(op.callees.at(call));
    if (!callee)
      continue;
    aliases[call.begin()] = callee->alias;
    entry.numTokens += callee->numTokens;
    entry.depth = std::max(entry.depth, callee->depth + 1);
    if (entry.numTokens > kMaxTokens || entry.depth > kMaxDepth)
      return source.error(call,
                          "calls must nest at most {0} deep, and come to at "
                          "most {1} tokens when they are written out",
                          kMaxDepth, kMaxTokens);
    for (const std::string &part : callee->parts)
      if (!llvm::is_contained(entry.parts, part))
        entry.parts.push_back(part);
  }
  std::string rest;
  for (StringRef token : llvm::drop_begin(op.tokens, 2))
    rest += aliases.lookup_or(token.begin(), token).str() + " ";
  entry.described.text =
      llvm::join(entry.parts, "") + "op " + op.name.str() + " " + rest;
  entry.alias = op.name.take_front(80).str() + "_" + hashOf(rest).substr(0, 16);
  entry.parts.push_back("op " + entry.alias + " " + rest);
  for (const auto *tensors : {&op.inputs, &op.outputs})
    for (const TensorDecl &tensor : *tensors)
      entry.described.shapes.push_back(tensor.spellings);
  return entry;
}

static Expected<std::vector<std::string>>
define(StringRef bytes, StringRef fileName, bool mayRename) {
  std::string text;
  KB_TRY(withContext(fileName, decodeText(bytes).moveInto(text)));
  auto file = std::make_shared<File>(text, fileName);
  KB_ASSIGN(file->operators, parse(file->source));
  Defined &all = defined();
  std::scoped_lock lock(all.mutex);

  // What this file adds, which the registry gets only if all of it is right.
  ops::Registry added;
  llvm::StringMap<Entry> entries;
  llvm::StringMap<std::string> own;
  auto findCallee = [&](StringRef name) -> std::string {
    if (name.contains('.'))
      return !name.starts_with("kb.") && findSignature(name) ? name.str() : "";
    return (own.contains(name) ? own : all.latest).lookup(name);
  };
  auto entryOf = [&](StringRef name) -> const Entry * {
    const auto &table = entries.contains(name) ? entries : all.entries;
    return table.contains(name) ? &table.at(name) : nullptr;
  };
  std::vector<std::string> names;
  std::string key = text;
  for (Operator &op : file->operators) {
    std::string &name = names.emplace_back(op.name);
    for (int number = 2; mayRename && findSignature(name); ++number)
      name = (op.name + "@" + llvm::Twine(number)).str();
    if (findSignature(name) || own.contains(op.name))
      return file->source.error(
          op.name, "the operator '{0}' is defined already", op.name);
    if (op.inputs.empty())
      return file->source.error(op.name, "'{0}' must take a tensor", op.name);
    KB_TRY(check(op, file->source, findCallee));
    KB_ASSIGN(Entry entry, describe(op, file->source, entryOf));
    key += entry.alias;
    entries[name] = std::move(entry);
    own[op.name] = name;
    added.add(name, parametersOf(op) + " -> " + resultsOf(op),
              [file, &op](const ops::Call &call) {
                return expand(op, file->source, call);
              });
    gradient::addOperator(added, name, parametersOf(op));
  }

  auto [known, isNew] = all.files.try_emplace(key, names);
  if (isNew) {
    ops::extendRegistry(std::move(added));
    for (auto &entry : entries)
      all.entries[entry.first()] = std::move(entry.second);
    all.digest = hashOf(all.digest + key);
  }
  for (auto [op, name] : llvm::zip_equal(file->operators, known->second))
    all.latest[op.name] = name;
  return known->second;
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

std::optional<DefinedOperator> kb::findDefinedOperator(StringRef name) {
  std::scoped_lock lock(defined().mutex);
  auto found = defined().entries.find(name);
  if (found == defined().entries.end())
    return std::nullopt;
  return found->second.described;
}

std::string kb::definitionText(StringRef name) {
  name.consume_front(gradient::kPrefix);
  return findDefinedOperator(name).value_or(DefinedOperator()).text;
}
