// Each graph is compiled as it is and with a fault planted in it, and all are
// checked against the right one. Every launch of a faulty Program is right for
// its own primitives, so only the case can show that the whole is wrong.

#include "Fixture.h"

#include "kb/Bench/Launches.h"

#include <random>

using namespace kb;
using namespace kb::bench;
using namespace kb::bench::fixture;
using List = std::vector<int64_t>;

namespace {
enum class Fault : uint8_t {
  None,
  ResultScaled,
  ShareZeroed,
  RowShifted,
  /// These three are planted in a graph's first product.
  ProductScaled,
  TermDropped,
  OperandsSwapped,
};

constexpr int64_t kSide = 32;

/// Has four square inputs, of which a graph uses what it needs.
struct FaultyNet : Net {
  FaultyNet(DType dtype, Fault fault, int64_t place)
      : Net(dtype, std::vector<Shape>(4, {kSide, kSide})), fault(fault),
        place(place) {}

  unsigned call(const std::string &op, std::vector<unsigned> operands,
                Attrs attrs = {}) {
    return (*this)(op, std::move(operands), std::move(attrs));
  }
  unsigned times(unsigned x, double factor) {
    unsigned result = call("Mul", {x}, {{"other", factor}});
    graph.nodes.back().op = "aten.mul";
    return result;
  }
  unsigned slice(unsigned x, int64_t axis, int64_t begin, int64_t end) {
    return call(
        "Slice", {x},
        {{"starts", List{begin}}, {"ends", List{end}}, {"axes", List{axis}}});
  }
  unsigned rows(const std::string &op, unsigned x) {
    return call(op, {x}, {{"axes", List{1}}});
  }
  unsigned product(unsigned a, unsigned b) {
    Fault here = std::exchange(hasProduct, true) ? Fault::None : fault;
    if (here == Fault::TermDropped) {
      a = slice(a, 1, 0, kSide - 1);
      b = slice(b, 0, 0, kSide - 1);
    }
    if (here == Fault::OperandsSwapped)
      std::swap(a, b);
    unsigned result = call("MatMul", {a, b});
    return here == Fault::ProductScaled ? times(result, 1.05) : result;
  }
  /// Keeps activations near 1.
  unsigned layer(unsigned x, unsigned weight) {
    return times(product(x, weight), 0.3);
  }

  void finish(unsigned y) {
    if (fault == Fault::ResultScaled)
      times(y, 1.05);
    if (fault != Fault::ShareZeroed && fault != Fault::RowShifted)
      return;
    if (fault == Fault::ShareZeroed) {
      // The smallest values, which a tolerance of the whole tensor would miss.
      unsigned size = call("Abs", {y});
      unsigned bound = times(call("ReduceMean", {size}), 0.25);
      call("Where", {call("Less", {size, bound}), call("Sub", {y, y}), y});
      return;
    }
    call("Concat",
         {slice(y, 0, 0, place), slice(y, 0, place + 1, place + 2),
          slice(y, 0, place + 1, kSide)},
         {{"axis", int64_t(0)}});
  }

  Fault fault;
  int64_t place;
  bool hasProduct = false;
};

struct Recipe {
  const char *name;
  unsigned (*build)(FaultyNet &net);
};
} // namespace

static unsigned attention(FaultyNet &n, double scale) {
  return n.product(n.call("Softmax", {n.times(n.product(0, 1), scale)}), 2);
}

static unsigned normalized(FaultyNet &n, unsigned x) {
  unsigned centred = n.call("Sub", {x, n.rows("ReduceMean", x)});
  unsigned variance = n.rows("ReduceMean", n.call("Mul", {centred, centred}));
  return n.call("Div", {centred, n.call("Sqrt", {variance})});
}

static const std::array<Recipe, 14> kRecipes = {{
    {"Ratio",
     [](FaultyNet &n) {
       unsigned top = n.product(0, 1);
       return n.call("Div", {top, n.product(2, 3)});
     }},
    {"Reciprocal",
     [](FaultyNet &n) { return n.call("Reciprocal", {n.product(0, 1)}); }},
    {"Exponential",
     [](FaultyNet &n) { return n.call("Exp", {n.product(0, 1)}); }},
    {"PeakedSoftmax",
     [](FaultyNet &n) {
       return n.call("Softmax", {n.times(n.product(0, 1), 6)});
     }},
    {"Attention", [](FaultyNet &n) { return attention(n, 1.4); }},
    {"SharpAttention", [](FaultyNet &n) { return attention(n, 7); }},
    {"Perceptron",
     [](FaultyNet &n) {
       return n.product(n.call("Gelu", {n.product(0, 1)}), 2);
     }},
    {"GatedUnit",
     [](FaultyNet &n) {
       unsigned gate = n.call("Sigmoid", {n.product(0, 1)});
       return n.product(n.call("Mul", {gate, n.product(0, 2)}), 3);
     }},
    {"NormedResidual",
     [](FaultyNet &n) {
       return normalized(n, n.call("Add", {n.layer(0, 1), 0}));
     }},
    {"Difference",
     [](FaultyNet &n) {
       unsigned near = n.product(0, 1);
       unsigned moved = n.call("Add", {1, n.times(2, 0.25)});
       return n.call("Sub", {near, n.product(0, moved)});
     }},
    {"RunningSum",
     [](FaultyNet &n) {
       return n.call("CumSum", {n.call("Tanh", {n.layer(0, 1)})},
                     {{"axis", int64_t(1)}});
     }},
    {"Threshold",
     [](FaultyNet &n) {
       unsigned x = n.product(0, 1);
       return n.call("Where", {n.call("Less", {x, n.product(2, 3)}), x, 0});
     }},
    {"RowNorms",
     [](FaultyNet &n) {
       return n.call("Exp", {n.rows("ReduceMax", n.product(0, 1))});
     }},
    {"DeepChain",
     [](FaultyNet &n) {
       unsigned x = 0;
       for (unsigned layer = 0; layer < 8; ++layer)
         x = n.call("Tanh", {n.layer(x, 1 + layer % 3)});
       return x;
     }},
}};

namespace {
class Checker {
public:
  Checker(const Net &right, int64_t seed) : plan(right.plan()) {
    std::vector<Fill> fills(right.graph.inputs.size());
    for (auto [place, fill] : llvm::enumerate(fills))
      fill = {Fill::Kind::Uniform, streamSeed(seed, place), -1, 2};
    problem = compilePlan(plan, fills, {}).problem;
    harness = must(Harness::create(deviceHarness, problem));
  }

  /// As kb-run checks a Program from edited IR.
  Verdict check(const Net &net) {
    ProgramRef program = compileDefaults(net.plan());
    Verdict whole = must(harness->check(*must(device->instantiate(program))));
    return whole.showsNoFault()
               ? must(launches.confirm(deviceHarness, plan, problem, program,
                                       whole))
               : whole;
  }

private:
  Plan plan;
  TestProblem problem;
  std::unique_ptr<Device> device = must(openSimulator());
  DeviceHarness deviceHarness{*device, sharedPrograms()};
  std::unique_ptr<Harness> harness;
  LaunchCheck launches;
};

class PlantedFaults : public testing::TestWithParam<std::tuple<size_t, DType>> {
};
} // namespace

static int64_t testSeed() {
  const char *seed = std::getenv("KB_TEST_SEED");
  return seed ? std::strtoll(seed, nullptr, 10) : 0;
}

INSTANTIATE_TEST_SUITE_P(
    Graphs, PlantedFaults,
    testing::Combine(testing::Range(size_t(0), kRecipes.size()),
                     testing::Values(DType::F16, DType::BF16, DType::F32)),
    [](const auto &info) {
      return kRecipes[std::get<0>(info.param)].name +
             toString(std::get<1>(info.param)).str();
    });

TEST_P(PlantedFaults, NonePassesAndTheRightGraphDoes) {
  auto [recipe, dtype] = GetParam();
  std::mt19937_64 random(testSeed() * 1000 + recipe);
  auto netWith = [&](Fault fault) {
    FaultyNet net(dtype, fault,
                  1 + static_cast<int64_t>(random() % (kSide - 2)));
    net.finish(kRecipes[recipe].build(net));
    return net;
  };
  Checker checker(netWith(Fault::None), static_cast<int64_t>(random() >> 1));
  Verdict right = checker.check(netWith(Fault::None));
  EXPECT_TRUE(right.passed()) << right.message;
  for (Fault fault :
       {Fault::ResultScaled, Fault::ShareZeroed, Fault::RowShifted,
        Fault::ProductScaled, Fault::TermDropped, Fault::OperandsSwapped})
    EXPECT_FALSE(checker.check(netWith(fault)).passed())
        << "fault " << static_cast<int>(fault);
}

/// As a fused kernel computes it: the scores stay in f32, and the exponentials
/// are rounded before they are divided by their sum.
static unsigned fusedAttention(FaultyNet &n, DType dtype, double scale) {
  auto wide = [&](unsigned x) {
    return n.call("Cast", {x}, {{"to", int64_t(1)}});
  };
  auto narrow = [&](unsigned x) {
    return n.call("Cast", {x},
                  {{"to", int64_t(dtype == DType::F16 ? 10 : 16)}});
  };
  unsigned queries = wide(0);
  unsigned scores = n.times(n.product(queries, wide(1)), scale);
  unsigned powers =
      n.call("Exp", {n.call("Sub", {scores, n.rows("ReduceMax", scores)})});
  unsigned weights = wide(narrow(powers));
  unsigned sums = n.product(weights, wide(2));
  return narrow(n.call("Div", {sums, n.rows("ReduceSum", powers)}));
}

TEST(OtherRoundings, FusedAttentionPassesUnlessItIsTooLarge) {
  for (DType dtype : {DType::F16, DType::BF16})
    for (double scale : {0.18, 1.4, 7.0}) {
      SCOPED_TRACE(llvm::formatv("{0} {1}", toString(dtype), scale).str());
      FaultyNet plain(dtype, Fault::None, 0);
      attention(plain, scale);
      Checker checker(plain, testSeed());
      for (Fault fault : {Fault::None, Fault::ResultScaled}) {
        FaultyNet fused(dtype, fault, 0);
        fused.finish(fusedAttention(fused, dtype, scale));
        Verdict verdict = checker.check(fused);
        EXPECT_EQ(verdict.passed(), fault == Fault::None) << verdict.message;
      }
    }
}
