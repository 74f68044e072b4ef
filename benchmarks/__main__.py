"""This module is the command line of the benchmarks: `python -m benchmarks [NAME...]`."""

import importlib
import pkgutil
import random
import shutil

import click

import benchmarks
from benchmarks.harness import Bench, Result
from benchmarks.harness.results import table
from parleymq.stacks.kit.identity import BUILD, VERSION

NAMES = [
    found.name
    for found in pkgutil.iter_modules(benchmarks.__path__)
    if not found.ispkg and not found.name.startswith("_")
]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option("--no-peer", is_flag=True, help="Measure ParleyMQ alone.")
@click.option("--seed", type=int, help="Draws the loads of `sweep`. By default, a new one.")
def main(names: tuple[str, ...], no_peer: bool, seed: int | None) -> None:
    """Run the named benchmarks, or all, beside RabbitMQ if `rabbitmq-server` is on PATH."""
    with_peer = not no_peer and shutil.which("rabbitmq-server") is not None
    peer = "beside RabbitMQ" if with_peer else "alone; put rabbitmq-server on PATH to compare"
    seed = random.randrange(10**6) if seed is None else seed
    click.echo(f"ParleyMQ {VERSION} ({BUILD}), seed {seed}, {peer}")
    results: list[Result] = []
    try:
        with Bench(with_peer, seed) as bench:
            for name in names or NAMES:
                for result in importlib.import_module(f"benchmarks.{name}").run(bench):
                    click.echo(table([result]).splitlines()[-1], err=True)
                    results.append(result)
    finally:
        click.echo(table(results))


if __name__ == "__main__":
    main()
