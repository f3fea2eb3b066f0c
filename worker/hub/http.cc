#include "worker/hub/http.h"

#include <curl/curl.h>

#include <fcntl.h>
#include <unistd.h>
#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "common/base/sha256.h"

namespace traind {
namespace {

constexpr int kPartialContent = 206;
constexpr int kRangeNotSatisfiable = 416;

// The start of a file that is being downloaded.
struct Partial {
  absl::Status Empty() {
    bytes = 0;
    return ftruncate(file.descriptor(), 0) == 0 ? absl::OkStatus()
                                                : FileError(file.path());
  }

  const Download& download;
  File file;
  int64_t bytes;
};

struct Transfer {
  // Keeps only the body of a reply that has the file.
  absl::Status Take(std::string_view data) {
    if (reply.status != 200 && reply.status != kPartialContent)
      return absl::OkStatus();
    if (!std::exchange(begun, true)) {
      const bool goes_on =
          reply.Header("content-range")
              .starts_with(absl::StrCat("bytes ", body->bytes, "-"));
      if (!goes_on) RETURN_IF_ERROR(body->Empty());
      if (!goes_on && reply.status == kPartialContent)
        return absl::UnavailableError(body->download.url +
                                      ": the server sent another range");
    }
    RETURN_IF_ERROR(body->file.Write(data));
    body->bytes += data.size();
    body->download.on_progress(body->bytes);
    return absl::OkStatus();
  }

  // This is null for a HEAD request.
  Partial* body = nullptr;
  HttpReply reply;
  bool begun = false;
  absl::Status written;
};

size_t OnHeader(char* data, size_t /*one*/, size_t size, Transfer* transfer) {
  const std::string_view line(data, size);
  HttpReply& reply = transfer->reply;
  if (line.starts_with("HTTP/")) {
    if (!absl::SimpleAtoi(line.substr(line.find(' ') + 1, 3), &reply.status))
      reply.status = 0;
    reply.headers.erase("content-length");
    return size;
  }
  const std::pair<std::string_view, std::string_view> header =
      absl::StrSplit(line, absl::MaxSplits(':', 1));
  reply.headers[absl::AsciiStrToLower(header.first)] =
      absl::StripAsciiWhitespace(header.second);
  return size;
}

size_t OnBody(char* data, size_t /*one*/, size_t size, Transfer* transfer) {
  transfer->written = transfer->Take({data, size});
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

absl::Status Request(const std::string& url, const std::string& token,
                     Transfer& transfer) {
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(),
                                                      curl_easy_cleanup);
  CURL* curl = handle.get();
  const Partial* body = transfer.body;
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
  if (body != nullptr && body->bytes > 0) {
    curl_easy_setopt(curl, CURLOPT_RANGE,
                     absl::StrCat(body->bytes, "-").c_str());
  }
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
  const int status = transfer.reply.status;
  if (status == 408 || status == 429 || status >= 500) {
    return absl::UnavailableError(absl::StrCat(url, ": HTTP ", status));
  }
  return absl::OkStatus();
}

// Twice as long each time, or as the server asks.
void Pause(int failures, const HttpReply& reply) {
  int asked = 0;
  if (!absl::SimpleAtoi(reply.Header("retry-after"), &asked)) asked = 0;
  absl::SleepFor(std::max(absl::Milliseconds(125) * (1 << failures),
                          absl::Seconds(std::min(asked, 60))));
}

absl::StatusOr<bool> IsWhole(const Partial& partial) {
  const Download& download = partial.download;
  if (partial.bytes != download.bytes.value_or(partial.bytes)) return false;
  if (download.sha256.empty()) return true;
  Sha256 digest;
  std::string part;
  for (int64_t done = 0; done < partial.bytes; done += std::ssize(part)) {
    part.resize(std::min<int64_t>(partial.bytes - done, 1 << 20));
    RETURN_IF_ERROR(partial.file.ReadAt(done, part.size(), part.data()));
    digest.Add(part);
  }
  return digest.Finish() == download.sha256;
}

absl::Status FetchRest(Transfer& transfer) {
  Partial& partial = *transfer.body;
  const Download& download = partial.download;
  if (partial.bytes != download.bytes) {
    RETURN_IF_ERROR(Request(download.url, download.token, transfer));
    const int status = transfer.reply.status;
    if (status == kRangeNotSatisfiable) {
      RETURN_IF_ERROR(partial.Empty());
      return absl::UnavailableError(
          absl::StrCat(download.url, ": HTTP ", status));
    }
    if (status != 200 && status != kPartialContent)
      return Failure(download.url, ": HTTP ", status);
  }
  if (partial.bytes < download.bytes)
    return absl::UnavailableError(download.url +
                                  ": the download was cut short");
  ASSIGN_OR_RETURN(const bool whole, IsWhole(partial));
  if (whole) return absl::OkStatus();
  RETURN_IF_ERROR(partial.Empty());
  return absl::UnavailableError(
      download.url + ": the download has the wrong size or checksum");
}

}  // namespace

absl::StatusOr<HttpReply> HttpHead(const std::string& url,
                                   const std::string& token) {
  for (int failures = 1;; ++failures) {
    Transfer transfer;
    absl::Status status = Request(url, token, transfer);
    if (status.ok()) return transfer.reply;
    // Soon, as the cache may serve.
    if (failures == 3) return status;
    Pause(failures, transfer.reply);
  }
}

absl::Status HttpDownload(const Download& download) {
  const Path incomplete = Path(download.path).concat(".incomplete");
  ASSIGN_OR_RETURN(File file,
                   File::Open(incomplete, O_RDWR | O_CREAT | O_APPEND));
  const int64_t size = lseek(file.descriptor(), 0, SEEK_END);
  Partial partial{download, std::move(file), size};
  int64_t furthest = size;
  for (int failures = 1;; ++failures) {
    Transfer transfer{.body = &partial};
    absl::Status status = FetchRest(transfer);
    if (status.ok()) break;
    if (partial.bytes > furthest) {
      furthest = partial.bytes;
      failures = 1;
    }
    if (!absl::IsUnavailable(status) || failures == 5) return status;
    Pause(failures, transfer.reply);
  }
  RETURN_IF_ERROR(partial.file.Sync());
  return RenameDurably(incomplete, download.path);
}

}  // namespace traind
