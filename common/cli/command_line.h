// Defines the parts of the command line that traind's binaries share.
#ifndef COMMON_CLI_COMMAND_LINE_H_
#define COMMON_CLI_COMMAND_LINE_H_

#include <CLI/CLI.hpp>
#include <cstdint>
#include <iostream>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "common/base/errors.h"
#include "common/base/escape.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/base/version.h"
#include "common/cli/error_report.h"
#include "common/cli/export_flags.h"
#include "common/cli/inference_flags.h"
#include "common/cli/push_flags.h"
#include "common/fs/disk.h"

namespace traind {

// Prints each error to standard error as one line, or all as one line of JSON,
// and returns the exit code. A failure to flush standard output is an error
// too.
inline int ReportAndExitCode(
    absl::Status status, bool json = false,
    int (*code_for)(const absl::Status&) = ExitCodeFor) {
  if (!std::cout.flush()) {
    status.Update(Failure("cannot write to standard output"));
  }
  if (status.ok()) status = SyncStandardOutput();
  const int code = code_for(status);
  if (json && !status.ok()) {
    std::cerr << FormatJsonError(status, code) + "\n";
    return code;
  }
  for (const std::string& error : SplitErrors(status)) {
    std::cerr << "Error: "
              << EscapeLine(absl::StripTrailingAsciiWhitespace(error)) << "\n";
  }
  return code;
}

inline std::vector<std::string> CommandsOf(const CLI::App& app) {
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({}))
    names.push_back(command->get_name());
  return names;
}

// Returns the long flags of `app` and of the commands above it.
inline std::vector<std::string> FlagsOf(const CLI::App& app) {
  std::set<std::string> flags;
  for (const CLI::App* level = &app; level != nullptr;
       level = level->get_parent()) {
    for (const CLI::Option* option : level->get_options()) {
      for (const std::string& name : option->get_lnames())
        flags.insert("--" + name);
    }
  }
  return {flags.begin(), flags.end()};
}

// Returns the deepest subcommand that the user gave.
inline const CLI::App& CommandGiven(const CLI::App& app) {
  return app.get_subcommands().empty()
             ? app
             : CommandGiven(*app.get_subcommands()[0]);
}

// Returns the message for an unknown flag or command, with a suggestion.
inline std::string ExplainUnexpected(const CLI::App& app,
                                     const std::string& word) {
  const CLI::App& command = CommandGiven(app);
  const std::vector<std::string> choices =
      word.starts_with('-') ? FlagsOf(command) : CommandsOf(command);
  return absl::StrCat(
      "unexpected '", word, "'; ",
      choices.empty() ? "see --help" : SuggestFrom(word, choices));
}

// Parses the arguments. Returns the code to exit with if nothing is left to do,
// as after --help or a usage error.
inline std::optional<int> ParseCommandLine(CLI::App& app, int argc,
                                           char** argv) {
  app.set_version_flag("--version",
                       absl::StrCat(app.get_name(), " ", kVersion));
  try {
    app.parse(argc, argv);
    return std::nullopt;
  } catch (const CLI::Success& help) {
    app.exit(help);
    return ReportAndExitCode(absl::OkStatus());
  } catch (const CLI::ParseError& error) {
    const std::vector<std::string> unknown = app.remaining(/*recurse=*/true);
    return ReportAndExitCode(unknown.empty()
                                 ? BadSpec(error.what(), "; see --help")
                                 : BadSpec(ExplainUnexpected(app, unknown[0])),
                             app.get_option_no_throw("--output") != nullptr &&
                                 AsksForJson({argv, argv + argc}));
  }
}

// Holds the flags that every trainctl command takes, before or after its name.
struct ClientFlags {
  bool json() const { return format == "json"; }

  std::string format = "text";
  std::string config;
  std::string retry_for = "10m";
};

// Adds those flags to `app`. Call it before adding subcommands.
inline void AddClientFlags(CLI::App& app, ClientFlags& flags) {
  app.fallthrough();
  app.add_option("-o,--output", flags.format,
                 "The format of the result; csv is for `metrics`")
      ->check(CLI::IsMember({"text", "json", "csv"}));
  app.add_option("--config", flags.config, "A coordinator's client.yaml")
      ->envname("TRAIND_CONFIG");
  app.add_option(
         "--retry-for", flags.retry_for,
         "How long to wait for a coordinator that is lost during the command")
      ->capture_default_str();
}

// Holds the path of a spec and its --set overrides.
struct SpecArguments {
  void AddTo(CLI::App& command) {
    command
        .add_option("spec", path,
                    "A job spec, as YAML or JSON; - is standard input")
        ->required();
    command.add_option("--set", overrides, "Overrides a key: dotted.key=value")
        ->allow_extra_args(false);
  }

  std::string path;
  std::vector<std::string> overrides;
};

// Defines the commands that trainctl offers and traind-worker carries out.
struct InspectCommands {
  explicit InspectCommands(CLI::App& app)
      : validate(app.add_subcommand("validate", "Check a spec and its data")),
        plan(app.add_subcommand(
            "plan", "Show a job's steps and memory, and whether it fits")),
        data(app.add_subcommand("data", "Look at a spec's data")),
        stats(data->add_subcommand("stats", "Count and pack one epoch")),
        show(data->add_subcommand("show", "Print examples in stream order")),
        generate(app.add_subcommand("generate", "Try a model on a prompt")),
        chat(app.add_subcommand("chat", "Talk to a model")),
        evaluate(app.add_subcommand("evaluate",
                                    "Score models side by side on a file")),
        exporter(app.add_subcommand(
            "export",
            "Write a model as a merged Hugging Face folder or as GGUF")),
        push(app.add_subcommand("push", "Upload a model to the hub")) {
    data->require_subcommand(1);
    for (CLI::App* command : {validate, plan, stats, show})
      spec.AddTo(*command);
    CLI::Option* memory = plan->add_option(
        "--device-memory", device_memory,
        "What a rank has, such as 80GiB; default: this machine's");
    plan->add_option("--slots", slots,
                     "Those of the coordinator, which share this machine's "
                     "GPUs; default: one for each rank")
        ->check(CLI::Range(1, 4096))
        ->excludes(memory);
    plan->add_option("--gpu", gpu,
                     "Plan for GPUs of this kind, such as h100, and estimate "
                     "the time")
        ->excludes(memory)
        ->excludes("--slots");
    show->add_option("--limit", limit, "How many")
        ->check(CLI::Range(int64_t{0}, INT64_MAX));
    for (CLI::App* command : {stats, show}) {
      command
          ->add_option_function<std::string>(
              "--held-out",
              [this](const std::string& name) { held_out = name; },
              "Look at the held-out sets instead, or at the one of this name")
          ->expected(0, 1);
    }
    AddGenerateFlags(*generate, generation);
    AddChatFlags(*chat, chatting);
    AddEvaluateFlags(*evaluate, evaluation);
    AddExportFlags(*exporter, exporting);
    AddPushFlags(*push, pushing);
  }

  bool takes_spec() const {
    return validate->parsed() || plan->parsed() || data->parsed();
  }
  bool parsed() const {
    return takes_spec() || generate->parsed() || chat->parsed() ||
           evaluate->parsed() || exporter->parsed() || push->parsed();
  }

  // Returns the names of the models that the command was given.
  std::vector<std::string> ModelNames() const {
    std::vector<std::string> names = evaluation.models;
    for (const ModelArguments& model :
         {generation.model, chatting.model, evaluation.model, exporting.model,
          pushing.model})
      names.insert(names.end(), {model.name, model.base});
    std::erase(names, "");
    return names;
  }

  // Returns the names of those to which --checkpoint applies.
  std::vector<std::string> ModelsWithAChoice() const {
    for (const ModelArguments& model :
         {generation.model, chatting.model, evaluation.model, exporting.model,
          pushing.model}) {
      if (model.checkpoint.empty() || model.checkpoint == "last") continue;
      return evaluate->parsed() ? evaluation.models : std::vector{model.name};
    }
    return {};
  }

  CLI::App* validate;
  CLI::App* plan;
  CLI::App* data;
  CLI::App* stats;
  CLI::App* show;
  CLI::App* generate;
  CLI::App* chat;
  CLI::App* evaluate;
  CLI::App* exporter;
  CLI::App* push;
  SpecArguments spec;
  std::optional<std::string> device_memory;
  std::optional<int> slots;
  std::optional<std::string> gpu;
  std::optional<int64_t> limit;
  // Is empty for all held-out sets.
  std::optional<std::string> held_out;
  GenerateArguments generation;
  ChatArguments chatting;
  EvaluateArguments evaluation;
  ExportArguments exporting;
  PushArguments pushing;
};

}  // namespace traind

#endif  // COMMON_CLI_COMMAND_LINE_H_
