"""Write people.csv, the tutorial's raw table, for the simulated people of the example study.

python examples/make_people.py
"""

from pathlib import Path

import numpy as np
import pandas as pd
from bed_reader import open_bed

HERE = Path(__file__).parent
CAUSAL = 100

rng = np.random.default_rng(2020)
people = pd.read_csv(HERE / "covar.tsv", sep="\t").rename(columns={"IID": "participant"})
dosages = np.nan_to_num(open_bed(HERE / "cohort.bed").read(np.s_[:, CAUSAL], float)[:, 0])
count, male = len(people), people.sex == "M"
people["fasting"] = (rng.random(count) < 0.9).astype(int)
# The variant acts on triglycerides twice as strongly in men, and a meal raises them.
log_tg = 0.005 * people.age + 0.13 * dosages * (1 + male) - 0.3 * people.fasting + rng.normal(0, 0.45, count)
people["TG"] = np.exp(log_tg).round(2).mask(rng.random(count) < 0.02, -999)
hdl = np.exp(0.45 - 0.15 * male + 0.001 * people.age + rng.normal(0, 0.22, count))
people["HDL"] = hdl.round(2).mask(rng.random(count) < 0.03)
people.sample(frac=1, random_state=rng).to_csv(HERE / "people.csv", index=False)
