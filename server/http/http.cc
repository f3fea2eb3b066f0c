#include "server/http/http.h"

#include <httplib.h>
#include <future>
#include <list>
#include <optional>
#include <thread>

#include "absl/strings/strip.h"
#include "common/base/text.h"
#include "server/http/connection_cutter.h"

namespace traind {
namespace {

constexpr size_t kMostConnections = 256;

// A connection holds its thread for as long as it is open, so in a pool a
// request would wait behind idle ones.
class ThreadEach : public httplib::TaskQueue {
 public:
  bool enqueue(std::function<void()> serve) override {
    threads_.remove_if([](const std::future<void>& thread) {
      return thread.wait_for(std::chrono::seconds(0)) ==
             std::future_status::ready;
    });
    if (threads_.size() == kMostConnections) return false;
    threads_.push_back(std::async(std::launch::async, std::move(serve)));
    return true;
  }
  void shutdown() override { threads_.clear(); }

 private:
  std::list<std::future<void>> threads_;
};

int HttpStatusOf(const absl::Status& status) {
  if (absl::IsInvalidArgument(status)) return httplib::BadRequest_400;
  if (absl::IsUnauthenticated(status)) return httplib::Unauthorized_401;
  if (absl::IsPermissionDenied(status)) return httplib::Forbidden_403;
  return absl::IsNotFound(status) ? httplib::NotFound_404
                                  : httplib::InternalServerError_500;
}

void Answer(const HttpServer::Handler& handler, const httplib::Request& request,
            httplib::Response& response) {
  if (request.method != "GET" && request.method != "HEAD") {
    response.status = httplib::MethodNotAllowed_405;
    response.set_header("Allow", "GET, HEAD");
    return;
  }
  const std::string authorization = request.get_header_value("Authorization");
  std::string_view token = authorization;
  if (!absl::ConsumePrefix(&token, "Bearer ")) token = "";
  const absl::StatusOr<HttpBody> body =
      handler({.path = request.path,
               .query = {request.params.begin(), request.params.end()},
               .token = std::string(token)});
  if (body.ok()) return response.set_content(body->text, body->type);
  response.status = HttpStatusOf(body.status());
  if (absl::IsUnauthenticated(body.status()))
    response.set_header("WWW-Authenticate", "Bearer");
  response.set_content(Printable(body.status().message()) + "\n",
                       "text/plain; charset=utf-8");
}

class Server : public HttpServer {
 public:
  ~Server() override {
    if (!thread_.joinable()) return;
    server_->stop();
    // The library would wait for the slowest client.
    cutter_.reset();
  }

  absl::Status Listen(const Options& options, Handler handler) {
    server_ = options.tls_cert.empty()
                  ? std::make_unique<httplib::Server>()
                  : std::make_unique<httplib::SSLServer>(
                        options.tls_cert.c_str(), options.tls_key.c_str());
    server_->new_task_queue = [] { return new ThreadEach; };
    // By default a second coordinator would share the port without a word.
    server_->set_socket_options([](int socket) {
      httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    });
    // The deadline of a connection is thus that of a request.
    server_->set_keep_alive_max_count(1);
    server_->set_tcp_nodelay(true).set_payload_max_length(4096);
    server_->set_default_headers(
        {{"Cache-Control", "no-store"},
         {"Content-Security-Policy",
          "default-src 'self'; base-uri 'none'; form-action 'none'; "
          "frame-ancestors 'none'; require-trusted-types-for 'script'"},
         {"Referrer-Policy", "no-referrer"},
         {"X-Content-Type-Options", "nosniff"}});
    server_->set_pre_routing_handler(
        [handler = std::move(handler)](const httplib::Request& request,
                                       httplib::Response& response) {
          Answer(handler, request, response);
          return httplib::Server::HandlerResponse::Handled;
        });

    const std::string host(
        absl::StripSuffix(absl::StripPrefix(options.host, "["), "]"));
    port_ = options.port > 0 ? options.port : server_->bind_to_any_port(host);
    if (port_ < 0 || (options.port > 0 && !server_->bind_to_port(host, port_)))
      return Failure("--http-port: cannot listen on ", options.host, ":",
                     options.port);
    cutter_.emplace(port_, options.deadline);
    thread_ = std::jthread([this] { server_->listen_after_bind(); });
    server_->wait_until_ready();
    return absl::OkStatus();
  }

  int port() const override { return port_; }

 private:
  std::unique_ptr<httplib::Server> server_;
  int port_ = 0;
  std::optional<ConnectionCutter> cutter_;
  std::jthread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(
    const Options& options, Handler handler) {
  auto server = std::make_unique<Server>();
  RETURN_IF_ERROR(server->Listen(options, std::move(handler)));
  return server;
}

}  // namespace traind
