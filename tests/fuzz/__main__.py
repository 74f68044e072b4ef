"""Coverage-guided fuzzing of every parser, and replay of what it found. See docs/fuzzing.md."""

import logging
import multiprocessing
import sys
import tempfile
from pathlib import Path

import click

from tests.fuzz.corpus import Corpus


@click.command()
@click.argument("names", nargs=-1, metavar="[TARGET]...")
@click.option("--seconds", default=60, show_default=True, help="For each target.")
@click.option(
    "--corpus",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=Path.home() / ".cache/parleymq/corpus",
    show_default=True,
)
@click.option("--replay", is_flag=True, help="Only run what the corpus holds. For either build.")
@click.option("--findings", is_flag=True, help="Replay only the findings.")
@click.option("--blind", is_flag=True, help="Fuzz without coverage, as the compiled build must.")
def main(names, seconds, folder, replay, findings, blind):
    """Fuzz the targets, or all of them. The status is 1 if a fault was found."""
    logging.lastResort = None
    if not (replay or findings or blind):
        import atheris

        # It stays in force, since the router imports some modules when they are first used.
        atheris.instrument_imports(include=["parleymq"]).__enter__()
    from tests.fuzz.targets import TARGETS

    if unknown := set(names) - TARGETS.keys():
        raise click.UsageError(f"no target {min(unknown)}; there are {', '.join(TARGETS)}")
    is_clean = True
    for name in names or TARGETS:
        corpus = Corpus(folder.absolute() / name, TARGETS[name])
        job = (corpus.replay, findings) if replay or findings else (corpus.fuzz, seconds)
        job = (corpus.fuzz_blindly, seconds) if blind else job
        is_clean &= _apart(*job, corpus=corpus)
    sys.exit(not is_clean)


def _apart(job, argument, corpus):
    """In a process of its own, since the fuzzer never returns and compiled code may crash."""
    with tempfile.TemporaryDirectory() as scratch:
        process = multiprocessing.get_context("fork").Process(target=job, args=(argument, scratch))
        process.start()
        process.join()
    return corpus.report(process.exitcode)


if __name__ == "__main__":
    main()
