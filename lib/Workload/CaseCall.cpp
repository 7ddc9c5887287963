// Published files often depart from an operator's own names. So names are
// compared loosely, those left over take the places left over, and what is
// still missing is sought in `attrs` and `args`.

#include "CaseCall.h"

#include "Binding.h"
#include "CaseTensor.h"
#include "CaseValue.h"
#include "kb/Support/Words.h"

#include <numeric>

using namespace kb;
using namespace kb::reader;

using Kind = Parameter::Kind;

namespace {
/// A parameter or a result, as the matching of names sees it.
struct Slot {
  StringRef name;
  /// Whether it takes a tensor of another name, and whether it takes all such.
  bool open = true;
  bool variadic = false;
};
} // namespace

/// Published files have short names of their own, such as 'x' and 'b', and
/// those are no slips.
static std::string hintForName(StringRef name, ArrayRef<StringRef> known) {
  return name.size() < 4 ? "" : hint(name, known);
}

/// The slot of each of `tensors`.
static Expected<std::vector<size_t>> matchNames(const Fields &tensors,
                                                std::vector<Slot> slots,
                                                StringRef op, FileState &file) {
  std::vector<size_t> places;
  std::vector<StringRef> takenBy(slots.size());
  for (const auto &[name, value] : tensors.members()) {
    size_t place =
        llvm::find_if(slots,
                      [&](const Slot &slot) {
                        return !slot.variadic && sameName(slot.name, name);
                      }) -
        slots.begin();
    places.push_back(place);
    if (place == slots.size())
      continue;
    if (!takenBy[place].empty())
      return invalid("fields {0} and {1} both name {2} of {3}",
                     quote(tensors.pathTo(takenBy[place])),
                     quote(tensors.pathTo(name)), quote(slots[place].name), op);
    takenBy[place] = name;
    slots[place].open = false;
  }
  SmallVector<StringRef> unnamed;
  for (auto [slot, taker] : llvm::zip_equal(slots, takenBy))
    if (taker.empty() && !slot.variadic)
      unnamed.push_back(slot.name);
  for (auto [member, place] : llvm::zip_equal(tensors.members(), places)) {
    if (place < slots.size())
      continue;
    std::string path = quote(tensors.pathTo(member.first));
    std::string meant = hintForName(member.first, unnamed);
    auto slot = llvm::find_if(slots, [](const Slot &s) { return s.open; });
    if (slot == slots.end())
      return invalid("field {0} is one more than {1} has{2}", path, op, meant);
    if (!meant.empty())
      file.warnOnce(path, [&] {
        return "field " + path + " stands for " + quote(slot->name) +
               ", by its place" + meant;
      });
    slot->open = slot->variadic;
    place = slot - slots.begin();
  }
  return places;
}

static Expected<std::vector<Binding>>
bindInputs(const Fields &inputs, const Fields &attrs, const Fields &args,
           const Signature &signature, FileState &file,
           llvm::StringMap<Term> &names) {
  std::vector<Slot> slots;
  for (const auto &[name, kind, optional] : signature.parameters) {
    bool elsewhere = kind == Kind::Attribute ||
                     (kind == Kind::Constant &&
                      (attrs.findMember(name) || args.findMember(name)));
    slots.push_back({name, !elsewhere, kind == Kind::TensorList});
  }
  KB_ASSIGN(auto places, matchNames(inputs, slots, signature.name, file));
  std::vector<Binding> bindings(slots.size());
  for (auto [index, member, place] :
       llvm::enumerate(inputs.members(), places)) {
    std::string path = inputs.pathTo(member.first);
    KB_ASSIGN(Fields fields, Fields::of(member.second, path));
    KB_ASSIGN(FilledTensor tensor, readInput(fields, index, file));
    names["shapes." + member.first] = tensor.spec.shape;
    Kind kind = signature.parameters[place].kind;
    if (kind == Kind::Tensor || kind == Kind::TensorList) {
      bindings[place].tensors.push_back(std::move(tensor));
    } else {
      KB_ASSIGN(bindings[place].value, toConstant(tensor, path, file));
    }
  }
  return bindings;
}

/// Binds the parameters that `attrs` or `args` name, and gives the other
/// attributes, which are the compiler's to refuse.
static Expected<std::map<std::string, AttrValue>>
bindValues(const Fields &attrs, const Fields &args, const Signature &signature,
           std::vector<Binding> &bindings) {
  SmallVector<const Member *> used;
  for (auto [parameter, binding] :
       llvm::zip_equal(signature.parameters, bindings)) {
    const Member *attr = attrs.findMember(parameter.name);
    if (attr && !binding.empty())
      return invalid("field {0} is also given in 'inputs'",
                     quote(attrs.pathTo(attr->first)));
    const Member *member = attr ? attr : args.findMember(parameter.name);
    if (!member || !binding.empty())
      continue;
    used.push_back(member);
    KB_ASSIGN(binding.value,
              readArgument(parameter, member->second,
                           (attr ? attrs : args).pathTo(member->first)));
  }
  std::map<std::string, AttrValue> others;
  for (const Member &member : attrs.members()) {
    if (llvm::is_contained(used, &member))
      continue;
    for (const Member *other : used)
      if (sameName(other->first, member.first))
        return invalid("fields {0} and {1} name the same attribute",
                       quote(attrs.pathTo(other->first)),
                       quote(attrs.pathTo(member.first)));
    KB_ASSIGN(others[member.first],
              readAttr(member.second, attrs.pathTo(member.first)));
  }
  return others;
}

/// `args` also holds values for metrics, so only a near miss is suspect.
static void warnOfArgs(const Fields &args, const Signature &signature,
                       ArrayRef<Binding> bindings, FileState &file) {
  SmallVector<StringRef> unset;
  for (auto [parameter, binding] :
       llvm::zip_equal(signature.parameters, bindings))
    if (binding.empty())
      unset.push_back(parameter.name);
  for (const Member &member : args.members()) {
    auto isNamed = [&](const Parameter &parameter) {
      return sameName(parameter.name, member.first);
    };
    std::string meant = hintForName(member.first, unset);
    if (!meant.empty() && llvm::none_of(signature.parameters, isNamed))
      file.warnOnce("arg " + member.first, [&] {
        return "field " + quote(args.pathTo(member.first)) +
               " sets no parameter" + meant;
      });
  }
}

static Expected<std::vector<size_t>> matchOutputs(const Fields &outputs,
                                                  const Signature &signature,
                                                  FileState &file) {
  // The last result may stand for many. If not, the compiler refuses them.
  if (outputs.members().size() > signature.results.size()) {
    std::vector<size_t> places(outputs.members().size());
    std::iota(places.begin(), places.end(), 0);
    return places;
  }
  std::vector<Slot> slots;
  slots.reserve(signature.results.size());
  for (const std::string &name : signature.results)
    slots.push_back({name});
  return matchNames(outputs, slots, signature.name, file);
}

static Error readOutputs(Fields &fields, const Signature &signature,
                         FileState &file, Workload &workload,
                         llvm::StringMap<Term> &names) {
  DeclaredOutput common;
  KB_TRY(readTolerances(fields, common));
  if (workload.expectError.empty())
    KB_TRY(fields.require("outputs").takeError());
  KB_ASSIGN(Fields outputs, fields.child("outputs"));
  KB_ASSIGN(auto places, matchOutputs(outputs, signature, file));

  std::map<size_t, DeclaredOutput> byPlace;
  for (auto [member, place] : llvm::zip_equal(outputs.members(), places)) {
    KB_ASSIGN(Fields tensor,
              Fields::of(member.second, outputs.pathTo(member.first)));
    common.name = member.first;
    KB_ASSIGN(byPlace[place], readOutput(tensor, common, file));
    names["shapes." + member.first] = byPlace[place].shape;
  }
  Graph &graph = workload.graph;
  for (auto &[place, output] : byPlace) {
    graph.nodes[0].results.resize(place + 1);
    graph.nodes[0].results[place] = output.dtype;
    graph.results.push_back(graph.inputs.size() + place);
    workload.outputs.push_back(std::move(output));
  }
  return Error::success();
}

Error reader::readCall(Fields &fields, const Signature &signature,
                       FileState &file, Workload &workload,
                       llvm::StringMap<Term> &names) {
  KB_TRY(fields.require("inputs").takeError());
  KB_ASSIGN(Fields inputs, fields.child("inputs"));
  KB_ASSIGN(Fields attrs, fields.child("attrs"));
  KB_ASSIGN(Fields args, fields.child("args"));
  KB_ASSIGN(std::vector<Binding> bindings,
            bindInputs(inputs, attrs, args, signature, file, names));
  KB_ASSIGN(auto others, bindValues(attrs, args, signature, bindings));
  warnOfArgs(args, signature, bindings, file);
  KB_TRY(
      buildCall(signature, std::move(bindings), std::move(others), workload));
  return readOutputs(fields, signature, file, workload, names);
}
