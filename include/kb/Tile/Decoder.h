// Multiplies by an operand A whose tile in shared memory holds codes. Its body
// decodes them in registers, between the load and the multiply:
//
//   Decoder decoder(out, operand, origin, /*isRagged=*/false);
//   decoder.prefetch(layout, 0, 256);   // before the tile is awaited
//   decoder.multiply(type, codes, b, 0, 256, sums);

#ifndef KB_TILE_DECODER_H
#define KB_TILE_DECODER_H

#include "kb/Analysis/Codes.h"
#include "kb/Tile/Mma.h"
#include "kb/Tile/TileCopy.h"

namespace kb::tile {

class Decoder {
public:
  /// `origin` counts terms. If the tile `isRagged`, it may pass the end of k.
  Decoder(KernelEmitter &out, Operand operand, Origin origin, bool isRagged);

  /// Starts the small reads for `depth` terms of the tile, from `first` on.
  void prefetch(const FragmentLayout &layout, const Index &first,
                int64_t depth);
  /// Adds the product over those terms, by mma.sync.
  void multiply(kbt::MmaType type, const TileRef &a, const TileRef &b,
                const Index &first, int64_t depth, Fragments &sums);
  /// Those terms as the registers of A, in their order, for one fragment down.
  Values registersOf(const TileRef &a, const FragmentLayout &layout,
                     int64_t first, int64_t depth);

private:
  /// The terms in 4 bytes of codes.
  int64_t perWord() const { return 4 / byteWidth(codeType) * codes.pack; }
  Evaluation evaluate(const Index &row, ArrayRef<Index> terms);
  Values decode(const Index &row, ArrayRef<Index> terms, Values stored);
  Values decodeWord(const Index &row, const Index &first, Value word);
  Values loadPairs(const TileRef &b, const Index &column, const Index &first);
  Value withoutTail(Value pair, const Index &first);

  KernelEmitter &out;
  Operand operand;
  Codes codes;
  Type codeType;
  Origin origin;
  bool isRagged;
  /// By their first address and their terms. Pieces take each three times.
  llvm::DenseMap<std::pair<Value, int64_t>, Values> loaded;
};

} // namespace kb::tile

#endif // KB_TILE_DECODER_H
