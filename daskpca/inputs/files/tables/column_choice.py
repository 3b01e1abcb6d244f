"""Which columns of tables in files are fitted, and which are kept as the labels of the rows."""

from collections.abc import Container, Hashable, Sequence
from typing import NamedTuple

from daskpca.errors import Message, Option
from daskpca.inputs.files.location import Location
from daskpca.inputs.phrases import listing


class Columns(NamedTuple):
    """Columns by the names that files store, which are text even where pandas had numbers."""

    fitted: Sequence[str]
    """If there are none, all those that are not kept are meant."""
    keep: Sequence[str]
    may_lack: bool = False
    """Whether to pass over the fitted ones that no file has."""

    @classmethod
    def of(cls, fitted: Sequence[Hashable], keep: Sequence[Hashable]) -> "Columns":
        """The user's choice."""
        columns = cls(list(map(str, fitted)), list(map(str, keep)))
        both = [name for name in columns.keep if name in columns.fitted]
        if both:
            raise ValueError(Message(Option("keep", both), " leaves out what is to be fitted."))
        return columns

    @property
    def stored(self) -> list[str]:
        """All that must be read."""
        return [*self.fitted, *self.keep]

    def among(self, present: Container[str]) -> list[str]:
        """The fitted columns to look for, given those that there are."""
        found = [name for name in self.fitted if name in present]
        return found if self.may_lack and found else list(self.fitted)

    def named(self, files: Sequence[Location], present: Sequence[Sequence[str]]) -> "Columns":
        """The choice with every fitted column named, given the columns ``present`` in each file."""
        every = dict.fromkeys(name for names in present for name in names if name not in self.keep)
        own = self._replace(fitted=self.among(every) or list(every))
        for file, names in zip(files, present, strict=True):
            known = set(names)
            lacking = [name for name in own.stored if name not in known]
            if lacking:
                raise ValueError(
                    f"{file} has no column {listing(lacking)}. It has {listing(names)}."
                )
        if not own.fitted:
            raise ValueError(f"{files[0]} has no column to fit.")
        return own


def not_numbers(
    file: Location, others: list[str], numeric: list[str], example: str | None = None
) -> ValueError:
    """The error for ``others``, which are to be fitted and are not among the ``numeric``."""
    such_as = "" if example is None else f", such as {example[:40]!r}"
    template = "Carry such columns to the scores with {}, or choose what to fit with {}. "
    return ValueError(
        Message(
            f"{file} holds something other than numbers in {listing(others)}{such_as}. ",
            Message.filled(template, Option("keep", others[:3]), Option("variables")),
            f"The numeric ones are: {listing(numeric)}.",
        )
    )
