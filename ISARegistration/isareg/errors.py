"""The error that users see."""


class IsaregError(Exception):
    """A problem the user can fix. Its text is one line that names the input and the cause."""
