"""The `sotarl` command, and the scripts' `main`."""

from sotarl.common.errors import exit_on_user_error
from sotarl.common.process_state import with_deep_stack


@with_deep_stack
def main() -> None:
    from sotarl.cli.parser import parse_command  # A script imports this package too, and needs no commands.

    arguments = parse_command()
    with exit_on_user_error():
        arguments.run(arguments)
