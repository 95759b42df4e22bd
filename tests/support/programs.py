"""Running a program in a process of its own, with every warning on."""

import os
import subprocess
import sys
import textwrap


def command(source, *arguments):
    return [sys.executable, "-W", "always", "-c", textwrap.dedent(source), *map(str, arguments)]


def run_program(source, *arguments, timeout=60):
    """Its output. It must succeed and leave stderr empty."""
    done = subprocess.run(command(source, *arguments), capture_output=True, text=True, timeout=timeout)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout.strip()


def run_cli(*arguments, stdin=b"", env=None, cwd=None):
    done = subprocess.run(
        [sys.executable, "-W", "always", "-m", "infermux", *map(str, arguments)],
        input=stdin,
        capture_output=True,
        env={**os.environ, **(env or {})},
        cwd=cwd,
        timeout=100,
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    return done
