// Declares the HTTP requests that the hub needs. All retry transient failures,
// and return UNAVAILABLE if those persist. They wait for a rate limit to end.
// The token is never sent on after a redirect to another host.
#ifndef WORKER_HUB_HTTP_H_
#define WORKER_HUB_HTTP_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/fs/file.h"

namespace traind {

struct HttpRequest {
  std::string url, token;
  // Is told of each wait for a rate limit.
  std::function<void(const std::string&)> notify;
};

struct HttpReply {
  int status = 0;
  // The keys are the header names in lower case.
  std::map<std::string, std::string> headers;
  // Is the address that answered, after any redirects.
  std::string url;
  // Is set only by HttpGet.
  std::string body;

  // Returns an empty string if the header is absent.
  std::string Header(const std::string& name) const {
    return headers.contains(name) ? headers.at(name) : "";
  }
};

// Sends a HEAD request and follows redirects, except one that already gives the
// size and the hash of the file behind it. The result merges the headers of all
// replies, and a later reply overrides an earlier one.
absl::StatusOr<HttpReply> HttpHead(const HttpRequest& request);

// Sends a GET request for a body that fits in memory, and follows redirects.
absl::StatusOr<HttpReply> HttpGet(const HttpRequest& request);

// Returns the absolute address that the Link header gives for the next page. It
// is empty on the last page.
std::string NextPage(const HttpReply& reply);

// Returns how long the RateLimit or Retry-After header says to wait.
std::optional<absl::Duration> RequestedPause(const HttpReply& reply);

// Returns true if two addresses have the same scheme, host and port.
bool SameOrigin(const std::string& a, const std::string& b);

// Percent-encodes all that is special in a URL, except for slashes.
std::string EscapeUrlPath(std::string_view path);

struct Download {
  HttpRequest request;
  Path path;
  // The file is checked against this size and digest, where they are set.
  std::optional<int64_t> bytes;
  std::string sha256;
  // Is called often, with the number of bytes downloaded so far.
  std::function<void(int64_t)> on_progress;
};

// Downloads to PATH.incomplete, and renames that to `path` once it is complete.
// An interrupted download resumes from the end of the incomplete file, in this
// call or a later one. The caller must ensure that a path has only one writer
// at a time.
absl::Status HttpDownload(const Download& download);

}  // namespace traind

#endif  // WORKER_HUB_HTTP_H_
