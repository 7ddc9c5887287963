// Splits a file of definitions into tokens.

#ifndef KB_LIB_OPS_NOTATION_LEXER_H
#define KB_LIB_OPS_NOTATION_LEXER_H

#include "Source.h"

#include <vector>

namespace kb::notation {

struct Token {
  enum class Kind : uint8_t { Name, Number, Mark, End };
  Kind kind;
  StringRef text;
};

/// The last token is `End`, which stands just after the one before it.
Expected<std::vector<Token>> tokenize(const Source &source);

} // namespace kb::notation

#endif // KB_LIB_OPS_NOTATION_LEXER_H
