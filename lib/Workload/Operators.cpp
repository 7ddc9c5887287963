#include "Operators.h"

#include "Text.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace kb;
using namespace kb::reader;

/// Gives "onnx.", "aten." or nothing, and the rest.
static std::pair<StringRef, StringRef> splitDomain(StringRef op) {
  op = op.trim();
  if (op.consume_front_insensitive("ai.onnx.") ||
      op.consume_front_insensitive("onnx."))
    return {"onnx.", op};
  if (op.consume_front_insensitive("torch.ops.aten.") ||
      op.consume_front_insensitive("aten.") ||
      op.consume_front_insensitive("aten::"))
    return {"aten.", op};
  return {"", op};
}

StringRef reader::withoutDomain(StringRef op) { return splitDomain(op).second; }

const Signature *reader::findOperator(StringRef name,
                                      ArrayRef<Signature> operators) {
  auto [domain, bare] = splitDomain(name);
  const Signature *best = nullptr;
  int bestRank = -1;
  for (const Signature &signature : operators) {
    auto [ownDomain, own] = splitDomain(signature.name);
    bool whole = own.equals_insensitive(bare);
    bool overload =
        ownDomain == "aten." && own.equals_insensitive(bare.split('.').first);
    if ((!whole && !overload) || (!domain.empty() && domain != ownDomain))
      continue;
    int rank = (whole ? 8 : 0) + (own == bare ? 4 : 0) +
               (ownDomain.empty() ? 2 : 0) + (ownDomain == "onnx." ? 1 : 0);
    if (rank > bestRank) {
      bestRank = rank;
      best = &signature;
    }
  }
  return best;
}

static std::string operatorHint(StringRef name, ArrayRef<Signature> operators) {
  SmallVector<StringRef> known;
  for (const Signature &signature : operators)
    known.push_back(withoutDomain(signature.name));
  std::optional<size_t> place =
      nearest(withoutDomain(name).split('.').first, known);
  return place ? "; did you mean " + quote(operators[*place].name) + "?" : "";
}

Failure reader::unknownOperator(StringRef name, ArrayRef<Signature> operators) {
  return {ErrorKind::Unsupported,
          "unknown operator " + quote(name) + operatorHint(name, operators)};
}

static OperatorChoice choiceOf(const Signature &signature) {
  return {&signature, signature.name};
}

static OperatorChoice byName(StringRef name, ArrayRef<Signature> operators) {
  if (const Signature *signature = findOperator(name, operators))
    return choiceOf(*signature);
  return {nullptr, printable(name), unknownOperator(name, operators)};
}

/// Names of files and folders come in any letter case, so theirs decides
/// nothing.
static const Signature *byBareName(StringRef name,
                                   ArrayRef<Signature> operators) {
  for (const Signature &signature : operators)
    if (name.equals_insensitive(signature.name))
      return &signature;
  const Signature *onnx = findOperator("onnx." + name.str(), operators);
  return onnx ? onnx : findOperator(name, operators);
}

/// The innermost part of `path` such as "ai.onnx.Relu", or nothing.
static std::string qualifiedPart(StringRef path) {
  for (StringRef part : llvm::make_range(llvm::sys::path::rbegin(path),
                                         llvm::sys::path::rend(path))) {
    auto [domain, rest] = splitDomain(part);
    // "onnx.json" is a file of some ONNX operator, not of one called json.
    bool isFile = part.end() == path.end();
    if (!domain.empty() && (!isFile || rest.contains('.')))
      return (domain + rest.split('.').first).str();
  }
  return "";
}

static bool fits(const Signature &signature, const CaseNames &names,
                 bool outputsToo) {
  auto among = [](auto &&list, StringRef name) {
    return llvm::any_of(list, [folded = foldName(name)](StringRef other) {
      return foldName(other) == folded;
    });
  };
  if (names.inputs.empty() || names.inputs.size() > signature.parameters.size())
    return false;
  size_t named = 0;
  for (const Parameter &parameter : signature.parameters) {
    if (among(names.inputs, parameter.name))
      ++named;
    else if (parameter.kind == Parameter::Kind::Tensor && !parameter.optional)
      return false;
  }
  return named == names.inputs.size() &&
         (!outputsToo || llvm::all_of(names.outputs, [&](StringRef name) {
           return among(signature.results, name);
         }));
}

/// The operators that fit the most cases, if that is at least half of them: a
/// slip in one case must not hide the operator of the others.
static SmallVector<const Signature *> bestFitting(ArrayRef<CaseNames> cases,
                                                  ArrayRef<Signature> operators,
                                                  bool outputsToo) {
  SmallVector<const Signature *> best;
  cases = cases.take_front(1000);
  auto most = static_cast<int64_t>((cases.size() + 1) / 2);
  for (const Signature &signature : operators) {
    int64_t count = llvm::count_if(cases, [&](const CaseNames &names) {
      return fits(signature, names, outputsToo);
    });
    if (count > most)
      best.clear();
    most = std::max(most, count);
    if (count == most)
      best.push_back(&signature);
  }
  return best;
}

Expected<OperatorChoice> reader::chooseOperator(StringRef named, StringRef path,
                                                ArrayRef<CaseNames> cases,
                                                ArrayRef<Signature> operators) {
  if (!named.empty())
    return byName(named, operators);
  llvm::SmallString<256> full;
  if (path != "-") {
    full = path;
    // Where the working directory is gone, the path as given must do.
    std::ignore = llvm::sys::fs::make_absolute(full);
    llvm::sys::path::remove_dots(full, /*remove_dot_dot=*/true);
  }
  StringRef stem = llvm::sys::path::filename(full).split('.').first;
  if (const Signature *signature = byBareName(stem, operators))
    return choiceOf(*signature);
  if (std::string part = qualifiedPart(full); !part.empty())
    return byName(part, operators);

  // "Sub.json" more likely names an operator that kb lacks than holds cases of
  // one whose inputs happen to be called a and b.
  bool stemLikeOperator = !stem.empty() && llvm::isUpper(stem.front()) &&
                          llvm::all_of(stem, llvm::isAlnum);
  auto fitting = bestFitting(cases, operators, stemLikeOperator);
  if (fitting.size() == 1)
    return OperatorChoice{fitting[0], fitting[0]->name, {}, /*guessed=*/true};
  // A folder with a plain name comes last, as it may be someone's "exp".
  StringRef folder =
      llvm::sys::path::filename(llvm::sys::path::parent_path(full));
  if (const Signature *signature = byBareName(folder, operators))
    return choiceOf(*signature);
  if (stemLikeOperator)
    return byName(stem, operators);
  if (fitting.empty())
    return OperatorChoice{
        nullptr,
        "",
        {ErrorKind::Unsupported, "unknown operator: neither the file's name "
                                 "nor the names of the inputs "
                                 "tell it, so give --op or the field 'op'" +
                                     operatorHint(stem, operators)}};
  SmallVector<StringRef> names;
  for (const Signature *signature : fitting)
    names.push_back(signature->name);
  return invalid("the names of the inputs fit several operators ({0}), so give "
                 "--op or the field 'op'",
                 printable(llvm::join(names, ", ")));
}

Error reader::buildCall(const Signature &signature,
                        std::vector<Binding> bindings,
                        std::map<std::string, AttrValue> attrs,
                        Workload &workload) {
  Node node{.op = signature.name, .attrs = std::move(attrs)};
  // Operands go by position, so a tensor left out before another must say so.
  SmallVector<StringRef> skipped;
  for (auto [index, parameter, binding] :
       llvm::enumerate(signature.parameters, bindings)) {
    bool isList = parameter.kind == Parameter::Kind::TensorList;
    if (binding.value) {
      node.attrs[parameter.name] = std::move(*binding.value);
    } else if (binding.tensors.empty()) {
      if (!parameter.optional && parameter.kind != Parameter::Kind::Attribute)
        return invalid("the input {0} of {1} is missing", quote(parameter.name),
                       signature.name);
      if (isList || parameter.kind == Parameter::Kind::Tensor)
        skipped.push_back(parameter.name);
    } else if (isList) {
      binding.present.resize(
          std::max(binding.present.size(), binding.tensors.size()), 1);
      // A list takes all operands that are left, unless a value gives its form.
      if (binding.present.size() > binding.tensors.size() ||
          llvm::any_of(llvm::drop_begin(bindings, index + 1),
                       [](const Binding &b) { return !b.tensors.empty(); }))
        node.attrs[parameter.name] = binding.present;
    }
    for (auto [place, tensor] : llvm::enumerate(binding.tensors)) {
      for (StringRef name : std::exchange(skipped, {}))
        node.attrs[name.str()] = std::monostate();
      node.operands.push_back(workload.fills.size());
      workload.graph.inputs.push_back(
          {parameter.name + (isList ? "_" + std::to_string(place) : ""),
           std::move(tensor.spec)});
      workload.fills.push_back(std::move(tensor.fill));
    }
  }
  workload.graph.nodes.push_back(std::move(node));
  return Error::success();
}
