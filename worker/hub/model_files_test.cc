#include "worker/hub/model_files.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <functional>
#include <thread>

#include "absl/strings/match.h"
#include "common/test_util.h"

namespace traind {
namespace {

// Answers each HTTP request on loopback with what `answer` makes of its text.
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

std::string Reply(int status, const std::string& headers,
                  const std::string& body = "") {
  return absl::StrCat("HTTP/1.1 ", status, " X\r\nConnection: close\r\n",
                      headers, "\r\n", body);
}

// The hub redirects a large file to storage, as the real one does.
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

  absl::StatusOr<std::unique_ptr<ModelFiles>> Open(const std::string& id) {
    return ModelFiles::Open(
        id, [this](const std::string& line) { notices_ += line; });
  }

  std::string AnswerAsHub(const std::string& request) const {
    if (down_) return Reply(503, "");
    if (!absl::StrContains(request, "Bearer secret") ||
        !absl::StrContains(request, " /org/model/")) {
      return Reply(401, "");
    }
    const std::string commit = "X-Repo-Commit: c0ffee\r\n";
    if (absl::StrContains(request, "/config.json")) {
      return Reply(200, commit + "ETag: W/\"aa\"\r\n", "{}");
    }
    if (!absl::StrContains(request, "/c0ffee/weights"))
      return Reply(404, commit);
    return Reply(302,
                 "X-Linked-ETag: \"bb\"\r\nLocation: " + storage_.url + "\r\n");
  }

  std::string AnswerAsStorage(const std::string& request) {
    EXPECT_FALSE(absl::StrContains(request, "secret"));
    downloads_ += request.starts_with("GET");
    return Reply(200, "ETag: \"cc\"\r\nContent-Length: 5\r\n",
                 downloads_ <= downloads_to_cut_ ? "wh" : "whole");
  }

  std::string notices_;
  std::atomic<bool> down_ = false;
  std::atomic<int> downloads_ = 0;
  std::atomic<int> downloads_to_cut_ = 0;
  FakeServer storage_{
      [this](const std::string& r) { return AnswerAsStorage(r); }};
  FakeServer hub_{[this](const std::string& r) { return AnswerAsHub(r); }};
};

TEST_F(HubTest, DownloadsOnceIntoTheSharedCache) {
  const Path repository = folder() / "hf/hub/models--org--model";
  for (int use = 0; use < 2; ++use) {
    const auto files = Unwrap(Open("org/model"));
    EXPECT_EQ(Unwrap(files->Require("weights")),
              repository / "snapshots/c0ffee/weights");
    EXPECT_EQ(Unwrap(files->Find("absent")), std::nullopt);
  }
  EXPECT_EQ(downloads_, 1);
  EXPECT_EQ(Unwrap(ReadFile(repository / "blobs/bb")), "whole");
  EXPECT_EQ(Unwrap(ReadFile(repository / "refs/main")), "c0ffee");
}

TEST_F(HubTest, ADownloadThatIsCutShortIsNeverKept) {
  downloads_to_cut_ = 4;
  const auto files = Unwrap(Open("org/model"));
  EXPECT_TRUE(absl::IsUnavailable(files->Find("weights").status()));
  EXPECT_EQ(Unwrap(ReadFile(Unwrap(files->Require("weights")))), "whole");
}

TEST_F(HubTest, TheCacheServesWhileTheHubIsDown) {
  ASSERT_OK(Unwrap(Open("org/model"))->Find("config.json").status());
  down_ = true;
  const auto files = Unwrap(Open("org/model"));
  EXPECT_EQ(Unwrap(ReadFile(Unwrap(files->Require("config.json")))), "{}");
  EXPECT_THAT(Open("org/other").status(), FailsWith("cannot reach the hub"));
  EXPECT_THAT(files->Require("weights").status(),
              FailsWith("cannot reach the hub"));
  EXPECT_THAT(notices_, testing::HasSubstr("org/model/weights is not cached"));
}

TEST_F(HubTest, AnUnknownModelIsNamed) {
  EXPECT_THAT(Open("org/other").status(),
              FailsWith("'org/other' is no folder"));
}

}  // namespace
}  // namespace traind
