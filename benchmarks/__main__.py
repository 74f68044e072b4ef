"""`python -m benchmarks [NAME...]`"""

import importlib
import pkgutil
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
def main(names: tuple[str, ...], no_peer: bool) -> None:
    """Run the named benchmarks, or all, beside RabbitMQ if `rabbitmq-server` is on PATH."""
    with_peer = not no_peer and shutil.which("rabbitmq-server") is not None
    peer = "beside RabbitMQ" if with_peer else "alone; put rabbitmq-server on PATH to compare"
    click.echo(f"ParleyMQ {VERSION} ({BUILD}), {peer}")
    results: list[Result] = []
    try:
        with Bench(with_peer) as bench:
            for name in names or NAMES:
                for result in importlib.import_module(f"benchmarks.{name}").run(bench):
                    click.echo(f"{result.name}: {result.ours:,.2f} {result.unit}", err=True)
                    results.append(result)
    finally:
        click.echo(table(results))


if __name__ == "__main__":
    main()
