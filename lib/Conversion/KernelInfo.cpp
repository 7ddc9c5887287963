#include "kb/Conversion/KernelInfo.h"

using namespace mlir;
using namespace kb;

static constexpr llvm::StringLiteral kSharedAttr = "kbt.shared_bytes";
static constexpr llvm::StringLiteral kParamsAttr = "kbt.params";
static constexpr llvm::StringLiteral kChecksAttr = "kbt.checks";
static constexpr llvm::StringLiteral kSitesAttr = "kbt.sites";
static constexpr llvm::StringLiteral kCollectivesAttr = "kbt.collectives";

static constexpr std::array<llvm::StringLiteral, 5> kParamKinds = {
    "buffer", "scratch", "error_word", "tensor_map", "size"};

/// A list for each formula, of a list for each term: its factor, then its
/// sizes.
static Attribute encode(Builder &builder, ArrayRef<Formula> formulas) {
  SmallVector<Attribute> all;
  for (const Formula &formula : formulas) {
    SmallVector<Attribute> terms;
    for (const Formula::Term &term : formula.terms) {
      Shape numbers = {term.factor};
      llvm::append_range(numbers, term.sizes);
      terms.push_back(builder.getDenseI64ArrayAttr(numbers));
    }
    all.push_back(builder.getArrayAttr(terms));
  }
  return builder.getArrayAttr(all);
}

static Attribute encode(Builder &builder, const KernelParam &param) {
  NamedAttrList fields;
  auto number = [&](StringRef name, int64_t value) {
    if (value != 0)
      fields.set(name, builder.getI64IntegerAttr(value));
  };
  fields.set("kind", builder.getStringAttr(
                         kParamKinds[static_cast<size_t>(param.kind)]));
  number("operand", param.operand);
  number("bytes", param.scratchBytes);
  number("bound", param.bound);
  if (!param.map.liveSizes.empty())
    fields.set("live", encode(builder, param.map.liveSizes));
  if (param.kind == KernelParam::Kind::TensorMap) {
    fields.set("dtype", builder.getStringAttr(toString(param.map.dtype)));
    number("offset", param.map.offsetBytes);
    number("tf32", param.map.roundsToTf32);
    number("swizzle", param.map.swizzleBytes);
    fields.set("sizes", builder.getDenseI64ArrayAttr(param.map.sizes));
    fields.set("strides", builder.getDenseI64ArrayAttr(param.map.strideBytes));
    fields.set("box", builder.getDenseI64ArrayAttr(param.map.box));
    if (param.map.isIm2col()) {
      fields.set("lower", builder.getDenseI64ArrayAttr(param.map.lower));
      fields.set("upper", builder.getDenseI64ArrayAttr(param.map.upper));
      fields.set("steps", builder.getDenseI64ArrayAttr(param.map.steps));
    }
  }
  return fields.getDictionary(builder.getContext());
}

static int64_t numberOf(Attribute attr) {
  auto number = dyn_cast_or_null<IntegerAttr>(attr);
  return number ? number.getInt() : 0;
}

static std::string textOf(Attribute attr) {
  auto text = dyn_cast_or_null<StringAttr>(attr);
  return text ? text.str() : "";
}

static Shape listOf(Attribute attr) {
  auto list = dyn_cast_or_null<DenseI64ArrayAttr>(attr);
  return list ? Shape(list.asArrayRef()) : Shape();
}

static ArrayRef<Attribute> itemsOf(Attribute attr) {
  auto items = dyn_cast_or_null<ArrayAttr>(attr);
  return items ? items.getValue() : ArrayRef<Attribute>();
}

static KernelParam decodeParam(DictionaryAttr fields) {
  KernelParam param;
  size_t kind =
      llvm::find(kParamKinds, textOf(fields.get("kind"))) - kParamKinds.begin();
  param.kind = static_cast<KernelParam::Kind>(kind % kParamKinds.size());
  param.operand = numberOf(fields.get("operand"));
  param.scratchBytes = numberOf(fields.get("bytes"));
  param.map = {parseDType(textOf(fields.get("dtype"))).value_or(DType::F16),
               numberOf(fields.get("offset")),
               listOf(fields.get("sizes")),
               listOf(fields.get("strides")),
               listOf(fields.get("box")),
               static_cast<int>(numberOf(fields.get("swizzle")))};
  param.map.roundsToTf32 = numberOf(fields.get("tf32")) != 0;
  param.map.lower = listOf(fields.get("lower"));
  param.map.upper = listOf(fields.get("upper"));
  param.map.steps = listOf(fields.get("steps"));
  param.bound = numberOf(fields.get("bound"));
  for (Attribute terms : itemsOf(fields.get("live"))) {
    Formula &formula = param.map.liveSizes.emplace_back();
    for (Attribute term : itemsOf(terms))
      if (Shape numbers = listOf(term); !numbers.empty())
        formula.terms.push_back(
            {numbers[0], {numbers.begin() + 1, numbers.end()}});
  }
  return param;
}

void kb::attachKernelInfo(Operation *function, const Kernel &kernel) {
  Builder builder(function);
  SmallVector<Attribute> params, checks, sites;
  for (const KernelParam &param : kernel.params)
    params.push_back(encode(builder, param));
  for (const std::string &check : kernel.checks)
    checks.push_back(builder.getStringAttr(check));
  // Each site is its numbers, then its location.
  for (const SimSite &site : kernel.sites)
    sites.append(
        {builder.getDenseI64ArrayAttr({static_cast<int64_t>(site.kind),
                                       site.shared, site.bytes, site.param}),
         builder.getStringAttr(site.location)});
  function->setAttr(kSharedAttr, builder.getI64IntegerAttr(kernel.sharedBytes));
  function->setAttr(kParamsAttr, builder.getArrayAttr(params));
  if (!checks.empty())
    function->setAttr(kChecksAttr, builder.getArrayAttr(checks));
  if (!sites.empty())
    function->setAttr(kSitesAttr, builder.getArrayAttr(sites));
  if (kernel.hasCollectives)
    function->setAttr(kCollectivesAttr, builder.getUnitAttr());
}

Kernel kb::readKernelInfo(Operation *function) {
  Kernel kernel;
  kernel.name = SymbolTable::getSymbolName(function).str();
  kernel.schedule = textOf(function->getAttr(kbt::kScheduleAttr));
  kernel.config = textOf(function->getAttr(kbt::kConfigAttr));
  kbt::GridAttr grid = kbt::gridOf(function);
  kernel.blocks = grid.getBlocks();
  kernel.threads = static_cast<int>(grid.getThreads());
  kernel.clusterBlocks = static_cast<int>(grid.getCluster());
  kernel.waitsForEarlierBlocks = grid.getOrdered();
  kernel.sharedBytes = numberOf(function->getAttr(kSharedAttr));
  kernel.dependent = function->hasAttr(kbt::kDependentAttr);
  kernel.hasCollectives = function->hasAttr(kCollectivesAttr);
  for (Attribute param : itemsOf(function->getAttr(kParamsAttr)))
    if (auto fields = dyn_cast<DictionaryAttr>(param))
      kernel.params.push_back(decodeParam(fields));
  for (Attribute check : itemsOf(function->getAttr(kChecksAttr)))
    kernel.checks.push_back(textOf(check));
  ArrayRef<Attribute> sites = itemsOf(function->getAttr(kSitesAttr));
  for (; sites.size() >= 2; sites = sites.drop_front(2)) {
    Shape numbers = listOf(sites[0]);
    numbers.resize(4);
    kernel.sites.push_back({static_cast<SimSite::Kind>(numbers[0]),
                            numbers[1] != 0, static_cast<int>(numbers[2]),
                            static_cast<int>(numbers[3]), textOf(sites[1])});
  }
  return kernel;
}
