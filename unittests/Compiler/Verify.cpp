#include "Verify.h"

#include "kb/BenchIR/Reference.h"
#include "kb/Compiler/GraphText.h"
#include "kb/Runtime/Device.h"

#include "gtest/gtest.h"

#include <cmath>
#include <cstring>

using namespace kb;
using namespace kb::test;

Expected<Plan> test::planText(StringRef text, StringRef fileName,
                              const Target &target) {
  KB_ASSIGN(std::vector<GraphFunction> graphs, parseGraphs(text, fileName));
  if (std::optional<Failure> failure = graphs.front().failure)
    return makeError(*failure);
  return planModule(graphs.front().module, target);
}
using Bytes = std::vector<uint8_t>;

/// In gaps and fresh outputs. It is a large number in every type.
static constexpr uint8_t kPoison = 0x7b;

static int64_t byteOf(const TensorSpec &spec, const Shape &index) {
  int64_t address = spec.offset;
  for (auto [i, stride] : llvm::zip_equal(index, spec.strides))
    address += i * stride;
  return address * byteWidth(spec.dtype);
}

static Bytes pack(const Array &x) {
  Bytes bytes(x.spec.storageBytes(), kPoison);
  forEachIndex(x.shape(), [&](const Shape &index) {
    uint64_t bits = encode(x.at(index), x.spec.dtype);
    std::memcpy(&bytes[byteOf(x.spec, index)], &bits, byteWidth(x.spec.dtype));
  });
  return bytes;
}

static Error compare(const Bytes &bytes, const TensorSpec &spec,
                     const Array &expected, double tolerance) {
  int64_t wrong = 0;
  std::string first;
  forEachIndex(expected.shape(), [&](const Shape &index) {
    uint64_t bits = 0;
    std::memcpy(&bits, &bytes[byteOf(spec, index)], byteWidth(spec.dtype));
    double got = decode(bits, spec.dtype), want = expected.at(index);
    if (got == want || (std::isnan(got) && std::isnan(want)) ||
        std::abs(got - want) < tolerance * (1 + std::abs(want)))
      return;
    if (wrong++ == 0)
      first =
          llvm::formatv("{0} is {1:e}, not {2:e}", toString(index), got, want);
  });
  if (wrong == 0)
    return Error::success();
  return invalid("{0} of {1} values of {2} are wrong: {3}", wrong,
                 expected.values.size(), expected.name, first);
}

namespace {
class Runner {
public:
  Runner(Model &model, ArrayRef<const Array *> results, const Trials &trials)
      : model(model), results(results), trials(trials) {}
  Error run();

private:
  Config drawConfig(const KnobSpace &space, ArrayRef<Config> listed,
                    const KnobLimits &pins);
  Error checkOutputs(const Program &program, ArrayRef<Span> spans);
  Error check(Program program);

  Model &model;
  ArrayRef<const Array *> results;
  const Trials &trials;
  std::unique_ptr<Device> device;
};
} // namespace

/// Half of the configs have one size that the tuner would not try, since a user
/// may pin any legal value.
Config Runner::drawConfig(const KnobSpace &space, ArrayRef<Config> listed,
                          const KnobLimits &pins) {
  auto below = [&](size_t size) {
    return model.draw(0, static_cast<int64_t>(size) - 1);
  };
  Config config = listed[below(listed.size())], odd = config;
  size_t which = below(config.size());
  const Knob &knob = space.knobs()[which];
  if (knob.kind != Knob::Kind::Size || pins.count(knob.name) || below(2) == 0)
    return config;
  odd[which] *= 2 + static_cast<int>(below(2));
  return space.whyIllegal(odd) ? config : odd;
}

Error Runner::checkOutputs(const Program &program, ArrayRef<Span> spans) {
  for (auto [i, expected] : llvm::enumerate(results)) {
    size_t which = model.inputs.size() + i;
    const ProgramBuffer &buffer = program.buffers[which];
    if (buffer.countBuffer >= 0) {
      int64_t count = 0, want = expected->shape()[buffer.countAxis];
      KB_TRY(device->download(&count, spans[buffer.countBuffer]));
      if (count != want)
        return invalid("the count is {0}, not {1}", count, want);
    }
    if (i < model.places.size())
      for (auto [size, got, want] : llvm::zip(
               buffer.spec.shape, buffer.spec.strides, model.places[i].strides))
        if (size > 1 && got != want)
          return invalid("result {0} has the strides {1}", i,
                         toString(buffer.spec.strides));
    Bytes bytes(spans[which].bytes);
    KB_TRY(device->download(bytes.data(), spans[which]));
    KB_TRY(compare(bytes, buffer.spec, *expected, trials.tolerance));
  }
  return Error::success();
}

Error Runner::check(Program program) {
  std::vector<std::unique_ptr<Allocation>> owned;
  std::vector<Span> spans;
  for (size_t i = 0; i < program.numBound(); ++i) {
    KB_ASSIGN(owned.emplace_back(),
              device->allocate(program.buffers[i].spec.storageBytes()));
    spans.push_back(owned.back()->span());
  }
  for (auto [x, span] : llvm::zip(model.inputs, spans))
    KB_TRY(device->upload(span, pack(*x).data()));
  KB_ASSIGN(auto instance,
            device->instantiate(std::make_shared<Program>(std::move(program))));
  for (StringRef order : {"forward", "reversed"}) {
    for (Span span : ArrayRef(spans).drop_front(model.inputs.size()))
      KB_TRY(device->setBytes(span, kPoison));
    for (auto [span, buffer] : llvm::zip(spans, instance->program().buffers))
      if (buffer.replaces >= 0 && order == "reversed")
        KB_TRY(device->copy(span, std::exchange(spans[buffer.replaces], span)));
    KB_TRY(instance->run(spans));
    KB_TRY(instance->finish());
    KB_TRY(withContext(order, checkOutputs(instance->program(), spans)));
    device->reverseThreadOrder();
  }
  return Error::success();
}

Error Runner::run() {
  KB_ASSIGN(device, openSimulator({.arch = trials.arch, .seed = testSeed()}));
  Target target = device->info().target;
  if (trials.numSms != 0)
    target.numSms = trials.numSms;
  KB_ASSIGN(Plan plan, planText(model.text(results), "model.mlir", target));
  if (trials.launches != 0)
    EXPECT_EQ(plan.skeleton.launches.size(), trials.launches);
  KB_ASSIGN(Program reference, compileReference(plan.source, plan.target));
  KB_TRY(withContext("the reference", check(std::move(reference))));

  KB_ASSIGN(KnobLimits pins, parseKnobLimits(trials.pins));
  std::vector<std::vector<Config>> listed;
  for (const KernelPlan &kernel : plan.kernels) {
    KB_ASSIGN(listed.emplace_back(), kernel.space->enumerate(pins));
    // The cost model's order must not decide what a seed draws.
    llvm::sort(listed.back());
  }
  for (int trial = 0; trial < trials.configs; ++trial) {
    std::vector<Kernel> kernels;
    std::string names;
    for (auto [kernel, configs] : llvm::zip_equal(plan.kernels, listed)) {
      Config config = drawConfig(*kernel.space, configs, pins);
      kernel.backward = trial % 2 == 1;
      names += "[" + kernel.space->format(config) +
               (kernel.backward ? ", backward]" : "]");
      Expected<Kernel> compiled = compileKernel(kernel, config, target);
      KB_TRY(withContext(names, compiled.takeError()));
      kernels.push_back(std::move(*compiled));
    }
    KB_TRY(withContext(names, check(linkProgram(plan, std::move(kernels)))));
  }
  return Error::success();
}

void test::verify(Model &model, ArrayRef<const Array *> results,
                  const Trials &trials) {
  if (Error error = Runner(model, results, trials).run())
    ADD_FAILURE() << llvm::toString(std::move(error)) << "\n"
                  << model.text(results);
}
