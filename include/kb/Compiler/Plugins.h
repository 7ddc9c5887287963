// A user's passes: the libraries that hold them, and where they stand in the
// pipeline. This header is free of MLIR.

#ifndef KB_COMPILER_PLUGINS_H
#define KB_COMPILER_PLUGINS_H

#include "kb/Compiler/Compiler.h"

namespace kb {

/// Registers the passes of an MLIR pass plugin, for the rest of the process.
Error loadPassPlugin(StringRef path);

/// Of the contents of all plugins that are loaded; empty if none is.
std::string pluginsDigest();

/// One of the stages that are IR, by its name.
std::optional<Stage> parseIrStage(StringRef name);

enum class Side : uint8_t { Before, After };
/// "before" or "after".
StringRef toString(Side side);

/// Passes in MLIR's syntax, and the stage whose own passes they stand beside.
struct AddedPasses {
  Side side = Side::After;
  Stage stage = Stage::Op;
  std::string passes;

  /// From "kb=my-pass,cse". The passes must be registered.
  static Expected<AddedPasses> parse(Side side, StringRef text);
  /// The inverse.
  std::string format() const;
};

/// A module carries its added passes as an attribute, until they have run. So
/// they are part of each key that is made of its text, or of a kernel's.
Expected<GraphModule> withPasses(const GraphModule &module,
                                 ArrayRef<AddedPasses> added);

} // namespace kb

#endif // KB_COMPILER_PLUGINS_H
