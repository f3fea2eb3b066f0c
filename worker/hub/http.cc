#include "worker/hub/http.h"

#include <curl/curl.h>

#include <cstdlib>
#include <memory>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"

namespace traind {
namespace {

struct Transfer {
  HttpReply reply;
  AtomicFile* body = nullptr;
  absl::Status written;
};

size_t OnHeader(char* data, size_t /*one*/, size_t size, Transfer* transfer) {
  const std::pair<std::string_view, std::string_view> header =
      absl::StrSplit(std::string_view(data, size), absl::MaxSplits(':', 1));
  transfer->reply.headers[absl::AsciiStrToLower(header.first)] =
      absl::StripAsciiWhitespace(header.second);
  return size;
}

size_t OnBody(char* data, size_t /*one*/, size_t size, Transfer* transfer) {
  transfer->written = transfer->body->Write({data, size});
  return transfer->written.ok() ? size : 0;
}

// libcurl's own bundle lacks the authorities that an organisation has added.
const char* CertificateBundle() {
  const char* const candidates[] = {
      std::getenv("SSL_CERT_FILE"), std::getenv("CURL_CA_BUNDLE"),
      "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"};
  for (const char* path : candidates) {
    if (path != nullptr && Exists(path)) return path;
  }
  return nullptr;
}

// A GET into `body`, or a HEAD without one.
absl::StatusOr<HttpReply> Request(const std::string& url,
                                  const std::string& token, AtomicFile* body) {
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(),
                                                      curl_easy_cleanup);
  CURL* curl = handle.get();
  Transfer transfer{.body = body};
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "traind");
  curl_easy_setopt(curl, CURLOPT_NOBODY, body == nullptr ? 1L : 0L);
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 10L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, 120L);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, OnHeader);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, OnBody);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  if (const char* bundle = CertificateBundle()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
  }
  if (!token.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token.c_str());
  }
  const CURLcode result = curl_easy_perform(curl);
  RETURN_IF_ERROR(transfer.written);
  if (result != CURLE_OK) {
    return absl::UnavailableError(
        absl::StrCat(url, ": ", curl_easy_strerror(result)));
  }
  long status = 0;  // The type that libcurl writes.
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  if (status == 429 || status >= 500) {
    return absl::UnavailableError(absl::StrCat(url, ": HTTP ", status));
  }
  transfer.reply.status = status;
  return transfer.reply;
}

template <typename Attempt>
absl::Status Retry(Attempt attempt) {
  absl::Status status = attempt();
  for (int retry = 1; retry <= 2 && absl::IsUnavailable(status); ++retry) {
    absl::SleepFor(absl::Milliseconds(250) * retry * retry);
    status = attempt();
  }
  return status;
}

}  // namespace

absl::StatusOr<HttpReply> HttpHead(const std::string& url,
                                   const std::string& token) {
  HttpReply reply;
  RETURN_IF_ERROR(Retry([&]() -> absl::Status {
    ASSIGN_OR_RETURN(reply, Request(url, token, nullptr));
    return absl::OkStatus();
  }));
  return reply;
}

absl::Status HttpDownload(const std::string& url, const std::string& token,
                          const Path& path) {
  return Retry([&]() -> absl::Status {
    ASSIGN_OR_RETURN(const auto file, AtomicFile::Create(path));
    ASSIGN_OR_RETURN(const HttpReply reply, Request(url, token, file.get()));
    if (reply.status != 200) return Failure(url, ": HTTP ", reply.status);
    return file->Commit();
  });
}

}  // namespace traind
