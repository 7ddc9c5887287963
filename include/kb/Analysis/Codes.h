// A factor that is decoded from a tensor of narrower codes. Here a byte of `q`
// holds two terms, so `pack` is 2:
//
//   ((q[n, k / 2] >> k % 2 * 4 & 15) - 8) * scale[n, k / 128]
//
// An f32 that the body cuts into pieces (see kb/Emit/Pieces.h) is the code of
// three terms, which lie a run apart.

#ifndef KB_ANALYSIS_CODES_H
#define KB_ANALYSIS_CODES_H

#include "kb/Analysis/Access.h"

namespace kb {

struct Codes {
  /// It reads each element at its first term.
  ReadOp read;
  int64_t pack = 1;
  /// How far apart the terms of one element are.
  int64_t run = 1;

  /// Along k: the first term of an element, and the element of a term.
  Index termOf(const Index &element) const {
    return element / run * (pack * run) + element % run;
  }
  Index elementOf(const Index &term) const {
    return term / (pack * run) * run + term % run;
  }

  /// `element` is in the body of a sum. Null unless it has from 2 to 8 bits of
  /// codes for each term, or is cut into pieces.
  static std::optional<Codes> of(Value element);
};

/// Whether codes can be of this type: an integer, or a float of 8 bits.
bool holdsCodes(Type tensorOrElement);

/// The largest read of such a type that moves along every axis that `element`
/// does, or null.
ReadOp codeReadOf(Value element);

} // namespace kb

#endif // KB_ANALYSIS_CODES_H
