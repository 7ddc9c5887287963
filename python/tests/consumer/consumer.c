#include <kb/CAPI/Compiler.h>

#include <stdio.h>
#include <stdlib.h>

static void check(kb_status status) {
  if (status != KB_OK) {
    fprintf(stderr, "%s\n", kb_last_error());
    exit(1);
  }
}

int main(void) {
  kb_graph *graph;
  check(kb_graph_create(0, &graph));
  int64_t shape[] = {4};
  kb_buffer input = {.name = "x", .dtype = "float32", .shape = shape, .rank = 1};
  int32_t x, y, num_results = 1;
  check(kb_graph_add_input(graph, &input, NULL, NULL, &x));
  int64_t operand = x;
  kb_argument argument = {"X", KB_ARGUMENT_VALUES, 1, &operand};
  check(kb_graph_add_call(graph, "onnx.Relu", &argument, 1, NULL, &num_results, &y));
  check(kb_graph_add_output(graph, y, NULL, -1));

  kb_executable *relu;
  check(kb_compile(graph, "{\"device\": \"auto\"}", NULL, &relu));
  float in[] = {-2, -1, 1, 2}, out[4];
  uint64_t addresses[] = {(uintptr_t)in, (uintptr_t)out};
  check(kb_executable_run_host(relu, addresses, 2));
  printf("%g %g %g %g\n", out[0], out[1], out[2], out[3]);
  kb_executable_destroy(relu);
  kb_graph_destroy(graph);
}
