// Stops short of the registry, which keeps every operator for good.

#include "Targets.h"

#include "../lib/Ops/Notation/Syntax.h"
#include "kb/Support/Text.h"

using namespace kb;

static Error parseAndCheck(StringRef text) {
  notation::Source source(text, "fuzz.kb");
  KB_ASSIGN(auto operators, notation::parse(source));
  for (notation::Operator &op : operators)
    KB_TRY(notation::check(op, source));
  return Error::success();
}

void fuzz::checkNotation(StringRef bytes) {
  std::optional<std::string> text = llvm::expectedToOptional(decodeText(bytes));
  if (Error error = text ? parseAndCheck(*text) : Error::success())
    require(StringRef(takeFailure(std::move(error)).message)
                .starts_with("fuzz.kb:"),
            "a mistake has a place");
}
