// Sends one HTTP request. Whether to try again is the caller's decision.
#ifndef COMMON_HTTP_CLIENT_H_
#define COMMON_HTTP_CLIENT_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/fs/file.h"

namespace traind {

struct HttpReply {
  int status = 0;
  // The keys are the header names in lower case. After redirects, they are
  // those of all replies, and a later reply overrides an earlier one.
  std::map<std::string, std::string> headers;
  // Is the address that answered, after any redirects.
  std::string url;
  std::string body;

  bool ok() const { return status / 100 == 2; }
  // Returns true if the status says that a later try may succeed.
  bool is_transient() const {
    return status == 408 || status == 429 || status >= 500;
  }
  // Returns an empty string if the header is absent.
  std::string Header(const std::string& name) const {
    return headers.contains(name) ? headers.at(name) : "";
  }
};

struct HttpCall {
  enum class Method { kGet, kHead, kPost, kPut };

  struct FileRange {
    const File* file = nullptr;
    int64_t offset = 0, bytes = 0;
  };

  // The first two are paths of PEM files. The client's has its key too.
  struct Tls {
    std::string authority, client_certificate;
    bool verify = true;
  };

  Method method = Method::kGet;
  std::string url;
  // A user and a password win over a bearer token. None of them is sent on
  // after a redirect to another host.
  std::string token, user, password;
  // Each is a line such as "Accept: text/plain".
  std::vector<std::string> headers;
  // A POST request sends `body`, and a PUT request streams `upload`.
  std::string_view body;
  FileRange upload;
  Tls tls;
  // Apart from this limit, a call ends after two minutes without traffic.
  absl::Duration timeout = absl::InfiniteDuration();

  // The three hooks are optional. This one sees each reply's headers, also a
  // redirect's, and returns true if the call needs nothing more.
  std::function<bool(const HttpReply&)> is_enough;
  // Takes the body in parts, in place of the reply. An error ends the call.
  std::function<absl::Status(std::string_view)> on_body;
  // Is called at least once a second with the bytes that have been sent. It
  // returns false to give up.
  std::function<bool(int64_t)> on_progress;
};

// Sends the request on a new connection, and follows redirects. It succeeds
// whatever the reply's status is, and returns UNAVAILABLE if no whole reply
// came. No error has the address, as that may hold a secret.
absl::Status SendHttp(const HttpCall& call, HttpReply& reply);

// Percent-encodes all that is special in a URL, except for slashes.
std::string EscapeUrlPath(std::string_view path);

// Returns what a server said, cut short and without any of the `secrets`.
std::string WithoutSecrets(std::string said,
                           const std::vector<std::string>& secrets);

}  // namespace traind

#endif  // COMMON_HTTP_CLIENT_H_
