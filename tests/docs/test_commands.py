"""Every `infermux` command in a shell block is one that the command line would take."""

import re
import shlex

import click
import pytest

from infermux.cli.app import app
from tests.docs import pages


def commands(text):
    """The arguments of each."""
    for block in pages.blocks(text, "bash", "console"):
        for line in block.source.replace("\\\n", " ").splitlines():
            if block.language == "console" and not line.startswith("$ "):
                continue
            words = shlex.shlex(line.removeprefix("$ "), posix=True, punctuation_chars=True)
            words.whitespace_split = True
            for command in re.split(r"\0[|&;<>]+\0", "\0".join(["", *words, ""])):
                arguments = [word for word in command.split("\0") if word]
                while arguments and re.match(r"[A-Z_]+=", arguments[0]):
                    del arguments[0]
                if arguments[:1] == ["infermux"]:
                    yield arguments[1:]


def parse(arguments, command=app):
    """Raises for an unknown command or flag, a flag with no value, or a word too many. No value is looked at."""
    context = click.Context(command, help_option_names=["-h", "--help"])
    _, rest, _ = command.make_parser(context).parse_args(list(arguments))
    if rest:
        inner = command.get_command(context, rest[0]) if isinstance(command, click.Group) else None
        if inner is None:
            raise click.UsageError(f"{rest[0]} is no command or argument")
        parse(rest[1:], inner)


@pytest.mark.parametrize("page", pages.PAGES)
def test_a_pages_commands(page):
    for arguments in commands(pages.read(page)):
        parse(arguments)


@pytest.mark.parametrize(
    "line",
    ["infermux talk", "KEY=1 infermux batch list --nope", "cat a | infermux chat \\\n  --nope", "infermux export a b"],
)
def test_a_wrong_command_is_found(line):
    (arguments,) = commands(f"```bash\n{line}\n```")
    with pytest.raises(click.UsageError):
        parse(arguments)


def test_the_reference_has_every_command():
    names = app.list_commands(click.Context(app))
    assert [name for name in names if f"`infermux {name}" not in pages.read("docs/reference/command-line.md")] == []
