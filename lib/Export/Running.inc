// The last part of an export's source: launching.
R"c(
static uint64_t address_of(const program *p, void *const *pointers, int buffer) {
  int64_t offset = $name$_buffers[buffer].weight_offset;
  if (!pointers[buffer] && p->weights && offset >= 0)
    return p->weights + (uint64_t)offset;
  return (uintptr_t)pointers[buffer];
}

static kbx_status read_sizes(void *const *pointers, int64_t *s) {
  for (int i = NUM_BUFFERS - NUM_SIZES; i < NUM_BUFFERS; ++i) {
    const int64_t *range = $name$_buffers[i].shape, value = (int64_t)(uintptr_t)pointers[i];
    if (value < range[0] || value > range[1] || value % range[2] != 0)
      return fail(KBX_INVALID, "the size '%s' is %lld, must be a multiple of %lld from %lld to %lld",
                  $name$_buffers[i].name, (long long)value, (long long)range[2],
                  (long long)range[0], (long long)range[1]);
    *s++ = value / range[2];
  }
  return KBX_OK;
}

static kbx_status check_pointers(const program *p, void *const *pointers) {
  if (!p || !pointers)
    return fail(KBX_INVALID, "the program or the list of pointers is null");
  int64_t s[NUM_SIZES + 1] = {0};
  TRY(read_sizes(pointers, s));
  for (int i = 0; i < NUM_BUFFERS; ++i) {
    uint64_t address = address_of(p, pointers, i);
    if (!is_empty(i, s) && (address == 0 || address % 16 != 0))
      return fail(KBX_INVALID,
                  "buffer '%s' is bound to address 0x%llx, must be a non-zero multiple of 16",
                  $name$_buffers[i].name, (unsigned long long)address);
  }
  return KBX_OK;
}

static kbx_status launch(const program *p, const struct launch *l, void *const *pointers,
                         void *stream) {
  enum { CLUSTER_SIZE = 4, DEPENDENT = 6, NO_INTERLEAVE = 0, FILL_ZEROS = 0 };
  const struct kernel *k = &kernels[l->kernel];
  // Each parameter has a slot that can hold a map; a pointer takes its start.
  struct tensor_map slots[MOST_PARAMS + 1];
  void *arguments[MOST_PARAMS + 1];
  for (int i = 0; i < l->num_params; ++i) {
    const struct param *param = &l->params[i];
    const struct map *m = param->map;
    uint64_t address =
        param->buffer < 0 ? p->memory + param->offset : address_of(p, pointers, param->buffer);
    arguments[i] = &slots[i];
    slots[i].opaque[0] = address;
    if (!m)
      continue;
    uint64_t sizes[5];
    memcpy(sizes, m->sizes, sizeof sizes);
    if (m->live) {
      int64_t s[NUM_SIZES + 1] = {0};
      TRY(read_sizes(pointers, s));
      m->live(s, sizes);
    }
    if (m->is_im2col)
      TRY(CUDA(cuTensorMapEncodeIm2col, &slots[i], m->type, m->rank, address + m->offset, sizes,
               m->strides, m->lower, m->upper, m->box[0], m->box[1], m->steps, NO_INTERLEAVE,
               m->swizzle, m->promotion, FILL_ZEROS));
    else
      TRY(CUDA(cuTensorMapEncodeTiled, &slots[i], m->type, m->rank, address + m->offset, sizes,
               m->strides, m->box, m->steps, NO_INTERLEAVE, m->swizzle, m->promotion, FILL_ZEROS));
  }
  struct attribute attributes[2];
  unsigned count = 0;
  if (k->cluster_blocks > 1)
    attributes[count++] = (struct attribute){CLUSTER_SIZE, 0, {k->cluster_blocks, 1, 1}};
  // Before CUDA 12.3, a graph cannot capture a dependent launch.
  if (l->overlaps && p->driver_version >= 12030)
    attributes[count++] = (struct attribute){DEPENDENT, 0, {1}};
  struct config config = {{k->blocks, 1, 1}, {k->threads, 1, 1},        k->shared_bytes,
                          stream,            count ? attributes : NULL, count};
  return CUDA(cuLaunchKernelEx, &config, p->functions[l->kernel], arguments, NULL);
}

static kbx_status launch_all(const program *p, int sets_up, void *const *pointers, void *stream) {
  for (int i = 0; i < NUM_LAUNCHES; ++i)
    if (launches[i].sets_up == sets_up && kernels[launches[i].kernel].blocks > 0)
      TRY(launch(p, &launches[i], pointers, stream));
  return KBX_OK;
}

kbx_status $name$_prepare(program *p, void *const *pointers, void *stream) {
  TRY(check_pointers(p, pointers));
  TRY(CUDA(cuCtxPushCurrent_v2, p->context));
  kbx_status status = launch_all(p, 1, pointers, stream);
  p->prepared = status == KBX_OK;
  return leave(p, status);
}

static kbx_status run(program *p, void *const *pointers, void *stream) {
  if (!p->prepared) {
    int capturing = 0;
    TRY(CUDA(cuStreamIsCapturing, stream, &capturing));
    TRY(launch_all(p, 1, pointers, stream));
    // What was captured has not run, and perhaps never will.
    p->prepared = !capturing;
  }
  for (const int *output = updated_in_place; *output >= 0; ++output) {
    const kbx_buffer *buffer = &$name$_buffers[*output];
    uint64_t to = address_of(p, pointers, *output), from = address_of(p, pointers, buffer->replaces);
    if (to != from)
      TRY(CUDA(cuMemcpyDtoDAsync_v2, to, from, (size_t)buffer->storage_bytes, stream));
  }
  return launch_all(p, 0, pointers, stream);
}

kbx_status $name$_run(program *p, void *const *pointers, void *stream) {
  TRY(check_pointers(p, pointers));
  TRY(CUDA(cuCtxPushCurrent_v2, p->context));
  return leave(p, run(p, pointers, stream));
}

static kbx_status finish(const program *p, void *stream) {
  uint32_t words[NUM_ERROR_WORDS + 1] = {0};
  size_t bytes = NUM_ERROR_WORDS * sizeof words[0];
  int capturing = 0;
  TRY(CUDA(cuStreamIsCapturing, stream, &capturing));
  if (capturing)
    return fail(KBX_INVALID, "cannot wait for a stream that is being captured");
  if (bytes != 0)
    TRY(CUDA(cuMemcpyDtoHAsync_v2, words, p->memory, bytes, stream));
  TRY(CUDA(cuStreamSynchronize, stream));
  for (int i = 0; i < NUM_ERROR_WORDS; ++i) {
    const struct kernel *k = &kernels[launches[i].kernel];
    if (words[i] == 0)
      continue;
    // The next run may be on another stream, so the clearing must be over.
    TRY(CUDA(cuMemsetD8Async, p->memory, 0, bytes, stream));
    TRY(CUDA(cuStreamSynchronize, stream));
    return fail(KBX_INVALID, "%s",
                words[i] <= k->num_checks ? k->checks[words[i] - 1] : "an error word was overwritten");
  }
  return KBX_OK;
}

kbx_status $name$_finish(program *p, void *stream) {
  if (!p)
    return fail(KBX_INVALID, "the program is null");
  TRY(CUDA(cuCtxPushCurrent_v2, p->context));
  return leave(p, finish(p, stream));
}
)c"
