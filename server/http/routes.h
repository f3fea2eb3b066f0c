#ifndef SERVER_HTTP_ROUTES_H_
#define SERVER_HTTP_ROUTES_H_

#include "server/http/http.h"
#include "server/scheduler/backend.h"

namespace traind {

// Answers a request for the web page, for its data under /api/, for
// Prometheus's /metrics or for /healthz. Only the page's own files and /healthz
// need no token.
absl::StatusOr<HttpBody> Route(const Backend& backend,
                               const HttpRequest& request);

}  // namespace traind

#endif  // SERVER_HTTP_ROUTES_H_
