// The two requests that the hub needs. Both retry passing failures, and end in
// UNAVAILABLE if those persist. A token never follows a redirect to another
// host.
#ifndef WORKER_HUB_HTTP_H_
#define WORKER_HUB_HTTP_H_

#include <map>
#include <string>

#include "common/file.h"
#include "common/status.h"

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

// The file appears only once it is whole.
absl::Status HttpDownload(const std::string& url, const std::string& token,
                          const Path& path);

}  // namespace traind

#endif  // WORKER_HUB_HTTP_H_
