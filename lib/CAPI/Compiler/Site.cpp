#include "Site.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/xxhash.h"

using namespace kb;
using namespace kb::capi;

static constexpr int kSimulator = -1;

static Expected<int> ordinalOf(StringRef name) {
  if (name == "auto")
    return countCudaDevices() > 0 ? 0 : kSimulator;
  if (name == "sim")
    return kSimulator;
  int ordinal = 0;
  StringRef digits = name;
  if (name == "cuda" || (digits.consume_front("cuda:") &&
                         !digits.getAsInteger(10, ordinal) && ordinal >= 0))
    return ordinal;
  return invalid("the device is '{0}', must be auto, cuda, cuda:N or sim",
                 name);
}

static Error openGpu(int ordinal, Site &site) {
  site.ordinal = ordinal;
  KB_ASSIGN(site.context, cuda::Context::open(ordinal));
  cuda::RelaxedCapture relaxed(site.context->driver);
  KB_ASSIGN(site.device, openCudaDevice(ordinal));
  cuda::Current cuda(*site.context);
  return cuda->check(cuda->streamCreate(&site.stream, cuda::kStreamNonBlocking),
                     "creating a stream");
}

Expected<Site *> Site::open(StringRef name) {
  static std::mutex mutex;
  // Never destroyed: the driver may have shut down before static destructors.
  static auto &sites = *new std::map<int, std::unique_ptr<Site>>;
  KB_ASSIGN(int ordinal, ordinalOf(name));
  std::scoped_lock lock(mutex);
  if (ordinal != kSimulator)
    for (const auto &[other, site] : sites)
      KB_TRY(site->checkOwned());
  if (auto known = sites.find(ordinal); known != sites.end())
    return known->second.get();
  auto site = std::make_unique<Site>();
  KB_TRY(ordinal == kSimulator ? openSimulator().moveInto(site->device)
                               : openGpu(ordinal, *site));
  return (sites[ordinal] = std::move(site)).get();
}

Error Site::checkOwned() const {
  if (!context || generation == forkGeneration())
    return Error::success();
  return unsupported("a process that was forked after CUDA started cannot use "
                     "it; start the process by spawning instead");
}

StreamKey::StreamKey(cuda::Stream handle) : handle(handle) {
  constexpr uintptr_t kPerThreadStream = 2;
  if (reinterpret_cast<uintptr_t>(handle) == kPerThreadStream)
    thread = std::this_thread::get_id();
}

Error Site::noteStream(StreamKey stream) {
  if (!stream.handle)
    return Error::success();
  const cuda::Driver &driver = context->driver;
  unsigned long long id = 0;
  KB_TRY(driver.check(driver.streamId(stream.handle, &id),
                      "asking for the stream's number"));
  std::scoped_lock lock(streamsMutex);
  unsigned long long &known = streamIds.try_emplace(stream, id).first->second;
  if (known != id)
    KB_TRY(context->drain());
  known = id;
  return Error::success();
}

Site::Turn::Turn(Site &site) : lock(site.mutex) {
  if (site.context)
    relaxed.emplace(site.context->driver);
}

Expected<std::shared_ptr<Allocation>> Site::hold(StringRef bytes) {
  llvm::XXH128_hash_t hash =
      llvm::xxh3_128bits(llvm::arrayRefFromStringRef(bytes));
  Turn turn(*this);
  std::erase_if(held, [](auto &entry) { return entry.second.expired(); });
  std::weak_ptr<Allocation> &known =
      held[{bytes.size(), hash.low64, hash.high64}];
  std::shared_ptr<Allocation> memory = known.lock();
  if (memory)
    return memory;
  KB_ASSIGN(memory, device->allocate(static_cast<int64_t>(bytes.size())));
  KB_TRY(device->upload(memory->span(), bytes.data()));
  known = memory;
  return memory;
}
