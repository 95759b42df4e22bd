"""The command `infermux bench`."""

import click


@click.command()
def bench() -> None:
    """Load-test a model server."""
    raise click.UsageError("no load is available yet")
