// kb-opt lies in the library, which its plugins link to.

#ifndef KB_COMPILER_OPTMAIN_H
#define KB_COMPILER_OPTMAIN_H

namespace kb {

int runOptMain(int argc, char **argv);

} // namespace kb

#endif // KB_COMPILER_OPTMAIN_H
