#include <grpcpp/generic/generic_stub.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <future>
#include "absl/strings/match.h"
#include "common/fs/folders.h"
#include "common/net/rpc.h"
#include "tests/served_test.h"
#include "traind/v1/worker_service.pb.h"

namespace traind {
namespace {

using testing::HasSubstr;

constexpr char kOneStep[] = "trainer.train_steps=1";

// A key and a certificate for localhost that it has signed, in one file.
void WriteCertificate(const Path& path) {
  EVP_PKEY* key = EVP_EC_gen("P-256");
  X509* certificate = X509_new();
  X509_set_version(certificate, X509_VERSION_3);
  X509_gmtime_adj(X509_getm_notBefore(certificate), -60);
  X509_gmtime_adj(X509_getm_notAfter(certificate), 3600);
  X509_set_pubkey(certificate, key);
  X509_NAME* name = X509_NAME_new();
  X509_NAME_add_entry_by_txt(
      name, "CN", MBSTRING_ASC,
      reinterpret_cast<const unsigned char*>("localhost"), -1, -1, 0);
  X509_set_subject_name(certificate, name);
  X509_set_issuer_name(certificate, name);
  X509_sign(certificate, key, EVP_sha256());
  BIO* file = BIO_new_file(path.c_str(), "w");
  PEM_write_bio_PrivateKey(file, key, nullptr, nullptr, 0, nullptr, nullptr);
  PEM_write_bio_X509(file, certificate);
  BIO_free(file);
  X509_NAME_free(name);
  X509_free(certificate);
  EVP_PKEY_free(key);
}

class AccessTest : public ServedTest {
 protected:
  // Sends an empty message, and takes one reply.
  grpc::StatusCode CallMethod(const std::string& method,
                              const std::string& token = "") {
    grpc::GenericStub stub(OpenChannel(coordinator_->endpoint()));
    grpc::ClientContext context;
    if (!token.empty()) Authorize(context, token);
    const grpc::Slice empty;
    const grpc::ByteBuffer request(&empty, 1);
    grpc::ByteBuffer response;
    std::promise<grpc::StatusCode> done;
    stub.UnaryCall(&context, method, {}, &request, &response,
                   [&](const grpc::Status& status) {
                     done.set_value(status.error_code());
                   });
    return done.get_future().get();
  }

  Path AddUser(const std::string& name) {
    Path file = folder() / (name + ".yaml");
    EXPECT_EQ(Call({"user", "add", name, "--file", file}).code, 0);
    return file;
  }

  int ExitCodeOfTraind(const Path& state, Arguments flags) {
    flags.insert(flags.begin(), {Binary("traind"), "--state-dir", state});
    return Unwrap(Process::Start({.command = flags}))->Wait().code;
  }

  void ExpectDenied(const Arguments& arguments, const Arguments& overrides,
                    const std::string& message) {
    const CommandResult result = Call(arguments, overrides);
    EXPECT_EQ(result.code, 3)
        << arguments[0] << " " << testing::PrintToString(overrides);
    EXPECT_THAT(result.err, HasSubstr(message));
  }
};

TEST_F(AccessTest, EveryCallNeedsATokenButHealthAndReflection) {
  for (const auto* file : {v1::GetJobRequest::descriptor()->file(),
                           v1::ReportRequest::descriptor()->file()}) {
    const auto& service = *file->service(0);
    for (int i = 0; i < service.method_count(); ++i) {
      const std::string method = absl::StrCat("/", service.full_name(), "/",
                                              service.method(i)->name());
      EXPECT_EQ(CallMethod(method), grpc::UNAUTHENTICATED) << method;
      EXPECT_EQ(CallMethod(method, RandomHex(32)), grpc::UNAUTHENTICATED)
          << method;
    }
  }
  EXPECT_EQ(CallMethod("/grpc.health.v1.Health/Check"), grpc::OK);
  EXPECT_EQ(
      CallMethod("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"),
      grpc::OK);

  using std::filesystem::perms;
  for (const Path& file : {config_, state_ / "token", AddUser("a")}) {
    EXPECT_EQ(std::filesystem::status(file).permissions(),
              perms::owner_read | perms::owner_write);
  }
}

TEST_F(AccessTest, AUserChangesOnlyTheirOwnJobs) {
  const Path admin = config_, first = AddUser("a"), second = AddUser("b");
  EXPECT_EQ(Call({"user", "add", "../c", "--file", folder() / "c"}).code, 2);
  EXPECT_EQ(Call({"user", "add", "admin", "--file", folder() / "c"}).code, 1);
  StartCoordinator();
  config_ = first;
  const std::string id = Submit({kEndless});
  config_ = second;
  for (const char* verb : {"cancel", "pause", "resume", "delete", "logs"})
    ExpectDenied({verb, id}, {}, "belongs to a");
  ExpectDenied({"download", id, folder() / "fetched"}, {}, "belongs to a");
  ExpectDenied({"submit", spec_},
               {"model={from: 'server:" + Get(id).output_dir() + "'}"},
               "model.from: ");
  ExpectDenied({"user", "remove", "a"}, {}, "only the admin");
  ExpectDenied({"user", "add", "c", "--file", folder() / "c"}, {},
               "only the admin");
  EXPECT_EQ(Call({"get", id, "-o", "json"}).json()["owner"], "a");
  config_ = first;
  EXPECT_EQ(Call({"pause", id}).code, 0);
  config_ = admin;
  EXPECT_EQ(Call({"cancel", id}).code, 0);
  EXPECT_EQ(Call({"user", "remove", "a"}).code, 0);
  config_ = first;
  ExpectDenied({"list"}, {}, "the token is missing or wrong");
}

TEST_F(AccessTest, ARanksTokenWorksForItsAttemptOnlyAndIsNeverShown) {
  const std::string id = Submit({kEndless});
  const Path process = absl::StrCat("/proc/", AwaitTraining(id).ranks(0).pid());
  const std::string environment = Unwrap(ReadFile(process / "environ"));
  const std::string variable = absl::StrCat(kRankTokenVariable, "=");
  const std::string token =
      environment.substr(environment.find(variable) + variable.size(), 64);
  EXPECT_FALSE(absl::StrContains(Unwrap(ReadFile(process / "cmdline")), token));
  EXPECT_EQ(CallMethod("/traind.v1.WorkerService/Report", token), grpc::OK);
  EXPECT_EQ(CallMethod("/traind.v1.JobService/ListJobs", token),
            grpc::UNAUTHENTICATED);
  EXPECT_EQ(CallMethod("/traind.v1.WorkerService/Report",
                       coordinator_->endpoint().token),
            grpc::UNAUTHENTICATED);
  Call({"pause", id});
  Call({"resume", id});
  AwaitTraining(id, 2);
  EXPECT_EQ(CallMethod("/traind.v1.WorkerService/Report", token),
            grpc::UNAUTHENTICATED);
  coordinator_.reset();
  for (const auto& entry :
       std::filesystem::recursive_directory_iterator(state_)) {
    EXPECT_FALSE(absl::StrContains(ReadFile(entry.path()).value_or(""), token))
        << entry.path();
  }
}

TEST_F(AccessTest, NoPathLeadsOutsideTheRoots) {
  const Path root = folder() / "root";
  const std::string inside = "server:" + root.string();
  const std::string data = Unwrap(ReadFile(folder() / "orders.jsonl"));
  for (const char* name :
       {"root/data/a.jsonl", "root/fine.jsonl", "root-too/a.jsonl"})
    Write(name, data);
  Write("root/model/config.json", "{}");
  for (const char* link : {"link.jsonl", "data/b.jsonl",
                           "model/shard.safetensors", "tokens.bin"}) {
    std::filesystem::create_symlink(folder() / "orders.jsonl", root / link);
  }
  std::filesystem::create_symlink(folder(), root / "up");
  std::filesystem::create_symlink(folder() / "absent", root / "dangling");
  ASSERT_OK(MakeFolders(root / "trap"));
  std::filesystem::create_symlink(folder(), root / "trap/logs");
  flags_[3] = root;
  StartCoordinator();

  for (const std::string& path :
       {"server:" + (folder() / "orders.jsonl").string(),
        inside + "/../orders.jsonl", inside + "-too/a.jsonl",
        inside + "/link.jsonl", inside + "/up/orders.jsonl", inside + "/data",
        inside + "/data/*.jsonl", inside + "/*/orders.jsonl",
        inside + "/tokens"}) {
    ExpectDenied({"submit", spec_}, {"data.train.0.path=" + path},
                 "data.train[0].path: ");
    ExpectDenied({"submit", spec_, "--validate-only"},
                 {"data.eval=[{name: e, path: '" + path + "'}]"},
                 "data.eval[0].path: ");
  }
  ExpectDenied({"submit", spec_},
               {"replay.sources.0.path=" + inside + "/link.jsonl"},
               "replay.sources[0].path: ");
  ExpectDenied({"submit", spec_}, {"model={from: '" + inside + "/model'}"},
               "shard.safetensors");
  ExpectDenied({"submit", spec_}, {"model.tokenizer=" + inside + "/up"},
               "model.tokenizer: ");
  for (const Path& output : {folder() / "out", root / "../out", root / "up/out",
                             root / "dangling", root / "trap"}) {
    ExpectDenied({"submit", spec_, "--output-dir", output}, {}, "output_dir: ");
  }
  EXPECT_TRUE(Unwrap(client_->List()).empty());

  // A link that is changed while the job waits is caught too.
  const std::string first = Submit({kEndless});
  const std::string id =
      Submit({"data.train.0.path=" + inside + "/fine.jsonl"}, "root/out");
  std::filesystem::rename(root / "link.jsonl", root / "fine.jsonl");
  Call({"cancel", first});
  EXPECT_THAT(Call({"wait", id}).err, HasSubstr("lies outside"));
}

TEST_F(AccessTest, TheStateFolderIsClosedThoughItLiesUnderARoot) {
  const std::string upload = Unwrap(
      client_->Upload({{"a.txt", folder() / "prose.txt"}}, [](auto&&...) {}));
  ExpectDenied({"submit", spec_, "--output-dir", upload}, {}, "output_dir: ");
  config_ = AddUser("a");
  for (const Path& path : {state_ / "token", Path(upload), folder()}) {
    ExpectDenied({"submit", spec_},
                 {"data.train.0.path=server:" + path.string()}, "lies outside");
  }
}

TEST_F(AccessTest, TlsServesClientsAndRanks) {
  const Path pem = folder() / "both.pem";
  WriteCertificate(pem);
  flags_.insert(flags_.end(), {"--tls-cert", pem, "--tls-key", pem});
  EXPECT_EQ(ExitCodeOfTraind(folder() / "other", flags_), 2)
      << "its name is not 127.0.0.1";
  flags_.insert(flags_.end(), {"--advertise", "localhost"});
  StartCoordinator();
  EXPECT_EQ(Call({"wait", Submit({kOneStep})}).code, 0);
  EXPECT_FALSE(absl::StrContains(Unwrap(ReadFile(config_)), "PRIVATE"));
  ExpectDenied({"submit", spec_}, {"data.train.0.path=server:" + pem.string()},
               "lies outside");

  Endpoint endpoint = coordinator_->endpoint();
  WriteCertificate(folder() / "another.pem");
  for (const std::string& trusted :
       {std::string(), Unwrap(ReadFile(folder() / "another.pem"))}) {
    endpoint.ca_certificate = trusted;
    EXPECT_TRUE(absl::IsUnavailable(Client(endpoint).List().status()));
  }
}

TEST_F(AccessTest, RefusesATakenStateFolderOrPortAndAnOpenAddress) {
  EXPECT_EQ(ExitCodeOfTraind(state_, {}), 1);
  EXPECT_EQ(ExitCodeOfTraind(folder() / "other",
                             {"--listen", coordinator_->endpoint().address}),
            1);
  EXPECT_EQ(ExitCodeOfTraind(folder() / "other", {"--listen", "0.0.0.0:0"}), 2);
}

TEST_F(AccessTest, NamesAndDataCannotReachTheTerminal) {
  EXPECT_THAT(Call({"submit", spec_}, {R"(name="a\e[2J")"}).err,
              HasSubstr("without control characters"));
  Write("orders.jsonl", R"({"\u001b[2J\u009b": 1})");
  const std::string id = Submit({"name=" + std::string(200, 'n')});
  for (const char* verb : {"wait", "get", "logs", "watch"}) {
    const CommandResult result = Call({verb, id});
    EXPECT_THAT(result.out + result.err, HasSubstr("[2J")) << verb;
    EXPECT_EQ((result.out + result.err).find_first_of("\x1b\x9b"),
              std::string::npos)
        << verb;
  }
}

}  // namespace
}  // namespace traind
