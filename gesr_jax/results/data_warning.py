"""The category of the warnings about a table."""


class DataWarning(UserWarning):
    """The data cannot decide something about the formula."""
