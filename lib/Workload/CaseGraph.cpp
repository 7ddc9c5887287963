// Reads the key `graph` of a case: several calls that pass values by name.

#include "CaseCall.h"

#include "CaseTensor.h"
#include "CaseValue.h"
#include "kb/Support/Limits.h"
#include "kb/Support/Words.h"

using namespace kb;
using namespace kb::reader;

using Kind = Parameter::Kind;

static Expected<SmallVector<StringRef>> readNames(Fields &node, StringRef key) {
  KB_ASSIGN(const Json *list, node.require(key));
  if (!list->is_array() || list->size() > kMaxOperands ||
      !llvm::all_of(*list, [](const Json &name) { return name.is_string(); }))
    return wrongField(
        node.pathTo(key), *list,
        llvm::formatv("a list of at most {0} names", kMaxOperands));
  SmallVector<StringRef> names;
  for (const Json &name : *list)
    names.push_back(name.get_ref<const std::string &>());
  return names;
}

namespace {
/// An input becomes one of the graph only if a node takes it as a tensor, so
/// values get their numbers once all nodes are read.
class GraphReader {
public:
  GraphReader(OperatorIndex &operators, FileState &file, Workload &workload)
      : operators(operators), file(file), workload(workload) {}

  Error read(Fields &fields, llvm::StringMap<Term> &names) {
    KB_TRY(readInputs(fields, names));
    KB_ASSIGN(const Json *nodes, fields.require("graph"));
    if (!nodes->is_array() || nodes->empty() || nodes->size() > kMaxNodes)
      return wrongField("graph", *nodes,
                        llvm::formatv("a list of 1 to {0} nodes", kMaxNodes));
    for (size_t i = 0; i < nodes->size(); ++i) {
      KB_ASSIGN(Fields node,
                Fields::of((*nodes)[i], llvm::formatv("graph[{0}]", i)));
      KB_TRY(readNode(node));
    }
    KB_TRY(readOutputs(fields, names));
    dropUnusedInputs();
    return Error::success();
  }

private:
  Error readInputs(Fields &fields, llvm::StringMap<Term> &names) {
    KB_TRY(fields.require("inputs").takeError());
    KB_ASSIGN(Fields all, fields.child("inputs"));
    for (const auto &[name, json] : all.members()) {
      KB_ASSIGN(Fields one, Fields::of(json, all.pathTo(name)));
      KB_ASSIGN(FilledTensor tensor, readInput(one, inputs.size(), file));
      names["shapes." + name] = tensor.spec.shape;
      numbers[name] = valueCount++;
      inputs.push_back({name, std::move(tensor)});
    }
    return Error::success();
  }

  Error readNode(Fields &fields) {
    KB_ASSIGN(std::string op, fields.text("op"));
    OperatorChoice choice = operators.choose(op);
    const Signature *signature = choice.signature;
    if (!signature)
      return makeError(choice.failure);
    Node node{.op = signature->name};
    KB_ASSIGN(Fields attrs, fields.child("attrs"));
    for (const auto &[name, json] : attrs.members()) {
      auto parameter =
          llvm::find_if(signature->parameters, [&](const Parameter &each) {
            return each.name == name;
          });
      KB_ASSIGN(node.attrs[name],
                parameter == signature->parameters.end()
                    ? readAttr(json, attrs.pathTo(name))
                    : readArgument(*parameter, json, attrs.pathTo(name)));
    }
    KB_TRY(bindInputs(fields, *signature, node));

    KB_ASSIGN(auto results, readNames(fields, "outputs"));
    if (results.empty())
      return invalid("field {0} is empty", quote(fields.pathTo("outputs")));
    for (StringRef name : results) {
      if (!name.empty() && !numbers.try_emplace(name, valueCount).second)
        return invalid("field {0} has the name {1}, which is taken",
                       quote(fields.pathTo("outputs")), quote(name));
      origins.emplace_back(workload.graph.nodes.size(), node.results.size());
      node.results.emplace_back();
      ++valueCount;
    }
    workload.graph.nodes.push_back(std::move(node));
    fields.warnOfOthers(file);
    return Error::success();
  }

  /// The names go, in order, to the inputs that `attrs` has not set.
  Error bindInputs(Fields &fields, const Signature &signature, Node &node) {
    KB_ASSIGN(auto names, readNames(fields, "inputs"));
    std::string path = fields.pathTo("inputs");
    ArrayRef<StringRef> rest = names;
    for (const Parameter &parameter : signature.parameters) {
      if (parameter.kind == Kind::Attribute ||
          node.attrs.contains(parameter.name))
        continue;
      size_t count = parameter.kind == Kind::TensorList ? rest.size() : 1;
      for (StringRef name : rest.take_front(count))
        KB_TRY(bind(parameter, name, path, node));
      rest = rest.drop_front(std::min(count, rest.size()));
    }
    if (!rest.empty())
      return invalid("field {0} has {1} more than {2} takes", quote(path),
                     rest.size(), signature.name);
    return Error::success();
  }

  Error bind(const Parameter &parameter, StringRef name,
             const std::string &path, Node &node) {
    if (name.empty() && parameter.kind != Kind::TensorList) {
      node.attrs[parameter.name] = std::monostate();
      return Error::success();
    }
    auto found = numbers.find(name);
    if (found == numbers.end())
      return invalid("field {0} has {1}, which is neither an input nor an "
                     "earlier node's output{2}",
                     quote(path), quote(name), hintAmong(name, numbers));
    unsigned number = found->second;
    bool isInput = number < inputs.size();
    if (parameter.kind != Kind::Constant) {
      node.operands.push_back(number);
      if (isInput)
        inputs[number].used = true;
      return Error::success();
    }
    if (!isInput)
      return unsupported("{0} of {1} decides a shape, and is computed by "
                         "another node",
                         quote(parameter.name), node.op);
    KB_ASSIGN(node.attrs[parameter.name],
              toConstant(inputs[number].tensor, "inputs." + name.str(), file));
    return Error::success();
  }

  Error readOutputs(Fields &fields, llvm::StringMap<Term> &names) {
    DeclaredOutput common;
    KB_TRY(readTolerances(fields, common));
    KB_ASSIGN(Fields all, fields.child("outputs"));
    if (all.members().empty() && workload.expectError.empty())
      return invalid("field 'outputs' must have at least one tensor");
    for (const auto &[name, json] : all.members()) {
      auto found = numbers.find(name);
      if (found == numbers.end() || found->second < inputs.size())
        return invalid("field {0} is no node's output{1}",
                       quote(all.pathTo(name)),
                       found == numbers.end() ? hintAmong(name, numbers) : "");
      KB_ASSIGN(Fields one, Fields::of(json, all.pathTo(name)));
      common.name = name;
      KB_ASSIGN(DeclaredOutput output, readOutput(one, common, file));
      names["shapes." + name] = output.shape;
      auto [node, place] = origins[found->second - inputs.size()];
      workload.graph.nodes[node].results[place] = output.dtype;
      workload.graph.results.push_back(found->second);
      workload.outputs.push_back(std::move(output));
    }
    return Error::success();
  }

  void dropUnusedInputs() {
    Graph &graph = workload.graph;
    std::vector<unsigned> kept;
    for (Input &input : inputs) {
      kept.push_back(graph.inputs.size());
      if (!input.used)
        continue;
      graph.inputs.push_back({input.name, std::move(input.tensor.spec)});
      workload.fills.push_back(std::move(input.tensor.fill));
    }
    auto renumber = [&](unsigned &number) {
      number = number < kept.size()
                   ? kept[number]
                   : number - kept.size() + graph.inputs.size();
    };
    for (Node &node : graph.nodes)
      llvm::for_each(node.operands, renumber);
    llvm::for_each(graph.results, renumber);
  }

  struct Input {
    std::string name;
    FilledTensor tensor;
    bool used = false;
  };

  OperatorIndex &operators;
  FileState &file;
  Workload &workload;
  std::vector<Input> inputs;
  /// For each value after the inputs: its node, and its place in the results.
  std::vector<std::pair<size_t, size_t>> origins;
  llvm::StringMap<unsigned> numbers;
  unsigned valueCount = 0;
};
} // namespace

Error reader::readGraph(Fields &fields, OperatorIndex &operators,
                        FileState &file, Workload &workload,
                        llvm::StringMap<Term> &names) {
  return GraphReader(operators, file, workload).read(fields, names);
}
