// The tools lie in the library, so that an install holds MLIR once and plugins
// share the tools' copy of it.

#ifndef KB_COMPILER_TOOLS_H
#define KB_COMPILER_TOOLS_H

namespace kb {

int runOptMain(int argc, char **argv);
int runLspMain(int argc, char **argv);

} // namespace kb

#endif // KB_COMPILER_TOOLS_H
