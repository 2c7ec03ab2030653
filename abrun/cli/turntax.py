import typer


def register(app: typer.Typer, bench: typer.Typer) -> None:
    pass
