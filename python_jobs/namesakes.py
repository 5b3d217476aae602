"""A job: the names that more than one town has, with the states that they are in."""

import pandas as pd


def transform(towns: pd.DataFrame) -> pd.DataFrame:
    names = towns.sort_values("state").groupby("name").agg(towns=("id", "count"), states=("state", ", ".join))
    return names[names.towns > 1].sort_values("towns", ascending=False)
