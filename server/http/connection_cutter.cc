#include "server/http/connection_cutter.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>

namespace traind {
namespace {

using Clock = std::chrono::steady_clock;

// Returns the inode of the socket, if it is a connection to that port.
std::optional<ino_t> ConnectionTo(int port, int descriptor) {
  // An IPv4 address has its port in the same place.
  sockaddr_in6 local{}, peer{};
  socklen_t local_size = sizeof local, peer_size = sizeof peer;
  struct stat info;
  if (getsockname(descriptor, reinterpret_cast<sockaddr*>(&local),
                  &local_size) != 0 ||
      (local.sin6_family != AF_INET && local.sin6_family != AF_INET6) ||
      ntohs(local.sin6_port) != port ||
      getpeername(descriptor, reinterpret_cast<sockaddr*>(&peer), &peer_size) !=
          0 ||
      fstat(descriptor, &info) != 0)
    return std::nullopt;
  return info.st_ino;
}

// Maps the inode of each connection to its descriptor.
std::map<ino_t, int> FindConnections(int port) {
  std::map<ino_t, int> found;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", error), end;
       entry != end; entry.increment(error)) {
    const int descriptor = std::stoi(entry->path().filename());
    if (const auto inode = ConnectionTo(port, descriptor))
      found[*inode] = descriptor;
  }
  return found;
}

void Cut(int port, ino_t inode, int descriptor) {
  // A copy, as the number may pass to another file meanwhile.
  const int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (copy < 0) return;
  if (ConnectionTo(port, copy) == inode) shutdown(copy, SHUT_RDWR);
  close(copy);
}

}  // namespace

ConnectionCutter::ConnectionCutter(int port, absl::Duration deadline)
    : thread_([this, port, deadline] { Run(port, deadline); }) {}

void ConnectionCutter::Run(int port, absl::Duration deadline) {
  std::map<ino_t, Clock::time_point> first_seen;
  for (bool last = false; !last;) {
    last = stopping_.WaitForNotificationWithTimeout(deadline / 10);
    const Clock::time_point now = Clock::now();
    const auto known = std::exchange(first_seen, {});
    for (const auto& [inode, descriptor] : FindConnections(port)) {
      first_seen[inode] = known.contains(inode) ? known.at(inode) : now;
      if (last || absl::FromChrono(now - first_seen[inode]) >= deadline)
        Cut(port, inode, descriptor);
    }
  }
}

}  // namespace traind
