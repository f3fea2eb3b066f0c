#include "server/launch/kubernetes/https_watch.h"

#include <chrono>
#include <string_view>
#include <utility>

#include "absl/strings/str_split.h"

namespace traind {
namespace {

constexpr std::chrono::seconds kTimeToOpen(15);

}  // namespace

CURLcode HttpsWatch::Open() {
  // A connection that has died would look like a cluster at rest.
  curl_easy_setopt(curl(), CURLOPT_TCP_KEEPALIVE, 1L);
  curl_easy_setopt(curl(), CURLOPT_TCP_KEEPIDLE, 10L);
  curl_easy_setopt(curl(), CURLOPT_TCP_KEEPINTVL, 2L);
  curl_multi_add_handle(multi_.get(), curl());
  const auto deadline = std::chrono::steady_clock::now() + kTimeToOpen;
  while (std::chrono::steady_clock::now() < deadline) {
    Read();
    int64_t status = 0;
    curl_easy_getinfo(curl(), CURLINFO_RESPONSE_CODE, &status);
    if (end_ || status == 200) return end_.value_or(CURLE_OK);
    curl_multi_poll(multi_.get(), nullptr, 0, /*timeout_ms=*/1000, nullptr);
  }
  return CURLE_OPERATION_TIMEDOUT;
}

void HttpsWatch::Read() {
  for (size_t before = std::string::npos;
       !end_ && before != received_.size();) {
    before = received_.size();
    int count = 0;
    if (curl_multi_perform(multi_.get(), &count) != CURLM_OK)
      end_ = CURLE_RECV_ERROR;
    if (const CURLMsg* done = curl_multi_info_read(multi_.get(), &count))
      end_ = done->data.result;
  }
}

absl::StatusOr<std::vector<KubernetesApi::Change>> HttpsWatch::TakeChanges() {
  Read();
  if (end_) return absl::UnavailableError("the watch has ended");
  const std::string lines = received_.substr(0, received_.rfind('\n') + 1);
  received_.erase(0, lines.size());
  std::vector<KubernetesApi::Change> changes;
  for (const std::string_view line :
       absl::StrSplit(lines, '\n', absl::SkipEmpty())) {
    Json event = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    const std::string type = TextAt(event, "/type");
    // An ERROR says, for one, that the server no longer has the version.
    if (type != "ADDED" && type != "MODIFIED" && type != "DELETED")
      return absl::UnavailableError("the watch has failed");
    changes.push_back(
        {.deleted = type == "DELETED", .object = std::move(event["object"])});
  }
  return changes;
}

}  // namespace traind
