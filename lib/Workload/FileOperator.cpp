#include "FileOperator.h"

#include "kb/Support/Words.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace kb;
using namespace kb::reader;

static OperatorChoice choiceOf(const Signature &signature) {
  return {&signature, signature.name};
}

/// Names of files and folders come in any letter case, so theirs decides
/// nothing.
static const Signature *byBareName(StringRef name, OperatorIndex &operators) {
  for (const Signature &signature : operators.all())
    if (name.equals_insensitive(signature.name))
      return &signature;
  const Signature *onnx = operators.find("onnx." + name.str());
  return onnx ? onnx : operators.find(name);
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
    return llvm::any_of(list,
                        [&](StringRef other) { return sameName(other, name); });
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
                                                OperatorIndex &operators) {
  if (!named.empty())
    return operators.choose(named);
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
    return operators.choose(part);

  // "Sub.json" more likely names an operator that kb lacks than holds cases of
  // one whose inputs happen to be called a and b.
  bool stemLikeOperator = !stem.empty() && llvm::isUpper(stem.front()) &&
                          llvm::all_of(stem, llvm::isAlnum);
  auto fitting = bestFitting(cases, operators.all(), stemLikeOperator);
  if (fitting.size() == 1)
    return OperatorChoice{fitting[0], fitting[0]->name, {}, /*guessed=*/true};
  // A folder with a plain name comes last, as it may be someone's "exp".
  StringRef folder =
      llvm::sys::path::filename(llvm::sys::path::parent_path(full));
  if (const Signature *signature = byBareName(folder, operators))
    return choiceOf(*signature);
  if (stemLikeOperator)
    return operators.choose(stem);
  if (fitting.empty())
    return OperatorChoice{
        nullptr,
        "",
        {ErrorKind::Unsupported, "unknown operator: neither the file's name "
                                 "nor the names of the inputs "
                                 "tell it, so give --op or the field 'op'" +
                                     operatorHint(stem, operators.all())}};
  SmallVector<StringRef> names;
  for (const Signature *signature : fitting)
    names.push_back(signature->name);
  return invalid("the names of the inputs fit several operators ({0}), so give "
                 "--op or the field 'op'",
                 excerpt(llvm::join(names, ", ")));
}
