// Declares the two HTTP requests that the hub needs. Both retry transient
// failures, and return UNAVAILABLE if those persist. The token is never sent on
// after a redirect to another host.
#ifndef WORKER_HUB_HTTP_H_
#define WORKER_HUB_HTTP_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "common/base/status.h"
#include "common/fs/file.h"

namespace traind {

struct HttpReply {
  int status = 0;
  // The keys are the header names in lower case.
  std::map<std::string, std::string> headers;

  // Returns an empty string if the header is absent.
  std::string Header(const std::string& name) const {
    return headers.contains(name) ? headers.at(name) : "";
  }
};

// Sends a HEAD request and follows redirects. The result merges the headers of
// all replies, and a later reply overrides an earlier one.
absl::StatusOr<HttpReply> HttpHead(const std::string& url,
                                   const std::string& token);

struct Download {
  std::string url, token;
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
