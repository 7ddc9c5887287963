#include "TorchTensors.h"

#include "../Common.h"

#include "llvm/ADT/STLExtras.h"

#include <dlfcn.h>

using namespace kb;
using namespace kb::capi;

namespace {
/// `at::Tensor`.
struct Tensor {
  void *impl;
};

/// A function of PyTorch's stable C interface, which gives 0 if it succeeds.
template <typename T> using Getter = int32_t (*)(const Tensor *, T *);

struct Torch {
  /// Null for any other object.
  const Tensor *tensorIn(void *object) const;
  int64_t kindOf(const Tensor *tensor) const;

  void *tensorType = nullptr;
  int64_t tensorOffset = 0;

  void *(*tupleItem)(void *, ssize_t) = nullptr;
  void *(*typeOf)(void *) = nullptr;
  int (*isSubtype)(void *, void *) = nullptr;
  void (*release)(void *) = nullptr;
  long long (*integerIn)(void *) = nullptr;

  Getter<int32_t> dtype = nullptr, deviceType = nullptr, deviceIndex = nullptr,
                  layout = nullptr;
  Getter<int64_t> rank = nullptr, storageOffset = nullptr,
                  storageBytes = nullptr;
  Getter<const int64_t *> sizes = nullptr, strides = nullptr;
  Getter<uint64_t> address = nullptr;
  bool (*isNegated)(const Tensor *) = nullptr;
  bool (*requiresGrad)(void *impl) = nullptr;
};

/// Where a tensor lies. An empty one has no bytes.
struct Extent {
  uint64_t begin = 0, end = 0;
};

struct Entry {
  kb_torch_expectation expected;
  SmallVector<int64_t, 8> layout;
  Extent extent;
};

/// A size or a stride that each call gives.
struct Varying {
  int64_t *number;
  /// In the tuple of a call.
  int64_t place;
};
} // namespace

struct kb_torch_check {
  std::vector<Entry> entries;
  /// Those that must not overlap, by their addresses in the latest call, which
  /// the next one mostly repeats. Empty if none is written.
  std::vector<Entry *> apart;
  std::vector<Varying> varying;
};

static Torch torch;

const Tensor *Torch::tensorIn(void *object) const {
  void *type = typeOf(object);
  bool isTensor = type == tensorType || isSubtype(type, tensorType) != 0;
  release(type);
  return isTensor ? reinterpret_cast<const Tensor *>(
                        static_cast<const char *>(object) + tensorOffset)
                  : nullptr;
}

int64_t Torch::kindOf(const Tensor *tensor) const {
  int64_t kind = 0;
  for (Getter<int32_t> get : {dtype, deviceType, deviceIndex, layout}) {
    int32_t part = 0;
    if (!tensor || get(tensor, &part) != 0)
      return -1;
    kind = kind << 8 | static_cast<uint8_t>(part);
  }
  return kind;
}

kb_status kb_torch_connect(void *library, void *tensor_type,
                           int64_t tensor_offset) {
  Torch found = {tensor_type, tensor_offset};
  const char *missing = nullptr;
  auto find = [&]<typename F>(F &function, void *where, const char *symbol) {
    function = reinterpret_cast<F>(dlsym(where, symbol));
    if (!function)
      missing = symbol;
  };
  find(found.tupleItem, RTLD_DEFAULT, "PyTuple_GetItem");
  find(found.typeOf, RTLD_DEFAULT, "PyObject_Type");
  find(found.isSubtype, RTLD_DEFAULT, "PyType_IsSubtype");
  find(found.release, RTLD_DEFAULT, "Py_DecRef");
  find(found.integerIn, RTLD_DEFAULT, "PyLong_AsLongLong");
  find(found.dtype, library, "aoti_torch_get_dtype");
  find(found.deviceType, library, "aoti_torch_get_device_type");
  find(found.deviceIndex, library, "aoti_torch_get_device_index");
  find(found.layout, library, "aoti_torch_get_layout");
  find(found.rank, library, "aoti_torch_get_dim");
  find(found.storageOffset, library, "aoti_torch_get_storage_offset");
  find(found.storageBytes, library, "aoti_torch_get_storage_size");
  find(found.sizes, library, "aoti_torch_get_sizes");
  find(found.strides, library, "aoti_torch_get_strides");
  find(found.address, library, "aoti_torch_get_data_ptr");
  // The C interface lacks at::native::is_neg and TensorImpl::requires_grad.
  find(found.isNegated, library, "_ZN2at6native6is_negERKNS_6TensorE");
  find(found.requiresGrad, library, "_ZNK3c1010TensorImpl13requires_gradEv");
  if (missing)
    return report(unsupported("this Python or PyTorch lacks the function {0}, "
                              "by which kb verifies tensors",
                              missing));
  torch = found;
  return KB_OK;
}

int64_t kb_torch_kind(void *object) {
  return torch.kindOf(torch.tensorIn(object));
}

kb_torch_check *kb_torch_check_create(const kb_torch_expectation *expectations,
                                      int64_t count) {
  auto *check = new kb_torch_check;
  for (const kb_torch_expectation &expected : ArrayRef(expectations, count))
    check->entries.push_back(
        {expected, SmallVector<int64_t, 8>(ArrayRef(
                       expected.layout, 2 * std::max(expected.rank, 0L)))});
  for (Entry &entry : check->entries)
    for (int64_t &number : entry.layout)
      if (number < 0)
        check->varying.push_back({&number, -1 - number});
  if (llvm::any_of(check->entries, [](const Entry &entry) {
        return entry.expected.written == 1;
      }))
    for (Entry &entry : check->entries)
      if (entry.expected.written >= 0)
        check->apart.push_back(&entry);
  return check;
}

void kb_torch_check_destroy(kb_torch_check *check) { delete check; }

/// The elements from a tensor's first to just past its last, or nothing if it
/// has another layout than `entry`. Strides that lead nowhere do not count.
static std::optional<int64_t> spanOf(const Tensor *tensor, const Entry &entry) {
  int64_t rank = 0;
  const int64_t *sizes = nullptr, *strides = nullptr;
  bool isFixed = entry.expected.rank >= 0;
  if (torch.rank(tensor, &rank) || torch.sizes(tensor, &sizes) ||
      torch.strides(tensor, &strides) ||
      (isFixed && rank != entry.expected.rank))
    return std::nullopt;
  int64_t span = 1;
  bool isEmpty = false, hasOtherStrides = false;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (isFixed && sizes[axis] != entry.layout[axis])
      return std::nullopt;
    hasOtherStrides |= isFixed && sizes[axis] > 1 &&
                       strides[axis] != entry.layout[rank + axis];
    isEmpty |= sizes[axis] == 0;
    span += (sizes[axis] - 1) * strides[axis];
  }
  if (isEmpty)
    return 0;
  return hasOtherStrides ? std::nullopt : std::optional(span);
}

/// Sets the entry's extent if it `locates`, or if the entry has a slot.
static bool isAsExpected(const Tensor *tensor, Entry &entry, bool locates) {
  constexpr uint64_t kAlignment = 16;
  const kb_torch_expectation &expected = entry.expected;
  if (torch.kindOf(tensor) != expected.kind ||
      torch.isNegated(tensor) != (expected.negated != 0) ||
      (expected.requires_grad >= 0 &&
       torch.requiresGrad(tensor->impl) != (expected.requires_grad != 0)))
    return false;
  std::optional<int64_t> span = spanOf(tensor, entry);
  if (!span || *span == 0)
    return span.has_value();
  int64_t offset = 0, storageBytes = 0;
  if (torch.storageOffset(tensor, &offset) ||
      (expected.storage_offset >= 0 && offset != expected.storage_offset))
    return false;
  if (!locates && expected.slot < 0)
    return true;
  uint64_t address = 0;
  if (torch.address(tensor, &address))
    return false;
  if (expected.slot >= 0 &&
      (address == 0 ||
       std::cmp_not_equal(address % kAlignment, expected.misalignment) ||
       torch.storageBytes(tensor, &storageBytes) ||
       (offset + *span) * expected.item_bytes > storageBytes))
    return false;
  if (address != 0)
    entry.extent = {address, address + *span * expected.item_bytes};
  return true;
}

/// Calls `found` for each written tensor that meets another.
static void findOverlaps(llvm::MutableArrayRef<Entry *> entries,
                         llvm::function_ref<void(const Entry &)> found) {
  auto isBefore = [](const Entry *a, const Entry *b) {
    return a->extent.begin < b->extent.begin;
  };
  if (!llvm::is_sorted(entries, isBefore))
    llvm::sort(entries, isBefore);
  uint64_t reach = 0;
  for (auto [i, entry] : llvm::enumerate(entries)) {
    auto [begin, end] = entry->extent;
    bool meetsNext =
        i + 1 < entries.size() && entries[i + 1]->extent.begin < end;
    if (entry->expected.written == 1 && (begin < reach || meetsNext))
      found(*entry);
    reach = std::max(reach, end);
  }
}

int32_t kb_torch_check_run(kb_torch_check *check, void *tuple,
                           uint64_t *addresses, uint8_t *verdicts) {
  int32_t all = 0;
  auto note = [&](const Entry &entry, uint8_t verdict) {
    all |= verdict;
    if (verdicts)
      verdicts[&entry - check->entries.data()] |= verdict;
  };
  for (auto [number, place] : check->varying) {
    void *object = torch.tupleItem(tuple, place);
    if (!object)
      return KB_TORCH_DIFFERS;
    *number = torch.integerIn(object);
  }
  for (Entry &entry : check->entries) {
    void *object = torch.tupleItem(tuple, entry.expected.place);
    // Python raises the IndexError when this returns.
    if (!object)
      return KB_TORCH_DIFFERS;
    entry.extent = {};
    if (!isAsExpected(torch.tensorIn(object), entry, !check->apart.empty()))
      note(entry, KB_TORCH_DIFFERS);
    if (addresses && entry.expected.slot >= 0)
      addresses[entry.expected.slot] = entry.extent.begin;
  }
  findOverlaps(check->apart,
               [&](const Entry &entry) { note(entry, KB_TORCH_OVERLAPS); });
  return all;
}
