// Declares the HTTP requests that the hub needs. All retry transient failures,
// and return UNAVAILABLE if those persist. They wait for a rate limit to end.
// The token is never sent on after a redirect to another host.
#ifndef WORKER_HUB_HTTP_H_
#define WORKER_HUB_HTTP_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "common/base/status.h"
#include "common/fs/file.h"
#include "common/http/client.h"

namespace traind {

struct HttpRequest {
  std::string url, token;
  // Is told of each wait for a rate limit.
  std::function<void(const std::string&)> notify;
};

// Decides whether a request that failed is sent again, and waits until then.
class Retries {
 public:
  // `request` must outlive this object.
  Retries(const HttpRequest& request, int tries)
      : request_(request), tries_(tries) {}

  // Returns the error to give up with, or OK once it is time for another try.
  // Only an UNAVAILABLE `fault` gets one.
  absl::Status Await(const absl::Status& fault, const HttpReply& reply);

  // Forgets the failures so far.
  void NoteProgress() {
    failures_ = limits_ = 0;
    waited_ = absl::ZeroDuration();
  }

 private:
  const HttpRequest& request_;
  const int tries_;
  int failures_ = 0;
  int limits_ = 0;
  absl::Duration waited_;
};

// Works like SendHttp, but a status that may pass is UNAVAILABLE too.
absl::Status SendOnce(const HttpCall& call, HttpReply& reply);

// Sends a HEAD request and follows redirects, except one that already gives the
// size and the hash of the file behind it.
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
