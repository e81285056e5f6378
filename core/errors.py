"""The errors whose messages are shown to the user."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the file, the key or line, and the remedy; commands exit with 2."""


class OperationError(RuntimeError):
    """A valid request could not be carried out. Commands exit with 1."""


class DaemonUnreachableError(OperationError):
    """No daemon answered on the control socket."""


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the nearest of `choices` to the unknown `word`, or else lists them."""
    by_casefold = {choice.casefold(): choice for choice in choices}
    if matches := difflib.get_close_matches(word.casefold(), by_casefold):
        # Of equally near choices, the first is the commonest.
        candidates = (choice for choice in by_casefold if choice in matches)
        nearest = max(
            candidates, key=lambda choice: difflib.SequenceMatcher(None, choice, word.casefold()).ratio()
        )
        return f"Did you mean {by_casefold[nearest]!r}?"
    quoted = [repr(choice) for choice in by_casefold.values()]
    return f"Choose from: {', '.join(quoted[:30]) or 'nothing'}{', ...' if quoted[30:] else ''}."
