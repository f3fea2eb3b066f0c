#ifndef WORKER_DIST_NETWORK_INTERFACE_H_
#define WORKER_DIST_NETWORK_INTERFACE_H_

#include <string>

namespace traind {

// Sets NCCL_SOCKET_IFNAME to the interface that has the IP address `host`. It
// does nothing if the variable is already set or no interface matches. Without
// the variable, NCCL may pick a network that the other ranks cannot reach, and
// it listens beyond loopback even when all ranks are local.
void DefaultNcclInterface(const std::string& host);

}  // namespace traind

#endif  // WORKER_DIST_NETWORK_INTERFACE_H_
