// The parts of the command line that traind's binaries share.
#ifndef COMMON_COMMAND_LINE_H_
#define COMMON_COMMAND_LINE_H_

#include <CLI/CLI.hpp>
#include <cstdint>
#include <iostream>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/status.h"
#include "common/text.h"

namespace traind {

// Prints an error as one message.
inline int ReportAndExitCode(absl::Status status) {
  if (!std::cout.flush()) {
    status.Update(Failure("cannot write to standard output"));
  }
  if (!status.ok())
    std::cerr << "Error: " << Printable(status.message()) << "\n";
  return ExitCodeFor(status);
}

inline std::vector<std::string> CommandsOf(const CLI::App& app) {
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({}))
    names.push_back(command->get_name());
  return names;
}

// With those of the commands above it.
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

// The deepest command that was given.
inline const CLI::App& CommandGiven(const CLI::App& app) {
  return app.get_subcommands().empty()
             ? app
             : CommandGiven(*app.get_subcommands()[0]);
}

inline std::string ExplainUnexpected(const CLI::App& app,
                                     const std::string& word) {
  const CLI::App& command = CommandGiven(app);
  const std::vector<std::string> choices =
      word.starts_with('-') ? FlagsOf(command) : CommandsOf(command);
  return absl::StrCat(
      "unexpected '", word, "'; ",
      choices.empty() ? "see --help" : SuggestFrom(word, choices));
}

// The code to exit with if there is nothing left to do, as after --help.
inline std::optional<int> ParseCommandLine(CLI::App& app, int argc,
                                           char** argv) {
  try {
    app.parse(argc, argv);
    return std::nullopt;
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    const std::vector<std::string> unknown = app.remaining(/*recurse=*/true);
    return ReportAndExitCode(unknown.empty()
                                 ? BadSpec(error.what(), "; see --help")
                                 : BadSpec(ExplainUnexpected(app, unknown[0])));
  }
}

// What every trainctl command takes, before or after its name.
struct ClientFlags {
  bool json() const { return format == "json"; }

  std::string format = "text";
  std::string config;
  std::string retry_for = "10m";
};

// Call it before adding subcommands.
inline void AddClientFlags(CLI::App& app, ClientFlags& flags) {
  app.fallthrough();
  app.add_option("-o,--output", flags.format, "The format of the result")
      ->check(CLI::IsMember({"text", "json"}));
  app.add_option("--config", flags.config, "A coordinator's client.yaml")
      ->envname("TRAIND_CONFIG");
  app.add_option(
         "--retry-for", flags.retry_for,
         "How long to wait for a coordinator that is lost during the command")
      ->capture_default_str();
}

struct SpecArguments {
  void AddTo(CLI::App& command) {
    command.add_option("spec", path, "A job spec, as YAML or JSON")->required();
    command.add_option("--set", overrides, "Overrides a key: dotted.key=value")
        ->allow_extra_args(false);
  }

  std::string path;
  std::vector<std::string> overrides;
};

// The commands that trainctl offers and traind-worker carries out.
struct InspectCommands {
  explicit InspectCommands(CLI::App& app)
      : validate(app.add_subcommand("validate", "Check a spec and its data")),
        data(app.add_subcommand("data", "Look at a spec's data")),
        stats(data->add_subcommand("stats", "Count and pack one epoch")),
        show(data->add_subcommand("show", "Print examples in stream order")) {
    data->require_subcommand(1);
    for (CLI::App* command : {validate, stats, show}) spec.AddTo(*command);
    show->add_option("--limit", limit, "How many")
        ->check(CLI::NonNegativeNumber);
  }

  bool parsed() const { return validate->parsed() || data->parsed(); }

  CLI::App* validate;
  CLI::App* data;
  CLI::App* stats;
  CLI::App* show;
  SpecArguments spec;
  std::optional<int64_t> limit;
};

}  // namespace traind

#endif  // COMMON_COMMAND_LINE_H_
