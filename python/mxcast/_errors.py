"""Exceptions that the native code raises, beside Python's own."""


class NegativeValueError(ValueError, OverflowError):
    """A value below zero, for a format with no sign.

    It is an `OverflowError` too because that is what cuda-tile raises, and so its callers catch.
    """
