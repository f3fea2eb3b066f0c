#ifndef WORKER_DIST_NETWORK_INTERFACE_H_
#define WORKER_DIST_NETWORK_INTERFACE_H_

#include <string>

namespace traind {

// Sets NCCL_SOCKET_IFNAME to the interface that has the IP address `host`,
// unless it is set or there is none. Left to itself, NCCL may pick a network
// that the peers cannot reach, and listens beyond loopback for local ranks.
void DefaultNcclInterface(const std::string& host);

}  // namespace traind

#endif  // WORKER_DIST_NETWORK_INTERFACE_H_
