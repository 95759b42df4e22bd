"""Runs a page's Python blocks as a reader would: in order, in one session, in a folder with the files they name.

`python -m tests.docs.runner PAGE` does it in a process of its own, in the working folder.
"""

import shutil
import sys
import tomllib
import types
from pathlib import Path

import pytest
from PIL import Image

from tests.docs import pages
from tests.docs.network import closed_network

CANNOT_RUN = {
    ("plugins/hosts/README.md", "from azure.identity"): "it signs in to Microsoft Entra ID, which has no stand-in",
}
"""By page and the block's first words."""


def is_excused(page, block):
    return any(page == name and block.source.startswith(start) for name, start in CANNOT_RUN)


def furnish(folder):
    """The files that examples name and do not make."""
    shutil.copytree(pages.ROOT / "examples", folder / "examples", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(folder / "examples/reviews.csv", folder)
    (folder / "prompts.txt").write_text("Name a fruit.\nName a river.\n")
    (folder / "prompts.jsonl").write_text('{"prompt": "Name a fruit."}\n{"prompt": "Name a river."}\n')
    (folder / "manual.txt").write_text("To reset it, hold the button.\n")
    for name in ("a.png", "b.jpg", "report.pdf"):
        Image.new("RGB", (8, 8)).save(folder / name)


def install(folder):
    """What `pip install -e .` leaves for the package in the folder."""
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    (info := folder / f"{project['name'].replace('-', '_')}-{project['version']}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    groups = [
        "\n".join([f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())])
        for group, entries in project["entry-points"].items()
    ]
    (info / "entry_points.txt").write_text("\n".join(groups))


def run_blocks(page, text, folder):
    """A block that is a file is also written, and a package is installed. A traceback has the page's own lines."""
    session = types.ModuleType("__main__")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "path", [str(folder), *sys.path])
        patch.setitem(sys.modules, "__main__", session)
        for block in pages.blocks(text):
            if block.file is not None:
                (folder / block.file).parent.mkdir(parents=True, exist_ok=True)
                (folder / block.file).write_text(block.source, encoding="utf-8")
            if block.file == "pyproject.toml":
                install(folder)
            if block.language == "python" and not is_excused(page, block):
                exec(compile("\n" * (block.line - 1) + block.source, pages.ROOT / page, "exec"), vars(session))


def run_page(page, folder):
    furnish(folder)
    with closed_network(folder):
        run_blocks(page, pages.read(page), folder)


if __name__ == "__main__":
    run_page(sys.argv[1], Path.cwd())
