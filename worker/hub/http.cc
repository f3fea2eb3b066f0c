#include "worker/hub/http.h"

#include <curl/curl.h>

#include <fcntl.h>
#include <unistd.h>
#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "common/base/sha256.h"

namespace traind {
namespace {

constexpr int kPartialContent = 206;
constexpr int kRangeNotSatisfiable = 416;
constexpr int kTooManyRequests = 429;
constexpr size_t kMaxBodyBytes = 256 << 20;
// The hub's limits end within five minutes, but other clients of the same
// address may use up the next period too.
constexpr int kMaxRateLimits = 8;
constexpr absl::Duration kMaxRateLimitWait = absl::Minutes(20);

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
  absl::Status Take(std::string_view data) {
    if (body == nullptr) {
      if (reply.body.size() > kMaxBodyBytes)
        return Failure("the server's reply is too long");
      reply.body += data;
      return absl::OkStatus();
    }
    // Only a reply that has the file goes into it.
    if (reply.status != 200 && reply.status != kPartialContent)
      return absl::OkStatus();
    if (!std::exchange(begun, true)) {
      const bool goes_on =
          reply.Header("content-range")
              .starts_with(absl::StrCat("bytes ", body->bytes, "-"));
      if (!goes_on) RETURN_IF_ERROR(body->Empty());
      if (!goes_on && reply.status == kPartialContent)
        return absl::UnavailableError(body->download.request.url +
                                      ": the server sent another range");
    }
    RETURN_IF_ERROR(body->file.Write(data));
    body->bytes += data.size();
    body->download.on_progress(body->bytes);
    return absl::OkStatus();
  }

  bool head_only = false;
  // Is true once a redirect has said all that a HEAD request is sent for.
  bool described = false;
  // Is null unless the body goes into a file.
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
    for (const char* name : {"content-length", "link", "ratelimit"})
      reply.headers.erase(name);
    return size;
  }
  if (absl::StripAsciiWhitespace(line).empty()) {
    // A storage server's address may be signed for GET alone.
    transfer->described = transfer->head_only && reply.status / 100 == 3 &&
                          reply.headers.contains("x-linked-etag") &&
                          reply.headers.contains("x-linked-size");
    return transfer->described ? 0 : size;
  }
  const std::pair<std::string_view, std::string_view> header =
      absl::StrSplit(line, absl::MaxSplits(':', 1));
  const std::string name = absl::AsciiStrToLower(header.first);
  std::string& value = reply.headers[name];
  // These two are lists, which may come on several lines.
  const bool goes_on =
      !value.empty() && (name == "link" || name == "ratelimit");
  value = absl::StrCat(goes_on ? value + ", " : "",
                       absl::StripAsciiWhitespace(header.second));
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

absl::Status Request(const HttpRequest& request, Transfer& transfer) {
  const std::string& url = request.url;
  const std::string& token = request.token;
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(),
                                                      curl_easy_cleanup);
  CURL* curl = handle.get();
  const Partial* body = transfer.body;
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "traind");
  curl_easy_setopt(curl, CURLOPT_NOBODY, transfer.head_only ? 1L : 0L);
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
  if (result != CURLE_OK && !transfer.described) {
    return absl::UnavailableError(
        absl::StrCat(url, ": ", curl_easy_strerror(result)));
  }
  const char* last = nullptr;
  curl_easy_getinfo(curl, CURLINFO_EFFECTIVE_URL, &last);
  transfer.reply.url = last != nullptr ? last : url;
  const int status = transfer.reply.status;
  if (status == 408 || status == kTooManyRequests || status >= 500) {
    return absl::UnavailableError(absl::StrCat(url, ": HTTP ", status));
  }
  return absl::OkStatus();
}

// Decides whether a request that failed is sent again, and waits until then.
class Retries {
 public:
  Retries(const HttpRequest& request, int tries)
      : request_(request), tries_(tries) {}

  // Returns the error to give up with, or OK once it is time for another try.
  absl::Status Await(const absl::Status& fault, const HttpReply& reply) {
    if (!absl::IsUnavailable(fault)) return fault;
    const absl::Duration asked =
        RequestedPause(reply).value_or(absl::ZeroDuration());
    if (reply.status != kTooManyRequests) {
      if (++failures_ == tries_) return fault;
      absl::SleepFor(
          std::max(Backoff(failures_), std::min(asked, absl::Minutes(1))));
      return absl::OkStatus();
    }
    // The header has whole seconds, so the limit may last a little longer.
    const absl::Duration pause = asked + Backoff(++limits_);
    waited_ += pause;
    if (limits_ > kMaxRateLimits || waited_ > kMaxRateLimitWait) {
      return absl::UnavailableError(absl::StrCat(
          fault.message(), "; the hub's rate limit does not end, so try later",
          request_.token.empty() ? ", or set HF_TOKEN to raise it" : ""));
    }
    request_.notify(absl::StrCat(
        "Notice: the hub's rate limit is reached (HTTP 429); waiting ",
        absl::FormatDuration(pause)));
    absl::SleepFor(pause);
    return absl::OkStatus();
  }

  // Forgets the failures so far.
  void NoteProgress() {
    failures_ = limits_ = 0;
    waited_ = absl::ZeroDuration();
  }

 private:
  static absl::Duration Backoff(int count) {
    return absl::Milliseconds(125) * (1 << std::min(count, 5));
  }

  const HttpRequest& request_;
  const int tries_;
  int failures_ = 0;
  int limits_ = 0;
  absl::Duration waited_;
};

absl::StatusOr<HttpReply> Ask(const HttpRequest& request, bool head_only) {
  // It gives up soon, as the cache may serve.
  for (Retries retries(request, /*tries=*/3);;) {
    Transfer transfer{.head_only = head_only};
    const absl::Status status = Request(request, transfer);
    if (status.ok()) return std::move(transfer.reply);
    RETURN_IF_ERROR(retries.Await(status, transfer.reply));
  }
}

// Returns the value of `name` among an entry's parameters, as in `a; name=b`.
std::string_view ParameterOf(std::string_view entry, std::string_view name) {
  for (const std::string_view part : absl::StrSplit(entry, ';')) {
    const std::pair<std::string_view, std::string_view> pair =
        absl::StrSplit(part, absl::MaxSplits('=', 1));
    if (absl::StripAsciiWhitespace(pair.first) == name)
      return absl::StripAsciiWhitespace(pair.second);
  }
  return "";
}

// Returns a part of `url`, or of what `link` refers to from there. It is empty
// if there is no such part.
std::string PartOf(const std::string& url, CURLUPart part,
                   const std::string& link = "") {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(),
                                                        curl_url_cleanup);
  const auto go_to = [&](const std::string& text) {
    return curl_url_set(parsed.get(), CURLUPART_URL, text.c_str(),
                        CURLU_GUESS_SCHEME) == CURLUE_OK;
  };
  char* text = nullptr;
  if (!go_to(url) || (!link.empty() && !go_to(link)) ||
      curl_url_get(parsed.get(), part, &text,
                   part == CURLUPART_PORT ? CURLU_DEFAULT_PORT : 0) !=
          CURLUE_OK)
    return "";
  std::string result = text;
  curl_free(text);
  return result;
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
    RETURN_IF_ERROR(Request(download.request, transfer));
    const int status = transfer.reply.status;
    if (status == kRangeNotSatisfiable) {
      RETURN_IF_ERROR(partial.Empty());
      return absl::UnavailableError(
          absl::StrCat(download.request.url, ": HTTP ", status));
    }
    if (status != 200 && status != kPartialContent)
      return Failure(download.request.url, ": HTTP ", status);
  }
  if (partial.bytes < download.bytes)
    return absl::UnavailableError(download.request.url +
                                  ": the download was cut short");
  ASSIGN_OR_RETURN(const bool whole, IsWhole(partial));
  if (whole) return absl::OkStatus();
  RETURN_IF_ERROR(partial.Empty());
  return absl::UnavailableError(
      download.request.url + ": the download has the wrong size or checksum");
}

}  // namespace

absl::StatusOr<HttpReply> HttpHead(const HttpRequest& request) {
  return Ask(request, /*head_only=*/true);
}

absl::StatusOr<HttpReply> HttpGet(const HttpRequest& request) {
  return Ask(request, /*head_only=*/false);
}

std::string NextPage(const HttpReply& reply) {
  const std::string links = reply.Header("link");
  // An address may have commas and semicolons, but no angle brackets.
  for (const std::string_view entry : absl::StrSplit(links, '<')) {
    const std::pair<std::string, std::string> link =
        absl::StrSplit(entry, absl::MaxSplits('>', 1));
    std::string relation(ParameterOf(link.second, "rel"));
    std::erase_if(relation, [](char c) { return !absl::ascii_isalpha(c); });
    if (relation != "next") continue;
    // A link that cannot be parsed must fail, and not pass for the last page.
    const std::string resolved = PartOf(reply.url, CURLUPART_URL, link.first);
    return resolved.empty() ? link.first : resolved;
  }
  return "";
}

std::optional<absl::Duration> RequestedPause(const HttpReply& reply) {
  std::optional<absl::Duration> pause;
  const auto at_least = [&](std::string_view text) {
    if (uint32_t seconds = 0; absl::SimpleAtoi(text, &seconds))
      pause = std::max(pause, std::optional(absl::Seconds(seconds)));
  };
  // Each entry is like `"api";r=0;t=55`: the requests left, and the seconds
  // until there are more.
  const std::string limits = reply.Header("ratelimit");
  for (const std::string_view limit : absl::StrSplit(limits, ',')) {
    const std::string_view left = ParameterOf(limit, "r");
    if (left.empty() || left == "0") at_least(ParameterOf(limit, "t"));
  }
  at_least(reply.Header("retry-after"));
  return pause;
}

bool SameOrigin(const std::string& a, const std::string& b) {
  return std::ranges::all_of(
      std::array{CURLUPART_SCHEME, CURLUPART_HOST, CURLUPART_PORT},
      [&](CURLUPart part) {
        const std::string text = PartOf(a, part);
        return !text.empty() && text == PartOf(b, part);
      });
}

std::string EscapeUrlPath(std::string_view path) {
  std::string escaped;
  for (const char c : path) {
    if (absl::ascii_isalnum(c) || absl::StrContains("/-_.~", c)) {
      escaped += c;
    } else {
      absl::StrAppendFormat(&escaped, "%%%02X", static_cast<uint8_t>(c));
    }
  }
  return escaped;
}

absl::Status HttpDownload(const Download& download) {
  const Path incomplete = Path(download.path).concat(".incomplete");
  ASSIGN_OR_RETURN(File file,
                   File::Open(incomplete, O_RDWR | O_CREAT | O_APPEND));
  const int64_t size = lseek(file.descriptor(), 0, SEEK_END);
  Partial partial{download, std::move(file), size};
  int64_t furthest = size;
  for (Retries retries(download.request, /*tries=*/5);;) {
    Transfer transfer{.body = &partial};
    const absl::Status status = FetchRest(transfer);
    if (status.ok()) break;
    if (partial.bytes > furthest) {
      furthest = partial.bytes;
      retries.NoteProgress();
    }
    RETURN_IF_ERROR(retries.Await(status, transfer.reply));
  }
  RETURN_IF_ERROR(partial.file.Sync());
  return RenameDurably(incomplete, download.path);
}

}  // namespace traind
