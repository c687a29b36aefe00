import click

from nsysan._cli import flags


@click.command()
@flags.nsys
@flags.python
def doctor(nsys: str | None, python: str | None) -> None:
    """Check what this machine can record, and say how to mend what it cannot."""
    import textwrap

    from nsysan._capture.doctor import examine
    from nsysan._render.console import printable, stdout

    console = stdout()
    looks = {True: ("ok", "green"), False: ("FAILED", "red"), None: ("unknown", "yellow")}
    failed = []
    for check in examine(nsys, python):
        word, style = looks[check.ok]
        lines = [
            part
            for line in check.detail.split("\n")
            for part in textwrap.wrap(
                printable(line), console.width - 21, break_long_words=False, break_on_hyphens=False
            )
        ]
        console.print(f"{word:<9}", style=style, end="")
        console.print(f"{check.name:<12}" + f"\n{'':<21}".join(lines), soft_wrap=True)
        if check.ok is False:
            failed.append(check.name)
    if failed:
        console.print(f"\nTo mend: {', '.join(failed)}. Analysing a .sqlite needs none of this.")
        if set(failed) <= {"nsys", "importer"}:
            console.print("Or record without nsys: nsysan profile --profiler torch train.py")
        raise SystemExit(1)
    console.print("\nReady to record. Next: nsysan profile train.py")
