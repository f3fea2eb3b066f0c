#include "server/rpc/rpc_server.h"

#include <arpa/inet.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <unistd.h>
#include <chrono>
#include <climits>
#include "absl/strings/numbers.h"
#include "server/rpc/services.h"

namespace traind {
namespace {

bool IsLoopback(const std::string& host) {
  in_addr address;
  return host == "localhost" || host == "[::1]" ||
         (inet_pton(AF_INET, host.c_str(), &address) == 1 &&
          ntohl(address.s_addr) >> 24 == 127);
}

std::string HostName() {
  char name[HOST_NAME_MAX + 1] = {};
  gethostname(name, HOST_NAME_MAX);
  return name;
}

absl::StatusOr<std::string> ReadPem(std::string_view flag,
                                    const std::string& path) {
  absl::StatusOr<std::string> text = ReadFile(path);
  if (!text.ok()) return BadSpec(flag, ": ", text.status().message());
  return text;
}

// A certificate file may hold the key too, which clients must not get.
std::string OnlyCertificates(std::string_view pem) {
  constexpr std::string_view kEnd = "-----END CERTIFICATE-----";
  std::string certificates;
  for (size_t start = 0, end = 0;
       (start = pem.find("-----BEGIN CERTIFICATE-----", end)) != pem.npos &&
       (end = pem.find(kEnd, start)) != pem.npos;) {
    absl::StrAppend(&certificates, pem.substr(start, end - start), kEnd, "\n");
  }
  return certificates;
}

class GrpcServer : public RpcServer {
 public:
  GrpcServer(Options options, const Backend& backend)
      : options_(std::move(options)), backend_(backend) {}

  ~GrpcServer() override {
    if (server_ == nullptr) return;
    // Time for watchers to get their jobs' last events.
    server_->Shutdown(std::chrono::system_clock::now() +
                      std::chrono::milliseconds(500));
  }

  absl::Status Start() {
    const std::string& listen = options_.listen;
    const size_t colon = listen.rfind(':');
    const std::string host = listen.substr(0, colon);
    int port = 0;
    if (colon == std::string::npos ||
        !absl::SimpleAtoi(listen.substr(colon + 1), &port) || port < 0 ||
        port > 65535) {
      return BadSpec("--listen: expected HOST:PORT, found '", listen, "'");
    }
    const bool tls = !options_.tls_cert.empty();
    if (!IsLoopback(host) && !tls && !options_.allow_insecure) {
      return BadSpec(
          "--listen: '", host,
          "' is not a loopback address; give --tls-cert and --tls-key, or "
          "--allow-insecure to send tokens and data in the clear");
    }
    if (tls) RETURN_IF_ERROR(LoadCertificates());

    int last_port = 0;
    if (port == 0 &&
        absl::SimpleAtoi(ReadFile(backend_.state.port()).value_or(""),
                         &last_port)) {
      port = Listen(host, last_port);
    }
    if (server_ == nullptr) port = Listen(host, port);
    if (server_ == nullptr)
      return Failure("cannot listen on ", listen,
                     tls ? ", or the key does not fit the certificate" : "");

    const bool everywhere = host == "0.0.0.0" || host == "[::]";
    const std::string name = !options_.advertise.empty() ? options_.advertise
                             : everywhere                ? HostName()
                                                         : host;
    for_clients_.address = absl::StrCat(name, ":", port);
    for_ranks_ = for_clients_;
    for_ranks_.address =
        absl::StrCat(everywhere ? "127.0.0.1" : host, ":", port);
    if (tls) RETURN_IF_ERROR(CheckCertificate(name));
    return WriteFileAtomically(backend_.state.port(), absl::StrCat(port, "\n"));
  }

  const Endpoint& for_clients() const override { return for_clients_; }
  const Endpoint& for_ranks() const override { return for_ranks_; }

 private:
  absl::Status LoadCertificates() {
    grpc::SslServerCredentialsOptions ssl;
    auto& pair = ssl.pem_key_cert_pairs.emplace_back();
    ASSIGN_OR_RETURN(pair.cert_chain, ReadPem("--tls-cert", options_.tls_cert));
    ASSIGN_OR_RETURN(pair.private_key, ReadPem("--tls-key", options_.tls_key));
    ASSIGN_OR_RETURN(const std::string authority,
                     options_.tls_ca.empty()
                         ? pair.cert_chain
                         : ReadPem("--tls-ca", options_.tls_ca));
    for_clients_.ca_certificate = OnlyCertificates(authority);
    if (for_clients_.ca_certificate.empty()) {
      return BadSpec(options_.tls_ca.empty() ? "--tls-cert" : "--tls-ca",
                     ": holds no PEM certificate");
    }
    credentials_ = grpc::SslServerCredentials(ssl);
    return absl::OkStatus();
  }

  // Returns the port; 0 if it failed.
  int Listen(const std::string& host, int port) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    // By default a second coordinator would share the port without a word.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    // Clients ping, and one that has vanished must give up its watch.
    builder.AddChannelArgument(
        GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 10'000);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
    builder.SetMaxReceiveMessageSize(16 << 20);
    builder.AddListeningPort(absl::StrCat(host, ":", port), credentials_,
                             &port);
    // A service can be registered only once.
    jobs_ = MakeJobService(backend_);
    workers_ = MakeWorkerService(backend_.scheduler);
    builder.RegisterService(jobs_.get()).RegisterService(workers_.get());
    server_ = builder.BuildAndStart();
    return server_ == nullptr ? 0 : port;
  }

  // Else every job would fail, long after this.
  absl::Status CheckCertificate(const std::string& name) {
    for_ranks_.server_name = name;
    if (OpenChannel(for_ranks_)
            ->WaitForConnected(std::chrono::system_clock::now() +
                               std::chrono::seconds(5))) {
      return absl::OkStatus();
    }
    return BadSpec(
        "--tls-cert: clients would refuse it; it must be unexpired, be for '",
        name, "' (see --advertise), and be signed by itself or by --tls-ca");
  }

  const Options options_;
  const Backend backend_;
  std::shared_ptr<grpc::ServerCredentials> credentials_ =
      grpc::InsecureServerCredentials();
  std::unique_ptr<grpc::Service> jobs_, workers_;
  std::unique_ptr<grpc::Server> server_;
  Endpoint for_clients_, for_ranks_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(
    const Options& options, const Backend& backend) {
  auto server = std::make_unique<GrpcServer>(options, backend);
  RETURN_IF_ERROR(server->Start());
  return server;
}

}  // namespace traind
