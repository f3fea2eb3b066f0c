// LibTorch contains Gloo but ships none of its headers, although
// ProcessGroupGloo.hpp includes five of them. This file declares the few types
// that it needs. traind's own code never creates or calls an object of these
// types.
#ifndef WORKER_DIST_GLOO_HEADERS_GLOO_CONTEXT_H_
#define WORKER_DIST_GLOO_HEADERS_GLOO_CONTEXT_H_

#include <chrono>
#include <string>
#include <vector>

namespace gloo {

class Context {
 public:
  void setTimeout(std::chrono::milliseconds timeout);
};

namespace transport {
class Device;
class UnboundBuffer;
}  // namespace transport

namespace rendezvous {
class Store {
 public:
  virtual ~Store();
  virtual void set(const std::string& key, const std::vector<char>& data) = 0;
  virtual std::vector<char> get(const std::string& key) = 0;
  virtual void wait(const std::vector<std::string>& keys) = 0;
  virtual void wait(const std::vector<std::string>& keys,
                    const std::chrono::milliseconds& timeout) = 0;
};
}  // namespace rendezvous

}  // namespace gloo

#endif  // WORKER_DIST_GLOO_HEADERS_GLOO_CONTEXT_H_
