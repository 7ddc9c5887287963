// Writes a Program's buffers, kernels and launches as tables of C. The code
// that follows them is the same in every export: Loading.inc and Running.inc.

#include "kb/Export/Export.h"

#include "CText.h"

#include "kb/Program/InPlace.h"
#include "kb/Runtime/Cuda/Driver.h"
#include "kb/Runtime/InstanceLayout.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/xxhash.h"

#include <cstring>

using namespace kb;
using llvm::formatv;
using Role = ProgramBuffer::Role;

/// Of the header's declarations and of the weights' file.
static constexpr uint32_t kFormatVersion = 1;

static constexpr llvm::StringLiteral kHeader =
#include "Header.inc"
    ;
static constexpr llvm::StringLiteral kSource =
#include "Tables.inc"

#include "Loading.inc"
#include "Running.inc"
    ;

namespace {

/// The file is "KBXW", the version (4 bytes), a hash of the weights' names and
/// layouts (8), and then what goes to the GPU: each weight's storage, padded.
struct Weights {
  static constexpr size_t kHeaderBytes = 16;

  Error add(unsigned index, const ProgramBuffer &buffer, StringRef elements);
  std::string header() const;

  std::string file = std::string(kHeaderBytes, 0);
  std::string layouts;
  std::map<unsigned, int64_t> offsets;
};

/// Rows of a C array, and the definitions that they point to.
struct Table {
  /// C has no empty arrays, so each ends in a row that nothing reads.
  std::string finish(const llvm::Twine &declaration) const {
    return (definitions + declaration + "[] = {\n" + rows + "    {0}};").str();
  }
  std::string definitions, rows;
};

} // namespace

Error Weights::add(unsigned index, const ProgramBuffer &buffer,
                   StringRef elements) {
  const TensorSpec &spec = buffer.spec;
  int64_t width = byteWidth(spec.dtype);
  if (!buffer.constant ||
      static_cast<int64_t>(elements.size()) != spec.numElements() * width)
    return invalid(
        "the weights of '{0}' must be all the elements of a constant",
        buffer.name);
  size_t start = file.size();
  offsets[index] = static_cast<int64_t>(start - kHeaderBytes);
  layouts += formatv("{0} {1} {2} {3} {4}\n", cString(buffer.name),
                     toString(spec.dtype), toString(spec.shape),
                     toString(spec.strides), spec.offset);
  file.resize(start + (spec.storageBytes() / 256 + 1) * 256);
  int64_t run = spec.isContiguous() ? spec.numElements() : 1;
  for (int64_t position = 0; position < spec.numElements(); position += run) {
    int64_t at = spec.offset, rest = position;
    for (size_t axis = spec.shape.size(); axis-- > 0; rest /= spec.shape[axis])
      at += rest % spec.shape[axis] * spec.strides[axis];
    std::memcpy(&file[start + at * width], elements.data() + position * width,
                run * width);
  }
  return Error::success();
}

std::string Weights::header() const {
  std::string bytes = "KBXW";
  bytes.resize(kHeaderBytes);
  llvm::support::endian::write32le(&bytes[4], kFormatVersion);
  llvm::support::endian::write64le(&bytes[8], llvm::xxh3_64bits(layouts));
  return bytes;
}

static ArrayRef<ProgramBuffer> boundOf(const Program &program) {
  return ArrayRef(program.buffers).take_front(program.numBound());
}

static StringRef roleOf(const ProgramBuffer &buffer) {
  if (buffer.role == Role::Input)
    return "input";
  return buffer.role == Role::Output ? "output" : "count";
}

static std::string shapeText(ArrayRef<Formula> formulas,
                             ArrayRef<int64_t> fixed, const Program &program) {
  return formulas.empty() ? toString(fixed)
                          : "[" + toString(formulas, program.sizes) + "]";
}

/// For the header's comment.
static std::string describeBuffers(const Program &program,
                                   const Weights &weights) {
  std::string text;
  for (auto [i, buffer] : llvm::enumerate(boundOf(program))) {
    const TensorSpec &spec = buffer.spec;
    text += formatv("\n//   {0}: {1} {2}, {3} {4}", i, roleOf(buffer),
                    cString(buffer.name), toString(spec.dtype),
                    shapeText(buffer.shape, spec.shape, program));
    if (!spec.isContiguous() || !buffer.shape.empty())
      text += ", strides " + shapeText(buffer.strides, spec.strides, program);
    if (buffer.padded)
      text += ", with storage for the largest sizes";
    if (spec.offset != 0)
      text += formatv(", offset {0}", spec.offset);
    if (buffer.constant)
      text += weights.offsets.contains(i) ? ", in the weights" : ", constant";
    if (buffer.replaces >= 0)
      text += formatv(", may replace {0}", buffer.replaces);
    if (buffer.countBuffer >= 0)
      text += formatv(", axis {0} cut by {1}", buffer.countAxis,
                      buffer.countBuffer);
  }
  for (auto [i, size] : llvm::enumerate(program.sizes))
    text += formatv("\n//   {0}: the size {1}, as (void *)(uintptr_t){1}: a "
                    "multiple of {2} from {3} to {4}",
                    program.numBound() + i, size.name, size.multiple, size.low,
                    size.high);
  return text;
}

static Table bufferTable(const Program &program, const Weights &weights) {
  Table table;
  for (auto [i, buffer] : llvm::enumerate(boundOf(program))) {
    const TensorSpec &spec = buffer.spec;
    auto weight = weights.offsets.find(i);
    table.rows += formatv(
        "    {{{0}, \"{1}\", (const int64_t[]){2}, (const int64_t[]){3}, {4}, "
        "{5}, KBX_{6}, {7}, {8}, {9}, {10}, {11}, {12}},\n",
        cString(buffer.name), toString(spec.dtype), cList(spec.shape),
        cList(spec.strides), spec.offset, spec.storageBytes(),
        roleOf(buffer).upper(), spec.shape.size(), buffer.countBuffer,
        buffer.countBuffer < 0 ? -1 : buffer.countAxis,
        static_cast<int>(buffer.constant), buffer.replaces,
        weight == weights.offsets.end() ? -1 : weight->second);
  }
  for (const SizeRange &size : program.sizes)
    table.rows += formatv(
        "    {{{0}, \"int64\", (const int64_t[]){1}, NULL, 0, "
        "0, KBX_SIZE, 0, -1, -1, 0, -1, -1},\n",
        cString(size.name), cList({size.low, size.high, size.multiple}));
  return table;
}

/// An expression of C, in which `s` has the steps of the sizes.
static std::string cFormula(const Formula &formula) {
  std::string text = "0";
  for (const Formula::Term &term : formula.terms) {
    text += " + " + std::to_string(term.factor);
    for (unsigned size : term.sizes)
      text += formatv(" * s[{0}]", size);
  }
  return text;
}

/// The cases of `is_empty`.
static std::string emptyCases(const Program &program) {
  std::string text;
  for (auto [i, buffer] : llvm::enumerate(boundOf(program)))
    if (!buffer.shape.empty() && !buffer.padded)
      text += formatv("\n  case {0}:\n    return {1} == 0;", i,
                      cFormula(productOf(buffer.shape)));
  return text;
}

static Table kernelTable(const Program &program) {
  Table table;
  for (auto [i, kernel] : llvm::enumerate(program.kernels)) {
    table.definitions += formatv("// {0}\n", cString(kernel.config));
    auto define = [&](StringRef kind, StringRef code) -> std::string {
      if (code.empty() || kernel.blocks == 0)
        return "NULL";
      table.definitions +=
          formatv("_Alignas(16) static const char {0}{1}[] ={2};\n", kind, i,
                  cLongString(code));
      return formatv("{0}{1}", kind, i);
    };
    std::string cubin = define("cubin", kernel.cubin), checks;
    std::string ptx = define("ptx", kernel.ptx);
    for (const std::string &check : kernel.checks)
      checks += cString(check) + ", ";
    table.rows +=
        formatv("    {{{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}, {8}, "
                "(const char *const[]){{{9}NULL}},\n",
                cString(kernel.name), cubin, ptx, kernel.blocks, kernel.threads,
                kernel.clusterBlocks, kernel.sharedBytes,
                static_cast<int>(kernel.waitsForEarlierBlocks),
                kernel.checks.size(), checks);
  }
  return table;
}

/// Adds what the map needs to `definitions`, under `name`.
static std::string mapOf(const KernelParam &param, const Program &program,
                         StringRef name, std::string &definitions) {
  if (param.kind != KernelParam::Kind::TensorMap)
    return "NULL";
  const TensorMapSpec &map = param.map;
  bool varies = !program.sizes.empty() && anyVaries(map.liveSizes);
  if (varies) {
    definitions += formatv(
        "static void {0}(const int64_t *s, uint64_t *sizes) {{\n", name);
    for (auto [axis, size] : llvm::enumerate(map.liveSizes))
      definitions +=
          formatv("  sizes[{0}] = (uint64_t)({1});\n", axis, cFormula(size));
    definitions += "}\n";
  }
  Shape steps(map.sizes.size(), 1);
  llvm::copy(map.steps, steps.begin() + 1);
  return formatv("&(const struct map){{{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}, "
                 "{8}, {9}, {10}, {11}, {12}}",
                 cuda::tensorMapType(map.dtype, map.roundsToTf32),
                 cuda::tensorMapSwizzle(map.swizzleBytes),
                 cuda::tensorMapPromotion(map), map.sizes.size(),
                 map.offsetBytes, cList(map.sizes), cList(map.strideBytes),
                 cList(map.box), cList(steps), static_cast<int>(map.isIm2col()),
                 cList(map.lower), cList(map.upper), varies ? name : "NULL");
}

static Table launchTable(const Program &program, const InstanceLayout &layout) {
  Table table;
  std::vector<bool> overlaps = overlappingLaunches(program);
  for (auto [i, launch] : llvm::enumerate(program.launches)) {
    const Kernel &kernel = program.kernels[launch.kernel];
    Table params;
    for (size_t k = 0; k < kernel.params.size() && kernel.blocks > 0; ++k) {
      InstanceLayout::Origin origin = layout.originOf(i, k);
      std::string map =
          mapOf(kernel.params[k], program, formatv("live{0}_{1}", i, k).str(),
                params.definitions);
      params.rows +=
          formatv("    {{{0}, {1}, {2}},\n", origin.buffer, origin.offset, map);
    }
    table.definitions +=
        params.finish("static const struct param params" + llvm::Twine(i)) +
        "\n";
    table.rows +=
        formatv("    {{{0}, {1}, {2}, {3}, params{4}},\n", launch.kernel,
                static_cast<int>(launch.setUp), static_cast<int>(overlaps[i]),
                kernel.params.size(), i);
  }
  return table;
}

static std::vector<ExportedFile> codeFiles(const Program &program,
                                           StringRef name) {
  std::vector<ExportedFile> files;
  for (auto [i, kernel] : llvm::enumerate(program.kernels))
    for (auto [ending, code] :
         {std::pair("ptx", &kernel.ptx), {"cubin", &kernel.cubin}})
      files.push_back({formatv("{0}.{1}.{2}", name, i, ending),
                       code->empty() ? std::nullopt : std::optional(*code)});
  return files;
}

Expected<std::vector<ExportedFile>>
kb::exportProgram(const Program &program, const ExportRequest &request) {
  const std::string &name = request.name;
  if (program.simulated)
    return invalid("the program was compiled for the simulator, not a GPU");
  KB_TRY(validate(program));
  KB_ASSIGN(Target target, Target::forArch(program.arch));
  Weights weights;
  for (const auto &[index, elements] : request.weights)
    KB_TRY(weights.add(index, program.buffers.at(index), elements));
  InstanceLayout layout(program);
  size_t mostParams = 0;
  for (const Kernel &kernel : program.kernels)
    mostParams = std::max(mostParams, kernel.params.size());
  bool hasSetUp = llvm::any_of(program.launches, std::mem_fn(&Launch::setUp));
  auto inPlace = llvm::to_vector_of<int64_t>(outputsUpdatedInPlace(program));
  inPlace.push_back(-1);

  using std::to_string;
  std::map<StringRef, std::string> values = {
      {"name", name},
      {"NAME", StringRef(name).upper()},
      {"title", cString(request.title)},
      {"version", to_string(kFormatVersion)},
      {"arch", target.arch},
      {"capability", to_string(target.capability)},
      {"only_that", target.hasWarpGroups() ? "1" : "0"},
      {"buffer_list", describeBuffers(program, weights)},
      {"num_buffers", to_string(program.numBound() + program.sizes.size())},
      {"num_sizes", to_string(program.sizes.size())},
      {"empty_cases", emptyCases(program)},
      {"num_kernels", to_string(program.kernels.size())},
      {"num_launches", to_string(program.launches.size())},
      {"num_error_words", to_string(layout.numErrorWords())},
      {"most_params", to_string(mostParams)},
      {"has_set_up", hasSetUp ? "1" : "0"},
      {"state_bytes", to_string(layout.stateBytes())},
      {"total_bytes", to_string(layout.totalBytes())},
      {"weight_bytes", to_string(weights.file.size() - Weights::kHeaderBytes)},
      {"weight_header", cString(weights.header())},
      {"buffers", bufferTable(program, weights)
                      .finish("const kbx_buffer " + name + "_buffers")},
      {"updated_in_place", cList(inPlace)},
      {"kernels",
       kernelTable(program).finish("static const struct kernel kernels")},
      {"launches", launchTable(program, layout)
                       .finish("static const struct launch launches")}};

  std::vector<ExportedFile> files = {{name + ".h", fillIn(kHeader, values)},
                                     {name + ".c", fillIn(kSource, values)},
                                     {name + ".weights"}};
  weights.file.replace(0, Weights::kHeaderBytes, weights.header());
  if (!weights.offsets.empty())
    files.back().bytes = std::move(weights.file);
  llvm::append_range(files, codeFiles(program, name));
  return files;
}
