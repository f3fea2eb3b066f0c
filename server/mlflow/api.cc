#include "server/mlflow/api.h"

#include <cmath>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "common/base/text.h"
#include "common/http/client.h"

namespace traind {
namespace {

constexpr char kKeyTag[] = "traind.run_key";
constexpr size_t kMaxTexts = 100;
constexpr absl::Duration kTimeout = absl::Seconds(60);

// JSON has no numbers for these, so protobuf's mapping writes them as text.
Json NumberFor(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  return value;
}

// That mapping may also write a 64-bit integer as text.
int64_t StepOf(const Json& metric) {
  const Json& step = At(metric, "/step");
  if (step.is_number_integer()) return step.get<int64_t>();
  int64_t parsed = 0;
  return absl::SimpleAtoi(TextAt(metric, "/step"), &parsed) ? parsed : 0;
}

Texts TextsIn(const Json& entries) {
  Texts texts;
  for (const Json& entry : entries)
    texts[TextAt(entry, "/key")] = TextAt(entry, "/value");
  return texts;
}

absl::StatusOr<MlflowRun> ParseRun(const Json& json) {
  MlflowRun run{.id = TextAt(json, "/info/run_id"),
                .status = TextAt(json, "/info/status"),
                .deleted = TextAt(json, "/info/lifecycle_stage") == "deleted",
                .parameters = TextsIn(At(json, "/data/params")),
                .tags = TextsIn(At(json, "/data/tags"))};
  if (run.id.empty()) return Failure("its reply names no run");
  for (const Json& metric : At(json, "/data/metrics"))
    run.last_steps[TextAt(metric, "/key")] = StepOf(metric);
  return run;
}

}  // namespace

absl::StatusOr<Json> MlflowApi::Call(const std::string& path,
                                     const Json& body) const {
  const std::string text = Serialize(body);
  HttpCall call{.method = body.is_null() ? HttpCall::Method::kGet
                                         : HttpCall::Method::kPost,
                .url = settings_.address + "/api/2.0/mlflow/" + path,
                .token = settings_.token,
                .user = settings_.user,
                .password = settings_.password,
                .headers = {"Content-Type: application/json"},
                .body = text,
                .tls = settings_.tls,
                .timeout = kTimeout,
                .on_progress = [this](int64_t) { return goes_on_(); }};
  if (!settings_.workspace.empty())
    call.headers.push_back("X-MLFLOW-WORKSPACE: " + settings_.workspace);
  HttpReply reply;
  if (absl::Status sent = SendHttp(call, reply); !sent.ok())
    return goes_on_() ? sent : absl::CancelledError("it does not answer");
  Json json = Json::parse(reply.body, nullptr, /*allow_exceptions=*/false);
  if (reply.ok()) {
    if (!json.is_object()) return Failure("its reply is not MLflow's JSON");
    return json;
  }
  std::string message = absl::StrCat("HTTP ", reply.status);
  if (reply.status == 401 || reply.status == 403)
    message += "; check the MLFLOW_TRACKING_* credentials";
  if (const std::string said = TextAt(json, "/message"); !said.empty()) {
    const std::string basic =
        absl::Base64Escape(settings_.user + ":" + settings_.password);
    message += "; it says: " +
               Printable(WithoutSecrets(
                   said, {settings_.token, settings_.password, basic}));
  }
  const std::string code = TextAt(json, "/error_code");
  if (code == "RESOURCE_DOES_NOT_EXIST") return absl::NotFoundError(message);
  if (code == "INVALID_PARAMETER_VALUE") return BadSpec(message);
  return absl::UnavailableError(message);
}

absl::StatusOr<std::string> MlflowApi::OpenExperiment(
    const std::string& name) const {
  const absl::StatusOr<Json> found = Call(
      "experiments/get-by-name?experiment_name=" + EscapeUrlPath(name), Json());
  if (absl::IsNotFound(found.status())) {
    ASSIGN_OR_RETURN(const Json created,
                     Call("experiments/create", {{"name", name}}));
    return TextAt(created, "/experiment_id");
  }
  RETURN_IF_ERROR(found.status());
  if (TextAt(*found, "/experiment/lifecycle_stage") == "deleted")
    return Failure("the experiment '", name, "' is deleted; restore it");
  return TextAt(*found, "/experiment/experiment_id");
}

absl::StatusOr<MlflowRun> MlflowApi::OpenRun(const std::string& experiment_id,
                                             const std::string& key,
                                             const std::string& name,
                                             int64_t start_time) const {
  ASSIGN_OR_RETURN(
      const Json found,
      Call("runs/search",
           {{"experiment_ids", Json::array({experiment_id})},
            {"filter", absl::StrCat("tags.`", kKeyTag, "` = '", key, "'")},
            {"run_view_type", "ALL"},
            {"max_results", 1}}));
  if (const Json& run = At(found, "/runs/0"); !run.is_null())
    return ParseRun(run);
  const Json tag = {{"key", kKeyTag}, {"value", key}};
  ASSIGN_OR_RETURN(const Json created,
                   Call("runs/create", {{"experiment_id", experiment_id},
                                        {"run_name", name},
                                        {"start_time", start_time},
                                        {"tags", Json::array({tag})}}));
  return ParseRun(At(created, "/run"));
}

absl::Status MlflowApi::LogAll(const std::string& run, const char* kind,
                               const Json& entries, size_t at_once) const {
  for (size_t i = 0; i < entries.size();) {
    Json batch = Json::array();
    while (i < entries.size() && batch.size() < at_once)
      batch.push_back(entries[i++]);
    RETURN_IF_ERROR(
        Call("runs/log-batch", {{"run_id", run}, {kind, batch}}).status());
  }
  return absl::OkStatus();
}

absl::Status MlflowApi::LogTexts(const std::string& run, const char* kind,
                                 const Texts& texts) const {
  Json entries = Json::array();
  for (const auto& [key, value] : texts)
    entries.push_back({{"key", key}, {"value", value}});
  return LogAll(run, kind, entries, kMaxTexts);
}

absl::Status MlflowApi::LogPoints(const std::string& run,
                                  const MetricPoints& points) const {
  Json entries = Json::array();
  for (const MetricPoint& point : points) {
    entries.push_back({{"key", point.key},
                       {"value", NumberFor(point.value)},
                       {"step", point.step},
                       {"timestamp", point.time}});
  }
  return LogAll(run, "metrics", entries, kMaxPoints);
}

absl::Status MlflowApi::SetStatus(const std::string& run,
                                  const std::string& status,
                                  std::optional<int64_t> end_time) const {
  Json body = {{"run_id", run}, {"status", status}};
  if (end_time) body["end_time"] = *end_time;
  return Call("runs/update", body).status();
}

}  // namespace traind
