// The context switch for x86-64 and AArch64. It saves the registers that a call
// must preserve. Kernels never change the floating-point mode, so that is left.

#include "Fiber.h"

using namespace kb;
using namespace kb::sim;

/// Where a new fiber's first switch returns to: calls its body.
void startFiber() asm("kb_sim_start_fiber");

#if defined(__x86_64__)

// From the stack pointer up: r15, r14, r13, r12, rbx, rbp, the return address.
constexpr size_t kFrameWords = 7, kBodyAt = 2, kArgumentAt = 3, kReturnAt = 6;

asm(R"(
  .pushsection .text
  .globl kb_sim_switch_fiber, kb_sim_start_fiber
  .hidden kb_sim_switch_fiber, kb_sim_start_fiber
  .p2align 4
kb_sim_switch_fiber:
  pushq %rbp
  pushq %rbx
  pushq %r12
  pushq %r13
  pushq %r14
  pushq %r15
  movq %rsp, (%rdi)
  movq %rsi, %rsp
  popq %r15
  popq %r14
  popq %r13
  popq %r12
  popq %rbx
  popq %rbp
  ret
kb_sim_start_fiber:
  movq %r12, %rdi
  callq *%r13
  ud2
  .popsection
)");

#elif defined(__aarch64__)

// From the stack pointer up: x19 to x30, then d8 to d15.
constexpr size_t kFrameWords = 20, kBodyAt = 0, kArgumentAt = 1, kReturnAt = 11;

asm(R"(
  .pushsection .text
  .globl kb_sim_switch_fiber, kb_sim_start_fiber
  .hidden kb_sim_switch_fiber, kb_sim_start_fiber
  .p2align 4
kb_sim_switch_fiber:
  stp x19, x20, [sp, #-160]!
  stp x21, x22, [sp, #16]
  stp x23, x24, [sp, #32]
  stp x25, x26, [sp, #48]
  stp x27, x28, [sp, #64]
  stp x29, x30, [sp, #80]
  stp d8, d9, [sp, #96]
  stp d10, d11, [sp, #112]
  stp d12, d13, [sp, #128]
  stp d14, d15, [sp, #144]
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ldp x21, x22, [sp, #16]
  ldp x23, x24, [sp, #32]
  ldp x25, x26, [sp, #48]
  ldp x27, x28, [sp, #64]
  ldp x29, x30, [sp, #80]
  ldp d8, d9, [sp, #96]
  ldp d10, d11, [sp, #112]
  ldp d12, d13, [sp, #128]
  ldp d14, d15, [sp, #144]
  ldp x19, x20, [sp], #160
  ret
kb_sim_start_fiber:
  mov x0, x20
  blr x19
  brk #0
  .popsection
)");

#else
#error "The simulator needs an x86-64 or AArch64 host"
#endif

Fiber sim::makeFiber(uint8_t *stackTop, void (*body)(void *), void *argument) {
  auto *frame = reinterpret_cast<uintptr_t *>(stackTop) - kFrameWords;
  std::fill_n(frame, kFrameWords, 0);
  frame[kBodyAt] = reinterpret_cast<uintptr_t>(body);
  frame[kArgumentAt] = reinterpret_cast<uintptr_t>(argument);
  frame[kReturnAt] = reinterpret_cast<uintptr_t>(&startFiber);
  return frame;
}

Error Stacks::reserve(size_t count) {
  static_assert(kBytes % 16 == 0, "calls need an aligned stack");
  size_t bytes = (count + 1) * kBytes;
  if (mapping && mapping->size >= bytes)
    return Error::success();
  mapping.reset();
  KB_ASSIGN(mapping, Mapping::create(bytes, Mapping::Pages::Small));
  return Error::success();
}
