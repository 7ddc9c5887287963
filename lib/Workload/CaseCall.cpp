// Published files often depart from an operator's own names. So names are
// compared loosely, those left over take the places left over, and what is
// still missing is sought in `attrs` and `args`.

#include "CaseCall.h"

#include "CaseTensor.h"
#include "Operators.h"
#include "Text.h"

#include <cmath>
#include <numeric>

using namespace kb;
using namespace kb::reader;

using Kind = Parameter::Kind;
using Member = Json::object_t::value_type;

/// Takes 2.0 for 2, but -0.0 stays a float.
static std::optional<int64_t> asIntegerAttr(const Json &value) {
  if (value.is_boolean())
    return value.get<bool>() ? 1 : 0;
  if (!value.is_number() ||
      (value.is_number_float() && value.get<double>() == 0 &&
       std::signbit(value.get<double>())))
    return std::nullopt;
  return asInt64(value);
}

Expected<AttrValue> reader::readAttr(const Json &value,
                                     const std::string &path) {
  if (value.is_null())
    return AttrValue();
  if (std::optional<int64_t> integer = asIntegerAttr(value))
    return AttrValue(*integer);
  if (value.is_string())
    if (std::optional<int64_t> integer = asInt64(value))
      return AttrValue(*integer);
  if (std::optional<double> number = asNumber(value))
    return AttrValue(*number);
  if (value.is_string())
    return AttrValue(value.get<std::string>());
  if (value.is_array()) {
    std::vector<int64_t> integers;
    std::vector<double> numbers;
    for (const Json &item : value) {
      if (auto integer = item.is_string() ? asInt64(item) : asIntegerAttr(item))
        integers.push_back(*integer);
      if (std::optional<double> number = asNumber(item))
        numbers.push_back(*number);
    }
    if (integers.size() == value.size())
      return AttrValue(std::move(integers));
    if (numbers.size() == value.size())
      return AttrValue(std::move(numbers));
  }
  return wrongField(path, value, "a number, a string or a list of numbers");
}

template <typename Decode>
static AttrValue decodeAll(const TensorSpec &spec, StringRef bytes,
                           Decode decode) {
  std::vector<decltype(decode(spec.dtype, nullptr))> values;
  for (size_t at = 0; at < bytes.size(); at += byteWidth(spec.dtype))
    values.push_back(decode(spec.dtype, bytes.data() + at));
  if (spec.shape.empty())
    return values.front();
  return values;
}

Expected<AttrValue> reader::toConstant(const FilledTensor &tensor,
                                       const std::string &path,
                                       FileState &file) {
  const auto &[spec, fill] = tensor;
  int64_t count = spec.numElements();
  if (fill.isRandom() && count > 0)
    return invalid("field {0} decides a shape, so its fill must not be random",
                   quote(path));
  if (count > kMaxConstantElements || spec.shape.size() > 1)
    return invalid("field {0} is {1}, must have at most one axis and {2} "
                   "elements",
                   quote(path + ".shape"), toString(spec.shape),
                   kMaxConstantElements);
  KB_TRY(file.hold(count));
  std::string bytes(count * byteWidth(spec.dtype), '\0');
  if (count > 0)
    generateFill(fill, spec, 0, count, bytes.data());
  return isFloat(spec.dtype) ? decodeAll(spec, bytes, decodeElement)
                             : decodeAll(spec, bytes, decodeInteger);
}

static const Member *findFolded(const Fields &fields, StringRef name) {
  std::string folded = foldName(name);
  for (const Member &member : fields.members())
    if (foldName(member.first) == folded)
      return &member;
  return nullptr;
}

namespace {
/// A parameter or a result, as the matching of names sees it.
struct Slot {
  StringRef name;
  /// Whether it takes a tensor of another name, and whether it takes all such.
  bool open = true;
  bool variadic = false;
};
} // namespace

/// The slot of each of `tensors`.
static Expected<std::vector<size_t>>
matchNames(const Fields &tensors, std::vector<Slot> slots, StringRef op) {
  std::vector<size_t> places;
  std::vector<StringRef> takenBy(slots.size());
  for (const auto &[name, value] : tensors.members()) {
    size_t place =
        llvm::find_if(slots,
                      [folded = foldName(name)](const Slot &slot) {
                        return !slot.variadic && foldName(slot.name) == folded;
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
  for (auto [member, place] : llvm::zip_equal(tensors.members(), places)) {
    if (place < slots.size())
      continue;
    auto slot = llvm::find_if(slots, [](const Slot &s) { return s.open; });
    if (slot == slots.end())
      return invalid("field {0} is one more than {1} has",
                     quote(tensors.pathTo(member.first)), op);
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
                      (findFolded(attrs, name) || findFolded(args, name)));
    slots.push_back({name, !elsewhere, kind == Kind::TensorList});
  }
  KB_ASSIGN(auto places, matchNames(inputs, slots, signature.name));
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
    const Member *attr = findFolded(attrs, parameter.name);
    if (attr && !binding.empty())
      return invalid("field {0} is also given in 'inputs'",
                     quote(attrs.pathTo(attr->first)));
    const Member *member = attr ? attr : findFolded(args, parameter.name);
    if (!member || !binding.empty())
      continue;
    used.push_back(member);
    KB_ASSIGN(
        binding.value,
        readAttr(member->second, (attr ? attrs : args).pathTo(member->first)));
    // As an operand, 1.0 promotes integers where 1 does not.
    if (parameter.kind == Kind::Tensor && member->second.is_number_float())
      binding.value = member->second.get<double>();
  }
  std::map<std::string, AttrValue> others;
  for (const Member &member : attrs.members()) {
    if (llvm::is_contained(used, &member))
      continue;
    for (const Member *other : used)
      if (foldName(other->first) == foldName(member.first))
        return invalid("fields {0} and {1} name the same attribute",
                       quote(attrs.pathTo(other->first)),
                       quote(attrs.pathTo(member.first)));
    KB_ASSIGN(others[member.first],
              readAttr(member.second, attrs.pathTo(member.first)));
  }
  return others;
}

static Expected<std::vector<size_t>> matchOutputs(const Fields &outputs,
                                                  const Signature &signature) {
  // A signature does not say whether its last result stands for many, so the
  // compiler is the one to refuse too many.
  if (outputs.members().size() > signature.results.size()) {
    std::vector<size_t> places(outputs.members().size());
    std::iota(places.begin(), places.end(), 0);
    return places;
  }
  std::vector<Slot> slots;
  slots.reserve(signature.results.size());
  for (const std::string &name : signature.results)
    slots.push_back({name});
  return matchNames(outputs, slots, signature.name);
}

static Error readOutputs(Fields &fields, const Signature &signature,
                         FileState &file, Workload &workload,
                         llvm::StringMap<Term> &names) {
  DeclaredOutput common;
  KB_TRY(readTolerances(fields, common));
  if (workload.expectError.empty())
    KB_TRY(fields.require("outputs").takeError());
  KB_ASSIGN(Fields outputs, fields.child("outputs"));
  KB_ASSIGN(auto places, matchOutputs(outputs, signature));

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
  KB_TRY(
      buildCall(signature, std::move(bindings), std::move(others), workload));
  return readOutputs(fields, signature, file, workload, names);
}
