"""`infermux models`."""

import click

from infermux.cli.flags import json_option, with_engine
from infermux.cli.terminal import write_json, write_table
from infermux.engine.base import InferEngine


@click.command()
@json_option
@with_engine
def models(engine: InferEngine, as_json: bool) -> None:
    """List a provider's models."""
    listed = engine.get_model_list().data
    if as_json:
        write_json([model.to_dict() for model in listed])
    else:
        write_table(["MODEL", "CONTEXT", "OWNER"], [[m.id, m.context_length, m.owned_by] for m in listed])
