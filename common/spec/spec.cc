#include "common/spec/spec.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/spec/optimizer_spec.h"
#include "common/spec/validate.h"
#include "common/spec/yaml.h"

namespace traind {
namespace {

void Default(std::string* value, std::string_view fallback) {
  if (value->empty()) *value = fallback;
}

// Also hub ids, relative paths and empty ones.
std::vector<SpecPath> ReferencesOf(v1::JobSpec& spec) {
  using Kind = SpecPath::Kind;
  v1::ModelSpec& model = *spec.mutable_model();
  std::vector<SpecPath> all = {
      {"model.from", model.mutable_from(), Kind::kModel},
      {"model.tokenizer", model.mutable_tokenizer(), Kind::kTokenizer}};
  if (spec.has_replay())
    all.push_back(
        {"replay.from", spec.mutable_replay()->mutable_from(), Kind::kHistory});
  for (const auto& [key, source] : SourcesOf(spec)) {
    all.push_back({key + ".path", source->mutable_path(), Kind::kData});
    all.push_back({key + ".labels", source->mutable_labels(), Kind::kData});
  }
  return all;
}

// Names each source after its file, with a number if that name is taken.
void NameSources(v1::JobSpec& spec) {
  std::set<std::string> taken;
  for (const auto& [key, source] : SourcesOf(spec))
    taken.insert(source->name());
  for (const auto& [key, source] : SourcesOf(spec)) {
    if (!source->name().empty()) continue;
    Path path = source->path();
    // A glob, or a folder with its slash, is named after the folder.
    if (!path.has_filename() ||
        absl::StrContains(path.filename().string(), '*')) {
      path = path.parent_path();
    }
    const std::string stem = WithoutCompression(path).stem();
    source->set_name(stem);
    for (int n = 2; !taken.insert(source->name()).second; ++n) {
      source->set_name(absl::StrCat(stem, "-", n));
    }
  }
}

void FillService(v1::JobSpec& spec) {
  spec.set_priority(spec.priority());
  if (!spec.has_max_restarts()) spec.set_max_restarts(3);
  v1::CheckpointSpec& checkpoint = *spec.mutable_checkpoint();
  if (!checkpoint.has_every_steps()) Default(checkpoint.mutable_every(), "30m");
  if (!checkpoint.has_keep()) checkpoint.set_keep(3);
  v1::TimeoutsSpec& timeouts = *spec.mutable_timeouts();
  Default(timeouts.mutable_heartbeat(), "20s");
  Default(timeouts.mutable_progress(), "30m");
  Default(timeouts.mutable_stop(), "10m");
  Default(timeouts.mutable_orphan(), "30m");
}

void FillData(v1::DataSpec& data) {
  if (!data.has_packing_ratio()) {
    data.mutable_packing_ratio()->set_string_value("auto");
  }
  if (!data.has_shuffle()) data.set_shuffle(true);
  Default(data.mutable_overlong(), "truncate");
  Default(data.mutable_on_bad_record(), "fail");
  Default(data.mutable_attention(), "document");
  Default(data.mutable_weight_by(), "samples");
  if (data.on_bad_record() == "skip" && !data.has_max_skipped_fraction()) {
    data.set_max_skipped_fraction(0.01);
  }
}

void FillReplay(const v1::DataSpec& data, v1::ReplaySpec& replay) {
  Default(replay.mutable_unit(), "samples");
  const bool weighted =
      !replay.sources().empty() && replay.sources(0).has_weight();
  Default(replay.mutable_weight_by(), weighted ? "samples" : data.weight_by());
  if (IsAuto(replay.fraction())) {
    if (!replay.has_max_forgetting()) replay.set_max_forgetting(0.1);
    if (!replay.has_max_fraction())
      replay.set_max_fraction(std::max(0.5, replay.min_fraction()));
    if (!replay.has_min_fraction())
      replay.set_min_fraction(std::min(0.01, replay.max_fraction()));
  }
  if (!replay.has_fraction()) replay.mutable_fraction()->set_number_value(0.05);
  if (!replay.has_reshuffle()) replay.set_reshuffle(true);
  if (!replay.has_seed()) replay.set_seed(kDefaultReplaySeed);
}

void FillSchedule(const v1::ModelSpec& model, double peak,
                  v1::ScheduleSpec& schedule) {
  Default(schedule.mutable_type(), "cosine");
  // It is at its constant rate already.
  const bool goes_on = IsInfinite(schedule) && FromPreAnneal(model);
  if (!schedule.has_warmup_fraction())
    schedule.set_warmup_fraction(goes_on ? 0 : 0.01);
  if (!schedule.has_min_learning_rate() && schedule.type() != "constant")
    schedule.set_min_learning_rate(peak / 10);
  if (schedule.type() == "wsd" && !schedule.has_decay_fraction())
    schedule.set_decay_fraction(0.1);
  if (!IsInfinite(schedule)) return;
  if (!schedule.has_cooldown_fraction())
    schedule.set_cooldown_fraction(goes_on ? 0 : 0.25);
  if (!schedule.has_constant_fraction()) {
    schedule.set_constant_fraction(std::max(
        0.0, 0.9 - schedule.warmup_fraction() - schedule.cooldown_fraction()));
  }
  if (!schedule.has_constant_learning_rate())
    schedule.set_constant_learning_rate((peak + schedule.min_learning_rate()) /
                                        2);
  if (schedule.type() == "infinite_inverse_sqrt" && !schedule.has_timescale())
    schedule.set_timescale(1);
}

void FillEval(v1::EvalSpec& eval) {
  if (!eval.has_max_tokens()) eval.set_max_tokens(kDefaultEvalTokens);
  if (!eval.has_early_stopping()) return;
  v1::EarlyStoppingSpec& stopping = *eval.mutable_early_stopping();
  if (!stopping.has_patience()) stopping.set_patience(3);
  stopping.set_min_delta(stopping.min_delta());
}

void FillTrainer(const v1::ModelSpec& model, v1::TrainerSpec& trainer) {
  FillOptimizer(*trainer.mutable_optimizer());
  if (!trainer.has_learning_rate())
    trainer.set_learning_rate(model.has_config() ? 3e-4
                              : model.has_lora() ? 2e-4
                                                 : 2e-5);
  FillSchedule(model, trainer.learning_rate(), *trainer.mutable_schedule());
  if (!trainer.has_max_grad_norm()) trainer.set_max_grad_norm(1);
  if (!trainer.has_batch_size()) trainer.set_batch_size(32);
  if (!trainer.has_epochs() && !trainer.has_train_steps() &&
      !trainer.has_train_tokens()) {
    trainer.set_epochs(1);
  }
  if (!trainer.has_seed()) trainer.set_seed(42);
}

void MakeAbsolute(const Path& base, std::string* path) {
  const char* home = std::getenv("HOME");
  if (path->starts_with(kOnServer)) {
    path->erase(0, kOnServer.size());
  } else if (path->starts_with("~/") && home != nullptr) {
    path->replace(0, 1, home);
  } else if (!path->empty()) {
    std::error_code error;
    const Path resolved =
        std::filesystem::weakly_canonical((base / *path).parent_path(), error);
    *path = error ? base / *path : resolved / Path(*path).filename();
  }
}

bool IsPath(const Path& base, const SpecPath& reference) {
  const std::string& value = *reference.value;
  if (reference.kind == SpecPath::Kind::kData) return true;
  if (value.starts_with(kJobPrefix)) return false;
  if (reference.kind == SpecPath::Kind::kHistory) return true;
  if (reference.kind == SpecPath::Kind::kTokenizer &&
      value == kBytesTokenizer) {
    return false;
  }
  // A folder wins over a hub model of the same name, as in Transformers.
  return !IsHubId(value) || Exists(base / value);
}

}  // namespace

std::vector<std::pair<std::string, v1::SourceSpec*>> SourcesOf(
    v1::JobSpec& spec) {
  std::vector<std::pair<std::string, v1::SourceSpec*>> sources;
  const auto add = [&](std::string_view key, auto& list) {
    for (int i = 0; i < list.size(); ++i) {
      sources.emplace_back(absl::StrCat(key, "[", i, "]"), &list[i]);
    }
  };
  add("data.train", *spec.mutable_data()->mutable_train());
  add("data.eval", *spec.mutable_data()->mutable_eval());
  if (spec.has_replay()) {
    add("replay.sources", *spec.mutable_replay()->mutable_sources());
    add("replay.eval", *spec.mutable_replay()->mutable_eval());
  }
  return sources;
}

std::vector<SpecPath> PathsOf(v1::JobSpec& spec) {
  std::vector<SpecPath> paths = ReferencesOf(spec);
  std::erase_if(paths, [](const SpecPath& path) {
    return !path.value->starts_with('/');
  });
  return paths;
}

std::vector<SpecPath> JobsNamedIn(v1::JobSpec& spec) {
  std::vector<SpecPath> jobs = ReferencesOf(spec);
  std::erase_if(jobs, [](const SpecPath& path) {
    return !path.value->starts_with(kJobPrefix);
  });
  return jobs;
}

absl::Status RefuseJobNames(v1::JobSpec spec) {
  const std::vector<SpecPath> jobs = JobsNamedIn(spec);
  if (jobs.empty()) return absl::OkStatus();
  return BadSpec(jobs[0].key,
                 ": job:ID needs a coordinator; give --config, or name the "
                 "job's output folder");
}

absl::Duration DurationOf(const std::string& time) {
  absl::Duration duration;
  return absl::ParseDuration(time, &duration) ? duration
                                              : absl::InfiniteDuration();
}

absl::StatusOr<v1::JobSpec> LoadSpec(const Path& path,
                                     const std::vector<std::string>& overrides,
                                     std::set<std::string>* server_keys) {
  std::error_code error;
  if (const auto size = std::filesystem::file_size(path, error);
      !error && size > 4 * kMaxSpecBytes) {
    return BadSpec(path.string(), ": a spec file may have at most 1 MiB");
  }
  const absl::StatusOr<std::string> text = ReadFile(path);
  if (!text.ok()) return BadSpec(text.status().message());
  ASSIGN_OR_RETURN(v1::JobSpec spec,
                   ParseSpec(*text, path.string(), overrides));
  const Path base = std::filesystem::absolute(path).parent_path();
  for (const SpecPath& reference : ReferencesOf(spec)) {
    if (server_keys != nullptr && reference.value->starts_with(kOnServer)) {
      server_keys->insert(reference.key);
    }
    if (IsPath(base, reference)) MakeAbsolute(base, reference.value);
  }
  Default(spec.mutable_name(), path.stem().string());
  RETURN_IF_ERROR(Annotate(CompleteSpec(spec), path.string()));
  return spec;
}

void FillLora(v1::LoraSpec& lora) {
  if (!lora.has_r()) lora.set_r(16);
  if (!lora.has_alpha()) lora.set_alpha(2.0 * lora.r());
  lora.set_dropout(lora.dropout());
  if (lora.target_modules().empty()) lora.add_target_modules(kAllLinear);
  lora.set_merge(lora.merge());
}

absl::Status CompleteSpec(v1::JobSpec& spec) {
  if (spec.ByteSizeLong() > kMaxSpecBytes) {
    return BadSpec("spec: is over ", kMaxSpecBytes >> 10, " KiB");
  }
  if (spec.model().has_config()) {
    Default(spec.mutable_model()->mutable_tokenizer(), kBytesTokenizer);
  }
  if (spec.model().has_lora()) FillLora(*spec.mutable_model()->mutable_lora());
  Default(spec.mutable_output()->mutable_max_shard_size(), kDefaultShardSize);
  FillData(*spec.mutable_data());
  if (spec.has_replay()) FillReplay(spec.data(), *spec.mutable_replay());
  NameSources(spec);
  FillService(spec);
  FillTrainer(spec.model(), *spec.mutable_trainer());
  Default(spec.mutable_resources()->mutable_device(), "auto");
  FillEval(*spec.mutable_eval());
  return ValidateSpec(spec);
}

absl::Status SettleResources(int gpus, v1::JobSpec& spec) {
  v1::ResourcesSpec& resources = *spec.mutable_resources();
  if (resources.device() == "auto") {
    resources.set_device(gpus > 0 ? "cuda" : "cpu");
  }
  const bool cuda = resources.device() == "cuda";
  if (cuda && gpus == 0) {
    return BadSpec("resources.device: is cuda, but no GPU is visible");
  }
  if (!resources.has_ranks()) resources.set_ranks(cuda ? gpus : 1);
  v1::TrainerSpec& trainer = *spec.mutable_trainer();
  Default(trainer.mutable_precision(), cuda ? "bf16_mixed" : "fp32");
  if (!trainer.has_shard_optimizer()) {
    trainer.set_shard_optimizer(resources.ranks() > 1);
  }
  return ValidateSpec(spec);
}

Path WithoutCompression(Path path) {
  const std::string last = absl::AsciiStrToLower(path.extension().string());
  if (last == ".gz" || last == ".zst" || last == ".zstd")
    path.replace_extension();
  return path;
}

std::vector<std::string> TemplateNames() {
  return {"plain",  "alpaca", "chatml",   "qwen2.5", "qwen3",
          "llama2", "llama3", "llama3.1", "mistral"};
}

std::string NoEffectNotice(std::string_view key, std::string_view why) {
  return absl::StrCat("Notice: ", key, " has no effect: ", why);
}

bool IsHubId(std::string_view reference) {
  return IsRevision(reference) && std::ranges::count(reference, '/') <= 1 &&
         !reference.ends_with(".json");
}

bool IsRevision(std::string_view name) {
  const auto allowed = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("-_./", c);
  };
  return !name.empty() && absl::ascii_isalnum(name.front()) &&
         absl::ascii_isalnum(name.back()) &&
         std::ranges::all_of(name, allowed) && !absl::StrContains(name, "..");
}

}  // namespace traind
