// Fakes the Hugging Face hub on loopback, for tests.
#ifndef WORKER_HUB_FAKE_HUB_H_
#define WORKER_HUB_FAKE_HUB_H_

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <functional>
#include <thread>

#include "absl/strings/match.h"
#include "common/base/sha256.h"
#include "common/testing/test_util.h"
#include "worker/hub/model_files.h"

namespace traind {

// Serves HTTP on loopback. `answer` receives the text of each request and
// returns the text of the reply.
class FakeServer {
 public:
  explicit FakeServer(std::function<std::string(const std::string&)> answer) {
    sockaddr_in address{.sin_family = AF_INET,
                        .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    EXPECT_EQ(bind(socket_, generic, size) + listen(socket_, 8) +
                  getsockname(socket_, generic, &size),
              0);
    url = absl::StrCat("http://127.0.0.1:", ntohs(address.sin_port));
    thread_ = std::thread([this, answer = std::move(answer)] {
      for (int peer; (peer = accept(socket_, nullptr, nullptr)) >= 0;
           close(peer)) {
        std::string request;
        char letter;
        while (!request.ends_with("\r\n\r\n") && read(peer, &letter, 1) == 1) {
          request += letter;
        }
        const std::string reply = answer(request);
        send(peer, reply.data(), reply.size(), MSG_NOSIGNAL);
      }
    });
  }
  ~FakeServer() {
    shutdown(socket_, SHUT_RDWR);
    thread_.join();
    close(socket_);
  }

  std::string url;

 private:
  int socket_ = socket(AF_INET, SOCK_STREAM, 0);
  std::thread thread_;
};

inline std::string Reply(int status, const std::string& headers,
                         const std::string& body = "") {
  return absl::StrCat("HTTP/1.1 ", status, " X\r\nConnection: close\r\n",
                      headers, "\r\n", body);
}

// Points the hub's environment variables at a fake hub that has the model
// org/model. Like the real hub, it redirects a large file to a storage server.
class HubTest : public FolderTest {
 protected:
  HubTest() {
    setenv("HF_HOME", (folder() / "hf").c_str(), 1);
    setenv("HF_ENDPOINT", hub_.url.c_str(), 1);
    setenv("HF_TOKEN", "secret", 1);
    setenv("no_proxy", "*", 1);
    unsetenv("HF_HUB_CACHE");
    unsetenv("HF_HUB_OFFLINE");
  }

  absl::StatusOr<std::unique_ptr<ModelFiles>> Open(
      const std::string& id, const std::string& revision = "") {
    return ModelFiles::Open(
        id, [this](const std::string& line) { notices_ += line; }, revision);
  }

  std::string AnswerAsHub(const std::string& request) {
    ++requests_;
    const auto has = [&](const char* text) {
      return absl::StrContains(request, text);
    };
    if (down_ || busy_replies_-- > 0) return Reply(down_ ? 503 : 429, "");
    if (has(" /org/disabled/"))
      return Reply(403, "X-Error-Message: Access \x1b is disabled.\r\n");
    if (has(" /org/public/")) {
      if (has("Bearer"))
        return Reply(401, "X-Error-Message: Invalid credentials\r\n");
      return Reply(200, "X-Repo-Commit: beef\r\nETag: \"aa\"\r\n", "{}");
    }
    if (!has(" /org/model/")) return Reply(401, "");
    if (!has("Bearer secret")) return Reply(401, "X-Error-Code: GatedRepo\r\n");
    if (has("/refs%2Fpr%2F1/") || has("/beef/"))
      return Reply(200, "X-Repo-Commit: beef\r\nETag: \"dd\"\r\n", "older");
    if (!has("/main/") && !has("/c0ffee/"))
      return Reply(404, "X-Error-Code: RevisionNotFound\r\n");
    const std::string commit = "X-Repo-Commit: c0ffee\r\n";
    if (has("/config.json"))
      return Reply(200, commit + "ETag: W/\"aa\"\r\n", "{}");
    if (has("/unsure")) return Reply(404, "");
    if (!has("/c0ffee/weights"))
      return Reply(404, commit + "X-Error-Code: EntryNotFound\r\n");
    return Reply(302, absl::StrCat("X-Linked-ETag: \"", digest_,
                                   "\"\r\nContent-Length: 0\r\nLocation: ",
                                   storage_.url, "\r\n"));
  }

  std::string AnswerAsStorage(const std::string& request) {
    EXPECT_FALSE(absl::StrContains(request, "secret"));
    if (storage_error_ > 0) return Reply(storage_error_, "");
    const size_t range = request.find("Range: bytes=");
    const int start = takes_ranges_ && range != std::string::npos
                          ? std::stoi(request.substr(range + 13))
                          : 0;
    const std::string body =
        request.starts_with("GET")
            ? std::string("whole").substr(start, most_bytes_a_reply_)
            : "";
    bytes_sent_ += std::ssize(body);
    const std::string headers =
        absl::StrCat("ETag: \"cc\"\r\nContent-Length: ", 5 - start, "\r\n");
    if (start == 0) return Reply(200, headers, body);
    return Reply(
        206, absl::StrCat(headers, "Content-Range: bytes ", start, "-4/5\r\n"),
        body);
  }

  std::string ReadWeights() {
    return Unwrap(
        ReadFile(Unwrap(Unwrap(Open("org/model"))->Require("weights"))));
  }
  void WriteIncomplete(std::string_view start) const {
    Write(absl::StrCat("hf/hub/models--org--model/blobs/", digest_,
                       ".incomplete"),
          start);
  }

  const std::string digest_ = Sha256::Of("whole");
  std::string notices_;
  std::atomic<bool> down_ = false;
  std::atomic<bool> takes_ranges_ = true;
  std::atomic<int> busy_replies_ = 0;
  std::atomic<int> storage_error_ = 0;
  std::atomic<int> most_bytes_a_reply_ = 5;
  std::atomic<int> requests_ = 0;
  std::atomic<int> bytes_sent_ = 0;
  FakeServer storage_{
      [this](const std::string& r) { return AnswerAsStorage(r); }};
  FakeServer hub_{[this](const std::string& r) { return AnswerAsHub(r); }};
};

}  // namespace traind

#endif  // WORKER_HUB_FAKE_HUB_H_
