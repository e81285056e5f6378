"""Progress bars for long commands."""

lazy from rich.console import Console
lazy from rich.progress import Progress


def create_progress_bars() -> Progress:
    """Return a context manager that draws on standard error."""
    return Progress(console=Console(stderr=True))
