#ifndef SERVER_HTTP_CONNECTION_CUTTER_H_
#define SERVER_HTTP_CONNECTION_CUTTER_H_

#include <thread>

#include "absl/synchronization/notification.h"
#include "absl/time/time.h"

namespace traind {

// Shuts down each connection to a port of this process once it is older than a
// deadline, or up to a fifth of that later. It shuts down the rest when it is
// destroyed.
//
// The HTTP library limits only each read and each write, so a client that
// trickles could keep its thread for good. The library does not give its
// sockets either, so this class looks for them among the process's descriptors.
class ConnectionCutter {
 public:
  ConnectionCutter(int port, absl::Duration deadline);
  ~ConnectionCutter() { stopping_.Notify(); }

 private:
  void Run(int port, absl::Duration deadline);

  absl::Notification stopping_;
  std::jthread thread_;
};

}  // namespace traind

#endif  // SERVER_HTTP_CONNECTION_CUTTER_H_
