"""An ordinary pandas script. It knows nothing of consent: `pilake privacy run` guards it."""

import pandas as pd

df = pd.read_csv("examples/vaccines/vaccinations.csv", sep=";", dtype=str)
df["cpf"] = df["cpf"].str.replace(r"\D", "", regex=True).str[3:9]
print(df.to_csv(index=False), end="")
