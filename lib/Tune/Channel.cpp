#include "Channel.h"

#include <cerrno>
#include <poll.h>
#include <sys/socket.h>

using namespace kb;
using namespace kb::tune;

namespace {
/// Then come the numbers, and each part after its size.
struct Header {
  uint64_t tag = 0;
  uint64_t numbers = 0;
  uint64_t parts = 0;
};
} // namespace

/// A worker that a kernel has scribbled over may send anything.
static constexpr uint64_t kMaxItems = 1 << 20;
static constexpr uint64_t kMaxPartBytes = uint64_t(1) << 31;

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
  Header header = {static_cast<uint64_t>(message.tag), message.numbers.size(),
                   message.parts.size()};
  return put(socket, &header, sizeof header, wait) &&
         put(socket, message.numbers.data(), header.numbers * sizeof(double),
             wait) &&
         llvm::all_of(message.parts, [&](const std::string &part) {
           uint64_t size = part.size();
           return put(socket, &size, sizeof size, wait) &&
                  put(socket, part.data(), size, wait);
         });
}

std::optional<Message> tune::receive(int socket, const Wait &wait) {
  Header header;
  if (!get(socket, &header, sizeof header, wait) ||
      header.tag > static_cast<uint64_t>(Tag::Fault) ||
      header.numbers > kMaxItems || header.parts > kMaxItems)
    return std::nullopt;
  Message message = {static_cast<Tag>(header.tag),
                     std::vector<std::string>(header.parts),
                     std::vector<double>(header.numbers)};
  if (!get(socket, message.numbers.data(), header.numbers * sizeof(double),
           wait))
    return std::nullopt;
  for (std::string &part : message.parts) {
    uint64_t size = 0;
    if (!get(socket, &size, sizeof size, wait) || size > kMaxPartBytes)
      return std::nullopt;
    part.resize(size);
    if (!get(socket, part.data(), size, wait))
      return std::nullopt;
  }
  return message;
}
