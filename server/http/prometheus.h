#ifndef SERVER_HTTP_PROMETHEUS_H_
#define SERVER_HTTP_PROMETHEUS_H_

#include "server/http/http.h"
#include "server/scheduler/backend.h"

namespace traind {

// Returns the Prometheus metrics of the coordinator and of the jobs that have
// ranks. docs/monitoring.md lists them.
absl::StatusOr<HttpBody> PrometheusMetrics(const Backend& backend);

}  // namespace traind

#endif  // SERVER_HTTP_PROMETHEUS_H_
