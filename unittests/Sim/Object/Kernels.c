// A kernel as the compiler would leave it: it calls a hook, libm and builtins.

#include <math.h>
#include <stdint.h>

void *kb_sim_access(void *thread, uint64_t address, uint32_t site);

/// values[1] = 5 ^ values[0], rounded to f16.
void power(void *thread, const uint64_t *params) {
  float exponent = *(float *)kb_sim_access(thread, params[0], 0);
  volatile _Float16 rounded = (_Float16)powf(5, exponent);
  *(float *)kb_sim_access(thread, params[0] + 4, 0) = rounded;
}
