// Typed access to the JSON of a case file. Each error names its field by the
// path from the case, such as 'inputs.x.shape'.

#ifndef KB_LIB_WORKLOAD_FIELDS_H
#define KB_LIB_WORKLOAD_FIELDS_H

#include "Element.h"
#include "Json.h"
#include "kb/Workload/Reader.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"

namespace kb::reader {

using Member = Json::object_t::value_type;

/// What the cases of one file share.
class FileState {
public:
  /// Begins the warnings: the file, and the case that is being read.
  std::string where;
  std::vector<std::string> warnings;
  llvm::StringMap<const Json *> fixtures;

  /// Says nothing where `topic` has had its warning.
  void warnOnce(StringRef topic, llvm::function_ref<std::string()> message);
  /// Counts elements that are held in memory. Many cases can refer to one long
  /// list, so the file's size does not bound them.
  Error hold(int64_t elements);

private:
  llvm::StringSet<> topics;
  int64_t held = 0;
};

/// An integer may be written 512, 512.0 or "512".
std::optional<WideInteger> asInteger(const Json &value);
std::optional<int64_t> asInt64(const Json &value);
/// A number, or one of the strings "NaN", "Infinity" and "-Infinity".
std::optional<double> asNumber(const Json &value);

/// Gives "field 'path' is value, must be `needed`".
Error wrongField(const llvm::Twine &path, const Json &value,
                 const llvm::Twine &needed);

/// For a word that kb does not know, which is `Unsupported`. `meant` is a hint.
Error unknownChoice(StringRef path, StringRef word, StringRef meant);

/// An object that remembers which keys were asked for, and so can tell which
/// are left over. A member that is null counts as absent.
class Fields {
public:
  /// `path` is empty for a case or a file.
  static Expected<Fields> of(const Json &value, std::string path);

  std::string pathTo(StringRef key) const;
  const Json::object_t &members() const { return *object; }

  /// A key may differ as `sameName` allows.
  const Json *find(StringRef key);
  /// The same, but it does not count as asked for.
  const Member *findMember(StringRef key) const;
  /// Fails if a key that nothing asked for is close to `key`.
  Error refuseMisspelt(StringRef key) const;
  Expected<const Json *> require(StringRef key);
  /// Marks keys that mean nothing to kb.
  void ignore(ArrayRef<StringRef> keys);

  /// With no `fallback`, the key is required. Numbers are finite.
  Expected<double> number(StringRef key, std::optional<double> fallback = {});
  Expected<int64_t> integer(StringRef key,
                            std::optional<int64_t> fallback = {});
  Expected<std::string> text(StringRef key,
                             std::optional<StringRef> fallback = {});
  Expected<Shape> integers(StringRef key);
  /// An absent object is an empty one.
  Expected<Fields> child(StringRef key);

  /// Warns of each key that nothing asked for. `related` has the keys that such
  /// an object takes under other conditions.
  void warnOfOthers(FileState &file, ArrayRef<StringRef> related = {}) const;

private:
  Fields(const Json::object_t &object, std::string path)
      : object(&object), path(std::move(path)) {}

  const Json::object_t *object;
  std::string path;
  SmallVector<StringRef, 16> asked;
};

} // namespace kb::reader

#endif // KB_LIB_WORKLOAD_FIELDS_H
