// Generates shell completion from the definition of the command line.
#ifndef CLIENT_COMPLETION_H_
#define CLIENT_COMPLETION_H_

#include <CLI/CLI.hpp>
#include <string>
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/cli/command_line.h"

namespace traind {

// Returns a shell `case` branch for `app` and for each command below it,
// deepest first.
inline std::string CompletionBranches(const CLI::App& app,
                                      const std::string& path) {
  std::string branches;
  for (const CLI::App* command : app.get_subcommands({})) {
    branches += CompletionBranches(
        *command, absl::StrCat(path, command->get_name(), " "));
  }
  const bool takes_job = app.get_option_no_throw("job") != nullptr;
  return absl::StrCat(
      branches, "    '", path, "'*) flags='", absl::StrJoin(FlagsOf(app), " "),
      "' words=",
      takes_job ? "JOBS" : "'" + absl::StrJoin(CommandsOf(app), " ") + "'",
      " ;;\n");
}

// Returns the script for bash or zsh. Zsh runs it through its layer for bash's
// completions.
inline std::string CompletionScript(const CLI::App& app,
                                    const std::string& shell) {
  return absl::StrCat(
      shell == "zsh" ? "autoload -U +X bashcompinit && bashcompinit\n" : "",
      R"(_trainctl() {
  local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD-1]}
  local typed='' flags words i
  for ((i = 1; i < COMP_CWORD; i++)); do
    case ${COMP_WORDS[i]} in
      -o | --output | --config | --retry-for) i=$((i + 1)) ;;
      *) typed+="${COMP_WORDS[i]} " ;;
    esac
  done
  case $typed in
)",
      CompletionBranches(app, ""), R"(  esac
  case $previous/$current in
    -o/* | --output/*) words='text json' ;;
    --config/*) words='' ;;
    */-*) words=$flags ;;
  esac
  if [[ $words == JOBS ]]; then
    words=$("${COMP_WORDS[0]}" list 2>/dev/null | grep -oE '^[0-9a-f]{12}')
  fi
  COMPREPLY=($(compgen -W "$words" -- "$current"))
}
complete -o default -F _trainctl trainctl
)");
}

}  // namespace traind

#endif  // CLIENT_COMPLETION_H_
