// The kb_executable functions.

#include "Executable.h"

#include "../Common.h"
#include "DLPack.h"
#include "HostRunner.h"
#include "StreamRunner.h"
#include "Text.h"

#include "kb/Program/Segments.h"

using namespace kb;
using namespace kb::capi;
namespace json = llvm::json;

kb_executable::kb_executable(Site &site, std::shared_ptr<const Program> program)
    : site(site), program(std::move(program)) {}

kb_executable::~kb_executable() {
  Site::Turn turn(site);
  onStreams.reset();
  onHost.reset();
  held.clear();
}

static json::Object describeProgram(const Program &program,
                                    const DeviceInfo &device) {
  json::Array launches;
  for (const Launch &launch : program.launches) {
    const Kernel &kernel = program.kernels[launch.kernel];
    if (isInRun(program, launch))
      launches.push_back(json::Object{{"kernel", launch.kernel},
                                      {"schedule", asUtf8(kernel.schedule)},
                                      {"config", asUtf8(kernel.config)},
                                      {"blocks", kernel.blocks},
                                      {"threads", kernel.threads},
                                      {"shared_bytes", kernel.sharedBytes}});
  }
  InstanceLayout layout(program);
  return json::Object{{"device", device.id},
                      {"launches", std::move(launches)},
                      {"workspace_bytes", layout.totalBytes()},
                      {"transient_bytes", layout.transientBytes()}};
}

static Error hold(kb_executable &executable,
                  ArrayRef<std::optional<std::string>> data) {
  executable.held.resize(executable.program->numBound());
  for (auto [bytes, memory] : llvm::zip_first(data, executable.held)) {
    if (!bytes)
      continue;
    KB_ASSIGN(memory, executable.site.hold(*bytes));
  }
  return Error::success();
}

static void listBuffers(kb_executable &executable) {
  std::vector<int32_t> indexOf;
  for (auto [place, memory] : llvm::enumerate(executable.held)) {
    indexOf.push_back(static_cast<int32_t>(executable.buffers.size()));
    if (memory)
      continue;
    const ProgramBuffer &buffer = executable.program->buffers[place];
    if (buffer.constant)
      executable.constants.push_back(indexOf.back());
    executable.buffers.push_back(describe(buffer));
    executable.places.push_back(place);
  }
  for (kb_buffer &buffer : executable.buffers)
    for (int32_t *other : {&buffer.count_buffer, &buffer.replaces})
      if (*other >= 0)
        *other = indexOf[*other];
  describeSizes(*executable.program, executable.ranges, executable.buffers);
}

static void describeFormulas(kb_executable &executable) {
  const Program &program = *executable.program;
  json::Array sizes, formulas;
  for (auto [i, size] : llvm::enumerate(program.sizes))
    sizes.push_back(json::Object{{"name", size.name},
                                 {"low", size.low},
                                 {"high", size.high},
                                 {"multiple", size.multiple},
                                 {"buffer", executable.places.size() + i}});
  auto listOf = [&](ArrayRef<Formula> list) {
    return json::Array(llvm::map_range(list, [&](const Formula &each) {
      return each.toString(program.sizes);
    }));
  };
  for (auto [index, place] : llvm::enumerate(executable.places))
    if (const ProgramBuffer &buffer = program.buffers[place];
        !buffer.shape.empty())
      formulas.push_back(json::Object{{"buffer", index},
                                      {"shape", listOf(buffer.shape)},
                                      {"strides", listOf(buffer.strides)},
                                      {"padded", buffer.padded}});
  executable.description["sizes"] = std::move(sizes);
  executable.description["formulas"] = std::move(formulas);
}

Expected<std::unique_ptr<kb_executable>>
kb_executable::create(Site &site, std::shared_ptr<const Program> program,
                      ArrayRef<std::optional<std::string>> held) {
  auto executable = std::make_unique<kb_executable>(site, std::move(program));
  KB_TRY(hold(*executable, held));
  listBuffers(*executable);
  executable->description =
      describeProgram(*executable->program, site.device->info());
  describeFormulas(*executable);
  executable->onHost = std::make_unique<HostRunner>(*executable);
  if (site.context)
    executable->onStreams = std::make_unique<StreamRunner>(*executable);
  return executable;
}

ConstantsKey kb_executable::constantsKey(const uint64_t *addresses) const {
  ConstantsKey key;
  if (constants.empty())
    return key;
  key.reserve(constants.size() + 1);
  key.push_back(constantsVersion);
  for (unsigned index : constants)
    key.push_back(addresses[index]);
  return key;
}

static Expected<std::unique_ptr<kb_executable>> load(StringRef bytes,
                                                     const char *device) {
  KB_ASSIGN(Program program, deserializeProgram(bytes));
  KB_TRY(validate(program));
  const char *own = program.simulated ? "sim" : "cuda";
  KB_ASSIGN(Site * site,
            Site::open(device && StringRef(device) != "auto" ? device : own));
  if (site->device->isSimulator() != program.simulated)
    return invalid("the program was compiled for {0}, not for {1}", own,
                   site->device->info().id);
  return kb_executable::create(
      *site, std::make_shared<const Program>(std::move(program)), {});
}

kb_status kb_executable_load(const void *bytes, size_t size, const char *device,
                             kb_executable **executable) {
  KB_ENTER();
  if (!bytes || !executable)
    return reportNull(__func__);
  std::unique_ptr<kb_executable> loaded;
  kb_status status = report(
      load({static_cast<const char *>(bytes), size}, device).moveInto(loaded));
  *executable = loaded.release();
  return status;
}

kb_status kb_executable_serialize(const kb_executable *executable,
                                  const void **bytes, size_t *size) {
  if (!executable || !bytes || !size)
    return reportNull(__func__);
  std::string serialized = serialize(*executable->program);
  *size = serialized.size();
  *bytes = keepText(std::move(serialized));
  return KB_OK;
}

static Error cut(const kb_executable &whole, ArrayRef<int32_t> inputs,
                 int64_t leastBytes, kb_executable **handles) {
  static_assert(KB_MOST_SEGMENTS == kMostSegments);
  std::fill_n(handles, kMostSegments, nullptr);
  // Without held constants, callers number the buffers as the Program does.
  if (whole.places.size() != whole.held.size())
    return Error::success();
  llvm::BitVector freed(whole.program->buffers.size());
  for (int32_t input : inputs) {
    if (input < 0 || input >= std::ssize(whole.places))
      return invalid("there is no buffer {0}", input);
    freed.set(input);
  }
  std::vector<std::unique_ptr<kb_executable>> all;
  for (Segment &segment : cutIntoSegments(*whole.program, freed, leastBytes)) {
    KB_TRY(validate(segment.program));
    KB_ASSIGN(all.emplace_back(),
              kb_executable::create(
                  whole.site,
                  std::make_shared<const Program>(std::move(segment.program)),
                  {}));
    all.back()->description["origins"] = json::Array(segment.origins);
  }
  for (auto [index, segment] : llvm::enumerate(all))
    handles[index] = segment.release();
  return Error::success();
}

kb_status kb_executable_cut(const kb_executable *executable,
                            const int32_t *freed, int32_t num_freed,
                            int64_t least_bytes, kb_executable **segments) {
  KB_ENTER();
  if (!executable || !segments || (!freed && num_freed > 0))
    return reportNull(__func__);
  return report(cut(*executable, ArrayRef(freed, std::max(num_freed, 0)),
                    least_bytes, segments));
}

kb_status kb_executable_describe(const kb_executable *executable,
                                 const char **json) {
  if (!executable || !json)
    return reportNull(__func__);
  *json = keepJson(json::Object(executable->description));
  return KB_OK;
}

int32_t kb_executable_num_buffers(const kb_executable *executable) {
  return executable ? static_cast<int32_t>(executable->buffers.size()) : 0;
}

kb_status kb_executable_buffer(const kb_executable *executable, int32_t index,
                               kb_buffer *buffer) {
  if (!executable || !buffer)
    return reportNull(__func__);
  return report(bufferAt(executable->buffers, index, *buffer));
}

static Error checkCount(const char *function, const kb_executable *executable,
                        const void *list, int32_t count) {
  if (!executable || (!list && count != 0))
    return invalid("{0} was given a null pointer", function);
  if (count != kb_executable_num_buffers(executable))
    return invalid("{0} buffers are bound, and the program needs {1}", count,
                   executable->buffers.size());
  return Error::success();
}

static Error launch(kb_executable &executable, const uint64_t *addresses,
                    void *stream, uint64_t workspace) {
  KB_TRY(executable.site.checkOwned());
  KB_TRY(ErrorWords::takeFailure());
  return executable.onStreams->run(addresses, static_cast<cuda::Stream>(stream),
                                   workspace);
}

kb_status kb_executable_launch(kb_executable *executable,
                               const uint64_t *addresses, int32_t count,
                               void *stream) {
  return kb_executable_launch_in(executable, addresses, count, stream, 0);
}

kb_status kb_executable_launch_in(kb_executable *executable,
                                  const uint64_t *addresses, int32_t count,
                                  void *stream, uint64_t workspace) {
  if (Error error =
          checkCount("kb_executable_launch", executable, addresses, count))
    return report(std::move(error));
  if (!executable->onStreams)
    return kb_executable_run_host(executable, addresses, count);
  return report(launch(*executable, addresses, stream, workspace));
}

static Error runOnHost(kb_executable &executable, const uint64_t *addresses) {
  KB_TRY(executable.site.checkOwned());
  KB_TRY(ErrorWords::takeFailure());
  return executable.onHost->run(addresses);
}

kb_status kb_executable_run_host(kb_executable *executable,
                                 const uint64_t *addresses, int32_t count) {
  KB_ENTER();
  if (Error error = checkCount(__func__, executable, addresses, count))
    return report(std::move(error));
  return report(runOnHost(*executable, addresses));
}

static Expected<Located> locate(const kb_executable &executable,
                                const void *const *tensors) {
  size_t count = executable.places.size();
  if (executable.program->sizes.empty())
    return locateTensors(tensors, executable.buffers, executable.site.ordinal);
  SmallVector<uint64_t> sizes;
  for (auto [i, size] : llvm::enumerate(executable.program->sizes)) {
    if (!tensors[count + i])
      return invalid("the size '{0}' is a null pointer", size.name);
    sizes.push_back(*static_cast<const int64_t *>(tensors[count + i]));
  }
  KB_ASSIGN(Shape steps, stepsOf(*executable.program, sizes));
  std::vector<TensorSpec> specs(count);
  std::vector<kb_buffer> buffers =
      ArrayRef(executable.buffers).take_front(count);
  for (auto [place, spec, buffer] :
       llvm::zip_equal(executable.places, specs, buffers))
    narrow(executable.program->buffers[place], steps, spec, buffer);
  KB_ASSIGN(Located located,
            locateTensors(tensors, buffers, executable.site.ordinal));
  located.addresses.append(sizes);
  return located;
}

kb_status kb_executable_call(kb_executable *executable,
                             const void *const *tensors, int32_t count,
                             void *stream) {
  if (Error error = checkCount(__func__, executable, tensors, count))
    return report(std::move(error));
  Expected<Located> located = locate(*executable, tensors);
  if (!located)
    return report(located.takeError());
  const uint64_t *addresses = located->addresses.data();
  return located->onHost
             ? kb_executable_run_host(executable, addresses, count)
             : kb_executable_launch(executable, addresses, count, stream);
}

void kb_executable_constants_changed(kb_executable *executable) {
  if (executable)
    ++executable->constantsVersion;
}

void kb_executable_name_constants(kb_executable *executable, uint64_t name) {
  if (executable)
    executable->constantsName = name;
  kb_executable_constants_changed(executable);
}

static Error finish(kb_executable &executable) {
  KB_TRY(executable.site.checkOwned());
  if (executable.onStreams)
    KB_TRY(executable.onStreams->finish());
  return ErrorWords::takeFailure();
}

kb_status kb_executable_finish(kb_executable *executable) {
  return executable ? report(finish(*executable)) : reportNull(__func__);
}

kb_status kb_finish_checks(void) {
  ErrorWords::waitForAll();
  return report(ErrorWords::takeFailure());
}

void kb_executable_destroy(kb_executable *executable) {
  // A forked child leaves alone what it may not touch.
  if (!executable || wasForkedInVisit() ||
      llvm::errorToBool(executable->site.checkOwned()))
    return;
  Visit visit;
  delete executable;
}
