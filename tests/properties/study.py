"""The inputs of one study."""

import attrs
import pandas as pd

import heldout


@attrs.frozen(eq=False)
class Study:
    """Keywords of `Assessment`, the table to analyse, and a table of other people."""

    settings: dict
    table: pd.DataFrame
    new_table: pd.DataFrame

    def run(self):
        settings = dict(self.settings)
        test = self.new_table if settings.pop("test", False) else None
        return heldout.Assessment(**settings).run(self.table, test=test, n_jobs=1)

    def map_tables(self, function):
        return attrs.evolve(self, table=function(self.table), new_table=function(self.new_table))
