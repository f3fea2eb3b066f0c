// The two requests that the hub needs. Both retry passing failures, and end in
// UNAVAILABLE if those persist. A token never follows a redirect to another
// host.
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
  // By lower-case name.
  std::map<std::string, std::string> headers;

  // Empty if absent.
  std::string Header(const std::string& name) const {
    return headers.contains(name) ? headers.at(name) : "";
  }
};

// Follows redirects. The headers are those of all replies, the later winning.
absl::StatusOr<HttpReply> HttpHead(const std::string& url,
                                   const std::string& token);

struct Download {
  std::string url, token;
  Path path;
  // Each is checked if it is known.
  std::optional<int64_t> bytes;
  std::string sha256;
  // Gets the bytes so far, often.
  std::function<void(int64_t)> on_progress;
};

// The file appears only once it is whole. Until then it is PATH.incomplete,
// from whose end this or a later download goes on. A path may have one writer
// at a time.
absl::Status HttpDownload(const Download& download);

}  // namespace traind

#endif  // WORKER_HUB_HTTP_H_
