#include "server/http/http.h"

#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <string_view>
#include <vector>

#include "absl/time/clock.h"

namespace traind {
namespace {

// A test that fails here never ends, as the server would wait for good.
class DeadlineTest : public testing::Test {
 protected:
  // It is more than the sockets' buffers hold.
  static constexpr size_t kLargeBytes = 64 << 20;

  void SetUp() override {
    std::signal(SIGPIPE, SIG_IGN);
    auto server = HttpServer::Start(
        {.host = "127.0.0.1", .deadline = absl::Seconds(1)},
        [](const HttpRequest& request) {
          return HttpBody{
              "text/plain",
              std::string(request.path == "/large" ? kLargeBytes : 1, 'x')};
        });
    ASSERT_TRUE(server.ok()) << server.status();
    server_ = *std::move(server);
  }

  int Send(std::string_view text) {
    const int client = socket(AF_INET, SOCK_STREAM, 0);
    const sockaddr_in address{.sin_family = AF_INET,
                              .sin_port = htons(server_->port()),
                              .sin_addr = {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(client, reinterpret_cast<const sockaddr*>(&address),
                      sizeof address),
              0);
    send(client, text.data(), text.size(), 0);
    return client;
  }

  // Reads until the server ends the connection, with a pause after each part.
  static std::string ReadAll(int client, absl::Duration pause) {
    std::string all, part(64 << 10, '\0');
    for (ssize_t size; (size = read(client, part.data(), part.size())) > 0;) {
      all.append(part, 0, size);
      absl::SleepFor(pause);
    }
    close(client);
    return all;
  }

  std::unique_ptr<HttpServer> server_;
};

TEST_F(DeadlineTest, ClientsThatTrickleTheirRequestsGiveUpTheirThreads) {
  std::vector<int> clients(20);
  for (int& client : clients) client = Send("GET / HTTP/1.1\r\nName: ");
  while (!clients.empty()) {
    std::erase_if(clients, [](int client) {
      return send(client, "x", 1, 0) < 0 && close(client) == 0;
    });
    absl::SleepFor(absl::Milliseconds(100));
  }
  // The deadline is short, so a busy machine may need another try.
  while (!ReadAll(Send("GET / HTTP/1.1\r\n\r\n"), absl::ZeroDuration())
              .starts_with("HTTP/1.1 200")) {
  }
}

TEST_F(DeadlineTest, AClientThatReadsSlowlyGetsOnlyAPart) {
  EXPECT_LT(ReadAll(Send("GET /large HTTP/1.1\r\n\r\n"), absl::Milliseconds(20))
                .size(),
            kLargeBytes);
}

}  // namespace
}  // namespace traind
