"""Which columns of tables in files are fitted, and which are kept as the labels of the rows."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import pandas as pd

from daskpca.errors import Message, Option
from daskpca.inputs.files.location import Location
from daskpca.inputs.tables import arrow, vectors
from daskpca.inputs.wording import listing


class Columns(NamedTuple):
    fitted: Sequence[Hashable]
    """None are named where all the others are meant."""
    keep: Sequence[str]

    @property
    def stored(self) -> list[str]:
        return list(map(str, (*self.fitted, *self.keep)))

    def beside_index(self, names: Sequence[Hashable]) -> "Columns":
        """An index that pandas has stored is kept anyway."""
        return self._replace(keep=[name for name in self.keep if name not in names])

    def named(self, files: Sequence[Location], present: Sequence[Sequence[Hashable]]) -> "Columns":
        """With every fitted column named. Each file must have them all."""
        if both := [name for name in self.keep if name in self.fitted]:
            raise ValueError(Message(Option("keep", both), " leaves out what is to be fitted."))
        every = dict.fromkeys(name for names in present for name in names if name not in self.keep)
        own = self._replace(fitted=list(self.fitted or every))
        for file, names in zip(files, present, strict=True):
            if lacking := [name for name in (*own.fitted, *own.keep) if name not in names]:
                raise ValueError(
                    f"{file} has no column {listing(lacking)}. It has {listing(names)}."
                )
        if not own.fitted:
            raise ValueError(f"{files[0]} has no column to fit.")
        return own

    def chosen_from(self, files: Sequence[Location], empties: Sequence[pd.DataFrame]) -> "Columns":
        """As ``named``, given each file's table without its rows. Only numbers are fitted."""
        own = self.named(files, [table.columns for table in empties])
        for file, table in zip(files, empties, strict=True):
            numeric = [
                name
                for name, dtype in table.dtypes.items()
                if dtype.kind in "biuf" or vectors.is_list(dtype)
            ]
            if others := list(pd.Index(own.fitted).difference(numeric, sort=False)):
                raise not_numbers(file, others, numeric)
            if nested := [
                name for name in own.keep if isinstance(table[name].dtype, pd.ArrowDtype)
            ]:
                raise ValueError(
                    Message(Option("keep", nested), " holds lists, which cannot label rows.")
                )
        return own

    def taken(self, table: Any) -> pd.DataFrame:
        """Of an Arrow table or batch."""
        frame = arrow.to_pandas(table, self.keep)
        return frame if list(frame.columns) == self.fitted else frame[self.fitted]


def not_numbers(file: Location, others: list, numeric: list) -> ValueError:
    template = "Carry such columns to the scores with {}, or choose what to fit with {}. "
    return ValueError(
        Message(
            f"{file} holds something other than numbers in {listing(others)}. ",
            Message.filled(template, Option("keep", others[:3]), Option("variables")),
            f"The numeric ones are: {listing(numeric)}.",
        )
    )
