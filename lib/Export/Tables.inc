// The first part of an export's source, as a string: its data. Export.cpp fills in
// each key.
R"c(// Exported by kb: $title$
//
// Tables describe the kernels and their launches. The code that follows them runs any such tables.

#include "$name$.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Woverlength-strings"

struct kernel {
  const char *name, *cubin, *ptx;
  unsigned blocks, threads, cluster_blocks, shared_bytes;
  int all_resident; // Whether blocks wait for each other.
  unsigned num_checks;
  const char *const *checks;
};

// The arguments of cuTensorMapEncodeTiled, or of cuTensorMapEncodeIm2col.
struct map {
  int type, swizzle, promotion;
  uint32_t rank;
  uint64_t offset, sizes[5], strides[5];
  uint32_t box[5], steps[5];
  int is_im2col, lower[3], upper[3];
  void (*live)(const int64_t *s, uint64_t *sizes); // Null if its sizes are fixed.
};

// A bound buffer or size, or with -1 an offset in the program's own memory; or a map of either.
struct param {
  int buffer;
  uint64_t offset;
  const struct map *map;
};

struct launch {
  int kernel, sets_up;
  int overlaps; // Whether the kernel waits by itself for the launch before.
  int num_params;
  const struct param *params;
};

enum {
  CAPABILITY = $capability$,
  ONLY_THAT_CAPABILITY = $only_that$,
  NUM_BUFFERS = $num_buffers$,
  NUM_SIZES = $num_sizes$,
  NUM_KERNELS = $num_kernels$,
  NUM_LAUNCHES = $num_launches$,
  NUM_ERROR_WORDS = $num_error_words$,
  MOST_PARAMS = $most_params$,
  HAS_SET_UP = $has_set_up$
};

// The program's memory begins with its state, which starts as zeros: an error word for each
// launch, and the kernels' counters. The workspace follows.
static const size_t state_bytes = $state_bytes$, total_bytes = $total_bytes$;
static const size_t weight_bytes = $weight_bytes$;
static const char weight_header[] = $weight_header$;

$buffers$

// Here and in the maps, `s` has each size of a run divided by its multiple.
static int is_empty(int buffer, const int64_t *s) {
  (void)s;
  switch (buffer) {$empty_cases$
  default:
    return $name$_buffers[buffer].storage_bytes == 0;
  }
}

// The outputs of which a run writes only a part, and then -1.
static const int updated_in_place[] = $updated_in_place$;

$kernels$

$launches$
)c"
