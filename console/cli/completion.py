"""completion: scripts for three shells, made from the verbs' own parsers."""

from __future__ import annotations

import shlex

from jobdeck.console.cli.call import Call, Parser
from jobdeck.console.cli.main import VERBS, load_verb
from jobdeck.console.states import STATES


def completion_options(parser: Parser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))
    parser.examples(
        "completion bash > ~/.local/share/bash-completion/completions/jobdeck",
        "completion zsh > ~/.zfunc/_jobdeck",
        "completion fish > ~/.config/fish/completions/jobdeck.fish",
    )


def _vocabulary(verb: str) -> tuple[dict[str, str], list[str]]:
    """Its options with their help, and the other words that it takes."""
    options: dict[str, str] = {}
    words: list[str] = []
    for action in load_verb(verb)[0]._actions:
        options.update((flag, action.help or "") for flag in action.option_strings if flag.startswith("--"))
        words += action.choices or ()
        if action.dest == "selector":
            words += ["last", "all", *(f"state={state}" for state in STATES)]
    return options, words


def _cases(template: str) -> str:
    lines = []
    for verb in VERBS:
        options, words = _vocabulary(verb)
        lines.append(f"        {verb}) {template.format(' '.join([*options, *words]))} ;;")
    return "\n".join(lines)


def _bash() -> str:
    return f"""_jobdeck() {{
    local word verb words
    for word in "${{COMP_WORDS[@]:1:COMP_CWORD-1}}"; do
        [[ $word == -- ]] && return
        [[ -z $verb && " {" ".join(VERBS)} " == *" $word "* ]] && verb=$word
    done
    case $verb in
{_cases("words='{}'")}
        *) words='{" ".join(VERBS)}' ;;
    esac
    COMPREPLY=($(compgen -W "$words" -- "${{COMP_WORDS[COMP_CWORD]}}"))
}}
complete -o default -F _jobdeck jobdeck"""


def _zsh() -> str:
    return f"""#compdef jobdeck
_jobdeck() {{
    local -a verbs=({" ".join(VERBS)}) before=(${{words[2,CURRENT-1]}})
    if (( ${{before[(Ie)--]}} )); then _files; return; fi
    case ${{${{before:*verbs}}[1]}} in
{_cases("compadd -- {} || _files")}
        *) compadd -- $verbs ;;
    esac
}}
if [[ $funcstack[1] == _jobdeck ]]; then _jobdeck "$@"; else compdef _jobdeck jobdeck; fi"""


def _fish() -> str:
    lines = []
    for verb, (_, summary) in VERBS.items():
        lines.append(f"complete -c jobdeck -f -n __fish_use_subcommand -a {verb} -d {shlex.quote(summary)}")
        options, words = _vocabulary(verb)
        start = f"complete -c jobdeck -n '__fish_seen_subcommand_from {verb}'"
        lines += (f"{start} -l {flag[2:]} -d {shlex.quote(text)}" for flag, text in options.items())
        if words:
            lines.append(f"{start} -f -a '{' '.join(words)}'")
    return "\n".join(lines)


def completion(call: Call) -> None:
    text = {"bash": _bash, "zsh": _zsh, "fish": _fish}[call.args.shell]()
    call.print_json({"script": text}) if call.args.json else print(text)
