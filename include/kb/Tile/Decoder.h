// Multiplies by an operand A whose tile in shared memory holds codes. Its body
// decodes them in registers, between the load and the multiply:
//
//   Decoder decoder(out, {operand}, origin, /*isRagged=*/false);
//   decoder.prefetch(layout, 0, 256);   // before the tile is awaited
//   decoder.multiply(type, {codes}, b, 0, 256, sums);
//
// Two operands that are packed alike can share the fragments. Each has its own
// tile, and a fragment has eight rows of the first above the same of the
// second.

#ifndef KB_TILE_DECODER_H
#define KB_TILE_DECODER_H

#include "kb/Analysis/Codes.h"
#include "kb/Tile/Mma.h"
#include "kb/Tile/TileCopy.h"

namespace kb::tile {

class Decoder {
public:
  /// `origin` counts terms. If the tile `isRagged`, it may pass the end of k.
  Decoder(KernelEmitter &out, ArrayRef<Operand> operands, Origin origin,
          bool isRagged);

  /// Starts the small reads for `depth` terms of the tile, from `first` on.
  void prefetch(const FragmentLayout &layout, const Index &first,
                int64_t depth);
  /// Adds the product over those terms, by mma.sync.
  void multiply(kbt::MmaType type, ArrayRef<TileRef> a, const TileRef &b,
                const Index &first, int64_t depth, Fragments &sums);
  /// Those terms as the registers of A, in their order, for one fragment down.
  Values registersOf(ArrayRef<TileRef> a, const FragmentLayout &layout,
                     int64_t first, int64_t depth);

private:
  /// One of an operand's tile.
  struct Row {
    size_t operand;
    Index index;
  };

  /// As `FragmentLayout::ownRow`.
  Row ownRow(const FragmentLayout &layout, int64_t i) const;
  /// The terms in 4 bytes of codes.
  int64_t perWord() const { return 4 / byteWidth(codeType) * codes.pack; }
  Evaluation evaluate(const Row &row, ArrayRef<Index> terms);
  Values decode(const Row &row, ArrayRef<Index> terms, Values stored);
  Values decodeWord(const Row &row, const Index &first, Value word);
  Values loadWords(kbt::MmaType type, ArrayRef<TileRef> a, const Index &row,
                   const Index &code);
  Values loadPairs(const TileRef &b, const Index &column, const Index &first);
  Value withoutTail(Value pair, const Index &first);

  KernelEmitter &out;
  SmallVector<Operand, 2> operands;
  /// Of each operand, and of the first.
  Values codeTensors;
  Codes codes;
  Type codeType;
  Origin origin;
  bool isRagged;
  /// By their first address and their terms. Pieces take each three times.
  llvm::DenseMap<std::pair<Value, int64_t>, Values> loaded;
};

} // namespace kb::tile

#endif // KB_TILE_DECODER_H
