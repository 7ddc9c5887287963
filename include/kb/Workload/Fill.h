// What a tensor holds: a description of its elements, and their generation on
// the host.

#ifndef KB_WORKLOAD_FILL_H
#define KB_WORKLOAD_FILL_H

#include "kb/Support/Tensor.h"

#include <string>
#include <vector>

namespace kb {

/// A fill belongs to one tensor, whose dtype and shape complete its meaning.
/// Below, `i` is an element's position in logical row-major order.
struct Fill {
  enum class Kind : uint8_t {
    /// The three random kinds are only described here. The device generates
    /// them over the tensor's whole storage, with the service of the same name.
    Uniform, ///< `offset + scale * u`, u in [0, 1)
    Normal,  ///< `offset + scale * z`
    Integer, ///< Uniform in [min, min + range); a `bool` has min 0, range 2.

    Values,    ///< `values`, repeated: a full list, a cycle or a constant.
    LinearMod, ///< `offset + scale * ((i * step + phase) mod modulus)`
    Linspace,  ///< From `start` to `end`, both included.
    Wave,      ///< `offset + scale * (sin(i * sinStep) + cos(i * cosStep)) / 2`
  };
  Kind kind = Kind::Uniform;

  /// The stream: the file's seed mixed with the input's place in the case.
  uint64_t seed = 0;
  double offset = 0;
  double scale = 1;
  int64_t min = 0;
  uint64_t range = 1;

  /// Elements in the tensor's dtype, as bytes. A `bool` keeps its byte, so a
  /// file can hold a true that is not 1.
  std::string values;
  int64_t modulus = 1;
  int64_t step = 1;
  int64_t phase = 0;
  double start = 0;
  double end = 0;
  double sinStep = 0;
  double cosStep = 0;

  bool isRandom() const { return kind <= Kind::Integer; }
  bool operator==(const Fill &) const = default;
};

/// The stream of the input at `place`, counted from 0, whose seed is `seed`.
uint64_t streamSeed(int64_t seed, unsigned place);

/// Writes the logical elements [first, first + count) of a fill that is not
/// random to `out`, side by side, in `spec.dtype`. Strides are the caller's.
void generateFill(const Fill &fill, const TensorSpec &spec, int64_t first,
                  int64_t count, void *out);

/// Writes one element. A float is rounded once, to nearest even. An integer is
/// truncated and saturated, and NaN becomes 0.
void encodeElement(DType dtype, double value, void *out);
/// Likewise, but an integer wraps.
void encodeInteger(DType dtype, int64_t value, void *out);
/// A `bool` gives 0 or 1, and a 64-bit integer may be rounded.
double decodeElement(DType dtype, const void *element);
/// Of an element that is no float.
int64_t decodeInteger(DType dtype, const void *element);
/// The shortest text that tells this element from its neighbours.
std::string formatElement(DType dtype, const void *element);

struct FilledTensor {
  TensorSpec spec;
  Fill fill;

  bool operator==(const FilledTensor &) const = default;
};

} // namespace kb

#endif // KB_WORKLOAD_FILL_H
