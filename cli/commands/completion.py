import click
from click.shell_completion import get_completion_class

from parleymq.cli.options import pins_option


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@pins_option
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the completion script for a shell.

    \b
    bash, zsh:   eval "$(parleymq completion bash)"
    fish:        parleymq completion fish | source
    """
    completion = get_completion_class(shell)
    assert completion is not None
    click.echo(
        completion(context.find_root().command, {}, "parleymq", "_PARLEYMQ_COMPLETE").source()
    )
