#include "../Common.h"
std::unique_ptr<kb::Schedule> kb::contractionSchedule(const KernelParts &,
                                                      const Target &) {
  return nullptr;
}
