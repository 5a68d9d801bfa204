"""Writes the files that follow from the command line itself: python -m scripts.generate"""

from pathlib import Path

from typer.completion import get_completion_script

from tpuctl.cli.common import OPTIONS
from tpuctl.cli.root import COMMANDS, load_command

ROOT = Path(__file__).parents[1]
_COMPLETIONS = {"bash": "tpuctl.bash", "zsh": "tpuctl.zsh", "fish": "tpuctl.fish"}
_COMMON = {(key, text) for key, _, _, _, text in OPTIONS}
_INTRODUCTION = """\
# Commands

Generated from `tpuctl COMMAND --help` by `python -m scripts.generate`. [Output](output.md) has the exit codes
and the JSON, and [Completion](completion.md) the shell set-up.
"""


def every_command():
    """Each command that does something, by its words: `jobs list`."""
    found = {}
    for name in COMMANDS:
        command = load_command(name)
        children = {f"{name} {word}": child for word, child in getattr(command, "commands", {}).items()}
        found |= children or {name: command}
    return found


def examples(command):
    return [line.strip() for line in command.epilog.partition("Example:\n")[2].splitlines()]


def _table(headers, rows):
    lines = [headers, ["---"] * len(headers), *rows]
    return "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |\n" for line in lines)


def _section(name, command):
    context = command.make_context(f"tpuctl {name}", [], resilient_parsing=True)
    shown = [(each, record) for each in command.params if (record := each.get_help_record(context))]
    own = [(f"`{words}`", text) for each, (words, text) in shown if (each.name, each.help) not in _COMMON]
    common = [f"`{each.opts[0]}`" for each, _ in shown if (each.name, each.help) in _COMMON]
    usage = " ".join(["tpuctl", name, *command.collect_usage_pieces(context)])
    return [
        f"## {name}\n",
        f"{command.help}\n",
        f"```text\n{usage}\n```\n",
        *([_table(("Parameter", "Meaning"), own)] if own else []),
        f"Common options: {', '.join(common)}.\n",
        "```console\n" + "".join(f"$ {line}\n" for line in examples(command)) + "```\n",
    ]


def _reference():
    commands = every_command()
    index = [
        (f"[{name}](#{name.replace(' ', '-')})", command.get_short_help_str(200))
        for name, command in commands.items()
    ]
    common = [(", ".join(f"`{flag}`" for flag in flags), text) for _, _, flags, _, text in OPTIONS]
    parts = [
        _INTRODUCTION,
        _table(("Command", "What it does"), index),
        "## Common options\n",
        "They go before or after the command: `tpuctl -n vision jobs list` is `tpuctl jobs list -n vision`.\n"
        "Every other option goes after it. Most have a [variable and a key](settings.md) too.\n",
        _table(("Option", "Meaning"), common),
        *(part for name, command in commands.items() for part in _section(name, command)),
    ]
    return "\n".join(parts)


def generated_files():
    files = {ROOT / "docs" / "commands.md": _reference()}
    for shell, name in _COMPLETIONS.items():
        script = get_completion_script(prog_name="tpuctl", complete_var="_TPUCTL_COMPLETE", shell=shell)
        files[ROOT / "completions" / name] = f"{script}\n"
    return files


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text, encoding="utf-8")
