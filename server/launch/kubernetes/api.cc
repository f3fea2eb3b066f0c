#include "server/launch/kubernetes/api.h"

#include <curl/curl.h>
#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <utility>

#include "absl/strings/match.h"
#include "server/launch/kubernetes/https_watch.h"

namespace traind {
namespace {

constexpr int64_t kCallSeconds = 15;
// The server then ends a watch. That bounds how long one can hang unnoticed.
constexpr int64_t kWatchSeconds = 300;

absl::Status Unavailable(std::string_view why) {
  return absl::UnavailableError(
      absl::StrCat("the Kubernetes API is out of reach: ", why));
}

size_t OnBody(char* data, size_t /*one*/, size_t size, std::string* body) {
  body->append(data, size);
  return size;
}

absl::StatusCode CodeOf(int64_t http_status) {
  switch (http_status) {
    case 400:
    case 413:
    case 422:
      return absl::StatusCode::kInvalidArgument;
    case 403:
      return absl::StatusCode::kPermissionDenied;
    case 404:
      return absl::StatusCode::kNotFound;
    case 409:
      return absl::StatusCode::kAlreadyExists;
    default:
      return absl::StatusCode::kUnavailable;
  }
}

class HttpsApi : public KubernetesApi {
 public:
  HttpsApi(std::string server, std::string name_space, Path credentials)
      : server_(std::move(server)),
        namespace_(std::move(name_space)),
        credentials_(std::move(credentials)) {}

  absl::StatusOr<Json> Create(Kind kind, const Json& object) override;
  absl::StatusOr<std::unique_ptr<Watch>> StartWatch(
      Kind kind, const std::string& labels,
      const std::string& version) override;
  absl::StatusOr<Listing> List(Kind kind, std::string_view selector,
                               const std::string& terms) override;
  absl::Status Delete(Kind kind, const std::string& name,
                      bool at_once) override;

 private:
  std::string UrlOf(Kind kind) const;
  std::string Escape(const std::string& text) const;
  // Sets up a GET request, which may take that long and appends to `reply`.
  absl::Status Prepare(CURL* curl, const std::string& url, int64_t seconds,
                       std::string& reply) const;
  // Returns the error that a request has met, if any.
  absl::Status Judge(CURL* curl, CURLcode result, const std::string& reply);
  absl::StatusOr<Json> Call(const char* method, const std::string& url,
                            const std::string& body = "");

  const std::string server_, namespace_;
  const Path credentials_;
  const std::unique_ptr<CURL, void (*)(CURL*)> curl_{curl_easy_init(),
                                                     curl_easy_cleanup};
  std::chrono::steady_clock::time_point throttled_until_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<KubernetesApi>> KubernetesApi::Open(
    const Path& credentials) {
  const char* host = std::getenv("KUBERNETES_SERVICE_HOST");
  const char* port = std::getenv("KUBERNETES_SERVICE_PORT");
  if (host == nullptr || port == nullptr) {
    return BadSpec(
        "--kubernetes: KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are "
        "not set, as they are in a pod");
  }
  const bool ipv6 = absl::StrContains(host, ':');
  ASSIGN_OR_RETURN(std::string name_space,
                   Annotate(ReadWord(credentials / "namespace"),
                            "--kubernetes-credentials"));
  return std::make_unique<HttpsApi>(
      absl::StrCat("https://", ipv6 ? "[" : "", host, ipv6 ? "]:" : ":", port),
      std::move(name_space), credentials);
}

absl::StatusOr<Json> HttpsApi::Create(Kind kind, const Json& object) {
  // By default a misspelt field is dropped without a word.
  return Call("POST", UrlOf(kind) + "?fieldValidation=Strict", object.dump());
}

absl::StatusOr<KubernetesApi::Listing> HttpsApi::List(
    Kind kind, std::string_view selector, const std::string& terms) {
  Listing listing;
  std::string next;
  do {
    ASSIGN_OR_RETURN(
        const Json page,
        Call("GET", absl::StrCat(UrlOf(kind), "?limit=500&", selector, "=",
                                 Escape(terms), "&continue=", Escape(next))));
    for (const Json& item : At(page, "/items")) listing.items.push_back(item);
    listing.version = TextAt(page, "/metadata/resourceVersion");
    next = TextAt(page, "/metadata/continue");
  } while (!next.empty());
  return listing;
}

absl::StatusOr<std::unique_ptr<KubernetesApi::Watch>> HttpsApi::StartWatch(
    Kind kind, const std::string& labels, const std::string& version) {
  const std::string url = absl::StrCat(
      UrlOf(kind), "?watch=true&labelSelector=", Escape(labels),
      "&resourceVersion=", Escape(version), "&timeoutSeconds=", kWatchSeconds);
  auto watch = std::make_unique<HttpsWatch>();
  RETURN_IF_ERROR(Prepare(watch->curl(), url, kWatchSeconds + kCallSeconds,
                          watch->received()));
  RETURN_IF_ERROR(Judge(watch->curl(), watch->Open(), watch->received()));
  return watch;
}

absl::Status HttpsApi::Delete(Kind kind, const std::string& name,
                              bool at_once) {
  // By default a Job's pods would stay.
  absl::Status status =
      Call("DELETE", absl::StrCat(UrlOf(kind), "/", Escape(name),
                                  "?propagationPolicy=Background",
                                  at_once ? "&gracePeriodSeconds=0" : ""))
          .status();
  return absl::IsNotFound(status) ? absl::OkStatus() : status;
}

std::string HttpsApi::UrlOf(Kind kind) const {
  constexpr const char* kPlurals[] = {"jobs", "pods", "secrets", "events"};
  return absl::StrCat(server_,
                      kind == Kind::kJob ? "/apis/batch/v1" : "/api/v1",
                      "/namespaces/", Escape(namespace_), "/",
                      kPlurals[static_cast<int>(kind)]);
}

std::string HttpsApi::Escape(const std::string& text) const {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(curl_.get(), text.c_str(), 0), curl_free);
  return escaped.get();
}

absl::Status HttpsApi::Prepare(CURL* curl, const std::string& url,
                               int64_t seconds, std::string& reply) const {
  if (std::chrono::steady_clock::now() < throttled_until_)
    return Unavailable("it has asked for a pause");
  // The kubelet replaces it from time to time.
  const absl::StatusOr<std::string> token = ReadWord(credentials_ / "token");
  if (!token.ok()) return Unavailable(token.status().message());
  // This keeps the connection.
  curl_easy_reset(curl);
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
  curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token->c_str());
  curl_easy_setopt(curl, CURLOPT_CAINFO, (credentials_ / "ca.crt").c_str());
  // A proxy in the environment is for downloads.
  curl_easy_setopt(curl, CURLOPT_PROXY, "");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "traind");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT, seconds);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, OnBody);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &reply);
  return absl::OkStatus();
}

absl::Status HttpsApi::Judge(CURL* curl, CURLcode result,
                             const std::string& reply) {
  if (result != CURLE_OK) return Unavailable(curl_easy_strerror(result));
  int64_t status = 0;
  curl_off_t pause = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &pause);
  throttled_until_ = std::chrono::steady_clock::now() +
                     std::chrono::seconds(std::min<curl_off_t>(pause, 60));
  if (status / 100 == 2) return absl::OkStatus();
  const std::string message = TextAt(
      Json::parse(reply, nullptr, /*allow_exceptions=*/false), "/message");
  if (CodeOf(status) == absl::StatusCode::kUnavailable)
    return Unavailable(absl::StrCat("HTTP ", status, " ", message));
  return {CodeOf(status), message};
}

absl::StatusOr<Json> HttpsApi::Call(const char* method, const std::string& url,
                                    const std::string& body) {
  CURL* curl = curl_.get();
  std::string reply;
  RETURN_IF_ERROR(Prepare(curl, url, kCallSeconds, reply));
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(nullptr, "Content-Type: application/json"),
      curl_slist_free_all);
  curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, method);
  if (!body.empty()) curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  RETURN_IF_ERROR(Judge(curl, curl_easy_perform(curl), reply));
  Json json = Json::parse(reply, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) return Unavailable("its reply is no JSON object");
  return json;
}

}  // namespace traind
