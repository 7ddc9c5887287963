#include "Operators.h"

#include "kb/Support/Words.h"

using namespace kb;
using namespace kb::reader;

std::pair<StringRef, StringRef> reader::splitDomain(StringRef op) {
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

static std::string familyOf(StringRef op) {
  return withoutDomain(op).split('.').first.lower();
}

OperatorIndex::OperatorIndex(ArrayRef<Signature> operators)
    : operators(operators) {
  for (const Signature &signature : operators)
    families[familyOf(signature.name)].push_back(&signature);
}

const Signature *OperatorIndex::find(StringRef name) const {
  auto [domain, bare] = splitDomain(name);
  const Signature *best = nullptr;
  int bestRank = -1;
  for (const Signature *signature : families.lookup(familyOf(name))) {
    auto [ownDomain, own] = splitDomain(signature->name);
    bool whole = own.equals_insensitive(bare);
    bool overload =
        ownDomain == "aten." && own.equals_insensitive(bare.split('.').first);
    if ((!whole && !overload) || (!domain.empty() && domain != ownDomain))
      continue;
    int rank = (whole ? 8 : 0) + (own == bare ? 4 : 0) +
               (ownDomain.empty() ? 2 : 0) + (ownDomain == "onnx." ? 1 : 0);
    if (rank > bestRank) {
      bestRank = rank;
      best = signature;
    }
  }
  return best;
}

std::string kb::operatorHint(StringRef name, ArrayRef<Signature> operators) {
  if (name.empty() || OperatorIndex(operators).find(name))
    return "";
  SmallVector<StringRef> known;
  for (const Signature &signature : operators)
    known.push_back(signature.name);
  auto [domain, bare] = splitDomain(name);
  return qualifiedHint((domain + bare.split('.').first).str(), known);
}

OperatorChoice OperatorIndex::choose(StringRef name) {
  if (const Signature *signature = find(name))
    return {signature, signature->name};
  // Hints take a search each, and real files have a few hundred operators.
  if (hints.size() < 1000 && !hints.contains(name))
    hints[name] = operatorHint(name, operators);
  return {nullptr,
          excerpt(name),
          {ErrorKind::Unsupported,
           "unknown operator " + quote(name) + hints.lookup(name)}};
}

std::string OperatorIndex::overloadHint(StringRef name) const {
  SmallVector<StringRef> known;
  for (const Signature *signature : families.lookup(familyOf(name)))
    known.push_back(signature->name);
  return qualifiedHint("aten." + withoutDomain(name).str(), known);
}
