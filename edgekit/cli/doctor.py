"""`edgekit doctor`."""

from edgekit.cli.options import JsonOption


def doctor(as_json: JsonOption = False) -> None:
    """Show what works on this machine, and how to mend the rest."""
    from edgekit.cli.checkup import Checkup

    Checkup.of_this_machine().print(as_json)
