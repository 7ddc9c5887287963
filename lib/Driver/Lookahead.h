// Makes the items of a list on other threads, a bounded way ahead of their use.

#ifndef KB_LIB_DRIVER_LOOKAHEAD_H
#define KB_LIB_DRIVER_LOOKAHEAD_H

#include "llvm/Support/ThreadPool.h"

#include <atomic>
#include <deque>
#include <optional>

namespace kb::driver {

template <typename T> class Lookahead {
public:
  /// With no threads, `next` makes each item itself.
  Lookahead(size_t begin, size_t end, unsigned threads,
            std::function<T(size_t)> make)
      : make(std::move(make)), position(begin), end(end),
        window(2 * size_t(threads)) {
    if (threads > 0)
      pool.emplace(llvm::hardware_concurrency(threads));
  }
  /// Waits for the items that are begun, and drops the others.
  ~Lookahead() { cancelled = true; }

  /// Call it at most once for each item.
  T next() {
    if (!pool)
      return make(position++);
    for (; position < end && pending.size() <= window; ++position) {
      auto slot = std::make_shared<std::optional<T>>();
      pending.push_back({slot, pool->async([this, slot, index = position] {
                           if (!cancelled)
                             *slot = make(index);
                         })});
    }
    Pending first = std::move(pending.front());
    pending.pop_front();
    first.done.wait();
    return std::move(first.item->value());
  }

private:
  struct Pending {
    std::shared_ptr<std::optional<T>> item;
    std::shared_future<void> done;
  };

  std::function<T(size_t)> make;
  size_t position, end, window;
  std::atomic<bool> cancelled = false;
  std::deque<Pending> pending;
  /// Last, so that its threads end before what they use is destroyed.
  std::optional<llvm::DefaultThreadPool> pool;
};

} // namespace kb::driver

#endif // KB_LIB_DRIVER_LOOKAHEAD_H
