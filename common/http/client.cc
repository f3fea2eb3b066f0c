#include "common/http/client.h"

#include <curl/curl.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/http/certificates.h"

namespace traind {
namespace {

constexpr size_t kMaxBodyBytes = 256 << 20;
constexpr size_t kMaxMessageBytes = 500;

struct Transfer {
  const HttpCall& call;
  HttpReply& reply;
  // Counts the bytes of the upload that have been read.
  int64_t position = 0;
  bool had_enough = false;
  // Is the error with which a callback has ended the call.
  absl::Status fault;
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
    const auto& is_enough = transfer->call.is_enough;
    transfer->had_enough = is_enough && is_enough(reply);
    return transfer->had_enough ? 0 : size;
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
  if (transfer->call.on_body) {
    transfer->fault = transfer->call.on_body({data, size});
  } else if (transfer->reply.body.size() > kMaxBodyBytes) {
    transfer->fault = Failure("the server's reply is too long");
  } else {
    transfer->reply.body.append(data, size);
  }
  return transfer->fault.ok() ? size : 0;
}

size_t OnRead(char* data, size_t /*one*/, size_t size, Transfer* transfer) {
  const HttpCall::FileRange& range = transfer->call.upload;
  const int64_t count =
      std::min<int64_t>(size, range.bytes - transfer->position);
  transfer->fault =
      range.file->ReadAt(range.offset + transfer->position, count, data);
  transfer->position += count;
  return transfer->fault.ok() ? count : CURL_READFUNC_ABORT;
}

// A redirect starts the upload again.
int OnSeek(Transfer* transfer, curl_off_t position, int /*origin*/) {
  transfer->position = position;
  return CURL_SEEKFUNC_OK;
}

int OnProgress(Transfer* transfer, curl_off_t /*to_receive*/,
               curl_off_t /*received*/, curl_off_t /*to_send*/,
               curl_off_t sent) {
  return transfer->call.on_progress(sent) ? 0 : 1;
}

void SetSecurity(CURL* curl, const HttpCall& call) {
  const HttpCall::Tls& tls = call.tls;
  if (const char* bundle =
          tls.authority.empty() ? CertificateBundle() : tls.authority.c_str())
    curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
  if (!tls.client_certificate.empty())
    curl_easy_setopt(curl, CURLOPT_SSLCERT, tls.client_certificate.c_str());
  if (!tls.verify) {
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYPEER, 0L);
    curl_easy_setopt(curl, CURLOPT_SSL_VERIFYHOST, 0L);
  }
  if (!call.user.empty() && !call.password.empty()) {
    curl_easy_setopt(curl, CURLOPT_USERNAME, call.user.c_str());
    curl_easy_setopt(curl, CURLOPT_PASSWORD, call.password.c_str());
  } else if (!call.token.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, call.token.c_str());
  }
}

void SetMethod(CURL* curl, Transfer& transfer) {
  const HttpCall& call = transfer.call;
  switch (call.method) {
    case HttpCall::Method::kGet:
      break;
    case HttpCall::Method::kHead:
      curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
      break;
    case HttpCall::Method::kPost:
      curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE,
                       static_cast<curl_off_t>(call.body.size()));
      curl_easy_setopt(curl, CURLOPT_POSTFIELDS,
                       call.body.empty() ? "" : &call.body.front());
      curl_easy_setopt(curl, CURLOPT_POSTREDIR,
                       CURL_REDIR_POST_301 | CURL_REDIR_POST_302);
      break;
    case HttpCall::Method::kPut:
      curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
      curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE,
                       curl_off_t{call.upload.bytes});
      curl_easy_setopt(curl, CURLOPT_UPLOAD_BUFFERSIZE, 1L << 20);
      curl_easy_setopt(curl, CURLOPT_READFUNCTION, OnRead);
      curl_easy_setopt(curl, CURLOPT_READDATA, &transfer);
      curl_easy_setopt(curl, CURLOPT_SEEKFUNCTION, OnSeek);
      curl_easy_setopt(curl, CURLOPT_SEEKDATA, &transfer);
      break;
  }
}

void SetLimits(CURL* curl, Transfer& transfer) {
  const HttpCall& call = transfer.call;
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 10L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, 120L);
  if (call.timeout < absl::InfiniteDuration()) {
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS,
                     absl::ToInt64Milliseconds(call.timeout));
  }
  if (!call.on_progress) return;
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, OnProgress);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
  // A call that gives up must not wait for a name server.
  curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);
}

}  // namespace

const char* CertificateBundle() {
  const char* const candidates[] = {
      std::getenv("SSL_CERT_FILE"), std::getenv("CURL_CA_BUNDLE"),
      "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"};
  for (const char* path : candidates) {
    if (path != nullptr && Exists(path)) return path;
  }
  return nullptr;
}

absl::Status SendHttp(const HttpCall& call, HttpReply& reply) {
  // Some servers never answer the `Expect` header that libcurl would add.
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(nullptr, "Expect:"), curl_slist_free_all);
  for (const std::string& line : call.headers)
    curl_slist_append(headers.get(), line.c_str());
  Transfer transfer{call, reply};
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(),
                                                      curl_easy_cleanup);
  CURL* curl = handle.get();
  curl_easy_setopt(curl, CURLOPT_URL, call.url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "traind");
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, OnHeader);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, OnBody);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  SetMethod(curl, transfer);
  SetSecurity(curl, call);
  SetLimits(curl, transfer);
  const CURLcode result = curl_easy_perform(curl);
  RETURN_IF_ERROR(transfer.fault);
  if (result != CURLE_OK && !transfer.had_enough)
    return absl::UnavailableError(curl_easy_strerror(result));
  const char* last = nullptr;
  curl_easy_getinfo(curl, CURLINFO_EFFECTIVE_URL, &last);
  reply.url = last != nullptr ? last : call.url;
  return absl::OkStatus();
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

std::string WithoutSecrets(std::string said,
                           const std::vector<std::string>& secrets) {
  for (const std::string& secret : secrets) {
    if (!secret.empty()) absl::StrReplaceAll({{secret, "***"}}, &said);
  }
  return said.substr(0, kMaxMessageBytes);
}

}  // namespace traind
