#include "server/launch/kubernetes/api.h"

#include <curl/curl.h>
#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <utility>

#include "absl/strings/match.h"

namespace traind {
namespace {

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
  absl::StatusOr<std::vector<Json>> List(Kind kind, std::string_view selector,
                                         const std::string& terms) override;
  absl::Status Delete(Kind kind, const std::string& name,
                      bool at_once) override;

 private:
  std::string UrlOf(Kind kind) const;
  std::string Escape(const std::string& text) const;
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

absl::StatusOr<std::vector<Json>> HttpsApi::List(Kind kind,
                                                 std::string_view selector,
                                                 const std::string& terms) {
  std::vector<Json> items;
  std::string next;
  do {
    ASSIGN_OR_RETURN(
        const Json page,
        Call("GET", absl::StrCat(UrlOf(kind), "?limit=500&", selector, "=",
                                 Escape(terms), "&continue=", Escape(next))));
    for (const Json& item : At(page, "/items")) items.push_back(item);
    next = TextAt(page, "/metadata/continue");
  } while (!next.empty());
  return items;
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

absl::StatusOr<Json> HttpsApi::Call(const char* method, const std::string& url,
                                    const std::string& body) {
  const auto unavailable = [](std::string_view why) {
    return absl::UnavailableError(
        absl::StrCat("the Kubernetes API is out of reach: ", why));
  };
  if (std::chrono::steady_clock::now() < throttled_until_)
    return unavailable("it has asked for a pause");
  // The kubelet replaces it from time to time.
  const absl::StatusOr<std::string> token = ReadWord(credentials_ / "token");
  if (!token.ok()) return unavailable(token.status().message());

  CURL* curl = curl_.get();
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(nullptr, "Content-Type: application/json"),
      curl_slist_free_all);
  std::string reply;
  // This keeps the connection.
  curl_easy_reset(curl);
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, method);
  if (!body.empty()) curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
  curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token->c_str());
  curl_easy_setopt(curl, CURLOPT_CAINFO, (credentials_ / "ca.crt").c_str());
  // A proxy in the environment is for downloads.
  curl_easy_setopt(curl, CURLOPT_PROXY, "");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "traind");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT, 15L);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, OnBody);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &reply);
  if (const CURLcode result = curl_easy_perform(curl); result != CURLE_OK)
    return unavailable(curl_easy_strerror(result));

  int64_t status = 0;
  curl_off_t pause = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &pause);
  throttled_until_ = std::chrono::steady_clock::now() +
                     std::chrono::seconds(std::min<curl_off_t>(pause, 60));
  Json json = Json::parse(reply, nullptr, /*allow_exceptions=*/false);
  if (status / 100 == 2 && json.is_object()) return json;
  const std::string message = TextAt(json, "/message");
  if (CodeOf(status) == absl::StatusCode::kUnavailable)
    return unavailable(absl::StrCat("HTTP ", status, " ", message));
  return absl::Status(CodeOf(status), message);
}

}  // namespace traind
