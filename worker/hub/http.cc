#include "worker/hub/http.h"

#include <curl/curl.h>

#include <fcntl.h>
#include <unistd.h>
#include <algorithm>
#include <array>
#include <memory>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "common/base/sha256.h"
#include "common/fs/shared_cache.h"

namespace traind {
namespace {

constexpr int kPartialContent = 206;
constexpr int kRangeNotSatisfiable = 416;
constexpr int kTooManyRequests = 429;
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
    // Only a reply that has the file goes into it.
    if (reply.status != 200 && reply.status != kPartialContent)
      return absl::OkStatus();
    if (!std::exchange(begun, true)) {
      const bool goes_on =
          reply.Header("content-range")
              .starts_with(absl::StrCat("bytes ", body->bytes, "-"));
      if (!goes_on) RETURN_IF_ERROR(body->Empty());
      if (!goes_on && reply.status == kPartialContent)
        return absl::UnavailableError("the server sent another range");
    }
    RETURN_IF_ERROR(body->file.Write(data));
    body->bytes += data.size();
    body->download.on_progress(body->bytes);
    return absl::OkStatus();
  }

  Partial* body;
  HttpReply reply;
  bool begun = false;
};

// A storage server's address may be signed for GET alone, so a HEAD request
// ends at a redirect that describes the file.
bool DescribesFile(const HttpReply& reply) {
  return reply.status / 100 == 3 && reply.headers.contains("x-linked-etag") &&
         reply.headers.contains("x-linked-size");
}

absl::Status Request(const HttpRequest& request, HttpCall call,
                     HttpReply& reply) {
  call.url = request.url;
  call.token = request.token;
  const absl::Status status = SendOnce(call, reply);
  return absl::IsUnavailable(status) ? Annotate(status, request.url) : status;
}

absl::Duration Backoff(int count) {
  return absl::Milliseconds(125) * (1 << std::min(count, 5));
}

absl::StatusOr<HttpReply> Ask(const HttpRequest& request,
                              const HttpCall& call) {
  // It gives up soon, as the cache may serve.
  for (Retries retries(request, /*tries=*/3);;) {
    HttpReply reply;
    const absl::Status status = Request(request, call, reply);
    if (status.ok()) return reply;
    RETURN_IF_ERROR(retries.Await(status, reply));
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
    HttpCall call{
        .on_body = [&](std::string_view data) { return transfer.Take(data); }};
    if (partial.bytes > 0)
      call.headers = {absl::StrCat("Range: bytes=", partial.bytes, "-")};
    RETURN_IF_ERROR(Request(download.request, std::move(call), transfer.reply));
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

absl::Status Retries::Await(const absl::Status& fault, const HttpReply& reply) {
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

absl::Status SendOnce(const HttpCall& call, HttpReply& reply) {
  RETURN_IF_ERROR(SendHttp(call, reply));
  if (!reply.is_transient()) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("HTTP ", reply.status));
}

absl::StatusOr<HttpReply> HttpHead(const HttpRequest& request) {
  return Ask(request,
             {.method = HttpCall::Method::kHead, .is_enough = DescribesFile});
}

absl::StatusOr<HttpReply> HttpGet(const HttpRequest& request) {
  return Ask(request, {});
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
  if (absl::Status synced = partial.file.Sync(); !synced.ok()) {
    // A later sync would succeed without writing what this one has dropped.
    unlink(incomplete.c_str());
    return synced;
  }
  return PublishOnce(incomplete, download.path);
}

}  // namespace traind
