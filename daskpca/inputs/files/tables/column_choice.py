"""Which columns of tables in files are fitted, and which are kept as the labels of the rows."""

import itertools
from collections.abc import Container, Hashable, Sequence
from typing import NamedTuple

from daskpca.errors import Message, Option
from daskpca.inputs.files.location import Location
from daskpca.inputs.phrases import listing


class Columns(NamedTuple):
    """A choice of columns to fit, and of columns to keep as labels.

    The names are as files store them, which is as text even where pandas had numbers.
    """

    fitted: Sequence[str]
    """The columns to fit. If this is empty, all the columns that are not kept are meant."""
    keep: Sequence[str]
    may_lack: bool = False
    """Whether to pass over the fitted columns that no file has."""

    @classmethod
    def of(cls, fitted: Sequence[Hashable], keep: Sequence[Hashable]) -> "Columns":
        """Return the user's choice as text, and refuse a column that is both fitted and kept."""
        columns = cls(list(map(str, fitted)), list(map(str, keep)))
        both = [name for name in columns.keep if name in columns.fitted]
        if both:
            raise ValueError(Message(Option("keep", both), " leaves out what is to be fitted."))
        return columns

    @property
    def stored(self) -> list[str]:
        """All the columns that must be read: the fitted ones, and then the kept ones."""
        return [*self.fitted, *self.keep]

    def among(self, present: Container[str]) -> list[str]:
        """Return the fitted columns to look for, given those that are ``present``."""
        found = [name for name in self.fitted if name in present]
        return found if self.may_lack and found else list(self.fitted)

    def named(self, files: Sequence[Location], present: Sequence[Sequence[str]]) -> "Columns":
        """Return the choice with every fitted column named, and refuse a file that lacks one.

        ``present`` has the names of the columns in each file.
        """
        in_any_file = itertools.chain.from_iterable(present)
        fittable = dict.fromkeys(name for name in in_any_file if name not in self.keep)
        choice = self._replace(fitted=self.among(fittable) or list(fittable))
        for file, names in zip(files, present, strict=True):
            known = set(names)
            lacking = [name for name in choice.stored if name not in known]
            if lacking:
                raise ValueError(
                    f"{file} has no column {listing(lacking)}. It has {listing(names)}."
                )
        if not choice.fitted:
            raise ValueError(f"{files[0]} has no column to fit.")
        return choice


def not_numbers(
    file: Location, others: list[str], numeric: list[str], example: str | None = None
) -> ValueError:
    """Return the error for the columns ``others``, which are to be fitted and hold no numbers."""
    such_as = "" if example is None else f", such as {example[:40]!r}"
    template = "Carry such columns to the scores with {}, or choose what to fit with {}. "
    return ValueError(
        Message(
            f"{file} holds something other than numbers in {listing(others)}{such_as}. ",
            Message.filled(template, Option("keep", others[:3]), Option("variables")),
            f"The numeric ones are: {listing(numeric)}.",
        )
    )
