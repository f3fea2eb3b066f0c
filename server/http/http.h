#ifndef SERVER_HTTP_HTTP_H_
#define SERVER_HTTP_HTTP_H_

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/time/time.h"
#include "common/base/status.h"

namespace traind {

struct HttpRequest {
  std::string path;
  std::map<std::string, std::string> query;
  // Holds the bearer token. It is empty if the request has none.
  std::string token;
};

struct HttpBody {
  std::string type, text;
};

// Answers GET requests until it is destroyed. A handler's error becomes the
// matching HTTP status, with its message as plain text.
class HttpServer {
 public:
  using Handler = std::function<absl::StatusOr<HttpBody>(const HttpRequest&)>;

  struct Options {
    std::string host;
    // With 0, the server picks a free port.
    int port = 0;
    // These are the paths of PEM files. Without them the server uses no TLS.
    std::string tls_cert, tls_key;
    // A client has this long to connect, send its request and read the reply.
    absl::Duration deadline = absl::Seconds(20);
  };

  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(
      const Options& options, Handler handler);

  virtual ~HttpServer() = default;
  virtual int port() const = 0;
};

}  // namespace traind

#endif  // SERVER_HTTP_HTTP_H_
