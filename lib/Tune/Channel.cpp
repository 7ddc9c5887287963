#include "Channel.h"

#include "kb/Program/Bytes.h"

#include <cerrno>
#include <poll.h>
#include <sys/socket.h>

using namespace kb;
using namespace kb::tune;

namespace kb::tune {
static constexpr auto lastOf(Tag) { return Tag::Fault; }
static auto fieldsOf(MaybeConst<Message> auto &x) {
  return std::tie(x.tag, x.parts, x.numbers);
}
} // namespace kb::tune

/// A worker that a kernel has scribbled over may send anything.
static constexpr uint64_t kMaxMessageBytes = uint64_t(1) << 32;

/// Calls `move(done)` until `size` bytes have gone through the socket.
static bool transfer(int socket, int16_t event, size_t size, const Wait &wait,
                     llvm::function_ref<ssize_t(size_t)> move) {
  for (size_t done = 0; done < size;) {
    ssize_t count = move(done);
    if (count > 0) {
      done += count;
      continue;
    }
    if (count == 0 || (errno != EAGAIN && errno != EINTR) || wait.isOver())
      return false;
    if (wait.meanwhile)
      wait.meanwhile();
    pollfd ready = {socket, event, 0};
    poll(&ready, 1, wait.meanwhile ? 4 : 100);
  }
  return true;
}

static bool put(int socket, const void *data, size_t size, const Wait &wait) {
  return transfer(socket, POLLOUT, size, wait, [&](size_t done) {
    return ::send(socket, static_cast<const char *>(data) + done, size - done,
                  MSG_DONTWAIT | MSG_NOSIGNAL);
  });
}

static bool get(int socket, void *data, size_t size, const Wait &wait) {
  return transfer(socket, POLLIN, size, wait, [&](size_t done) {
    return recv(socket, static_cast<char *>(data) + done, size - done,
                MSG_DONTWAIT);
  });
}

bool tune::send(int socket, const Message &message, const Wait &wait) {
  std::string bytes = toBytes(message);
  uint64_t size = bytes.size();
  return put(socket, &size, sizeof size, wait) &&
         put(socket, bytes.data(), size, wait);
}

std::optional<Message> tune::receive(int socket, const Wait &wait) {
  uint64_t size = 0;
  if (!get(socket, &size, sizeof size, wait) || size > kMaxMessageBytes)
    return std::nullopt;
  std::string bytes(size, 0);
  if (!get(socket, bytes.data(), size, wait))
    return std::nullopt;
  return fromBytes<Message>(bytes);
}
