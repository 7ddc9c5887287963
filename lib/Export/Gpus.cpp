// The GPUs that can be named. Tuned configs are stored under a product's name
// and its multiprocessors, and kernels are compiled for that many.

#include "kb/Export/Export.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

using namespace kb;

/// Where a name fits several, it stands for the first.
static constexpr auto kGpus = std::to_array<llvm::StringLiteral>({
    "NVIDIA A100-SXM4-80GB/sm_80/108",
    "NVIDIA A100-SXM4-40GB/sm_80/108",
    "NVIDIA A100 80GB PCIe/sm_80/108",
    "NVIDIA GeForce RTX 3090/sm_86/82",
    "NVIDIA A10/sm_86/72",
    "NVIDIA A10G/sm_86/80",
    "NVIDIA GeForce RTX 4090/sm_89/128",
    "NVIDIA L4/sm_89/58",
    "NVIDIA L40S/sm_89/142",
    "NVIDIA H100 80GB HBM3/sm_90a/132",
    "NVIDIA H100 PCIe/sm_90a/114",
    "NVIDIA H100 NVL/sm_90a/132",
    "NVIDIA H200/sm_90a/132",
    "NVIDIA B200/sm_100/148",
    "NVIDIA GeForce RTX 5090/sm_120/170",
});

static Expected<DeviceInfo> parse(StringRef text) {
  constexpr int kMostSms = 4096;
  auto [rest, sms] = text.rsplit('/');
  auto [product, arch] = rest.rsplit('/');
  DeviceInfo gpu;
  gpu.product = product;
  KB_ASSIGN(gpu.target, Target::forArch(arch));
  if (sms.getAsInteger(10, gpu.target.numSms) || gpu.target.numSms < 1 ||
      gpu.target.numSms > kMostSms)
    return invalid(
        "'{0}' must end in a number of multiprocessors, from 1 to {1}", text,
        kMostSms);
  return gpu;
}

static SmallVector<std::string> wordsOf(StringRef text) {
  SmallVector<StringRef> words;
  llvm::SplitString(text, words, " -");
  return llvm::to_vector(
      llvm::map_range(words, std::mem_fn(&StringRef::lower)));
}

Expected<DeviceInfo> kb::describeGpu(StringRef name) {
  if (name.count('/') >= 2)
    return parse(name);
  std::optional<Target> target =
      llvm::expectedToOptional(Target::forArch(name));
  SmallVector<std::string> wanted = wordsOf(name), products;
  for (StringRef known : kGpus) {
    KB_ASSIGN(DeviceInfo gpu, parse(known));
    SmallVector<std::string> words = wordsOf(gpu.product);
    auto isThere = [&](StringRef word) {
      return llvm::is_contained(words, word);
    };
    if (target ? target->arch == gpu.target.arch
               : !wanted.empty() && llvm::all_of(wanted, isThere))
      return gpu;
    products.push_back(gpu.product.substr(gpu.product.find(' ') + 1));
  }
  return invalid("unknown GPU '{0}', must be PRODUCT/ARCH/MULTIPROCESSORS or "
                 "one of {1}",
                 name, llvm::join(products, ", "));
}
