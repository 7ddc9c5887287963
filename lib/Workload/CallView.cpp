#include "CallView.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <cmath>

using namespace kb;
using namespace kb::reader;

StringRef CallView::atenName() const {
  StringRef op = graph.nodes.size() == 1 ? StringRef(graph.nodes[0].op) : "";
  return op.consume_front("aten.") ? op.split('.').first.rtrim('_') : "";
}

std::optional<size_t> CallView::find(StringRef input) const {
  for (auto [place, each] : llvm::enumerate(graph.inputs))
    if (each.name == input)
      return place;
  return std::nullopt;
}

Shape CallView::shape(StringRef input) const {
  std::optional<size_t> place = find(input);
  return place ? graph.inputs[*place].spec.shape : Shape();
}

int64_t CallView::size(StringRef input, int64_t axis) const {
  Shape sizes = shape(input);
  auto rank = static_cast<int64_t>(sizes.size());
  return axis < -rank || axis >= rank ? 0 : sizes[(axis + rank) % rank];
}

Shape CallView::integers(const std::string &name) const {
  auto found = graph.nodes[0].attrs.find(name);
  if (found == graph.nodes[0].attrs.end())
    return {};
  // A spreadsheet writes 2 as 2.0.
  auto whole = [](double real) {
    return std::abs(real) < 0x1p63 ? static_cast<int64_t>(real) : 0;
  };
  const AttrValue &value = found->second;
  if (const auto *list = std::get_if<std::vector<int64_t>>(&value))
    return {list->begin(), list->end()};
  if (const auto *list = std::get_if<std::vector<double>>(&value))
    return Shape(llvm::map_range(*list, whole));
  if (const auto *real = std::get_if<double>(&value))
    return {whole(*real)};
  const auto *one = std::get_if<int64_t>(&value);
  return one ? Shape{*one} : Shape();
}

int64_t CallView::integer(const std::string &name, int64_t otherwise) const {
  Shape values = integers(name);
  return values.empty() ? otherwise : values.front();
}

bool reader::isAmong(StringRef word, StringRef words) {
  return llvm::is_contained(llvm::split(words, ' '), word);
}
