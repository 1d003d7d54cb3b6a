"""A team with capacities: choose who reviews, weigh the answer against the model, and ask again."""

import pandas as pd
from simulated import COLUMNS, ERRORS, claims, new_folder

import triage

team = pd.DataFrame({"reviewer": list(ERRORS), "capacity": [0.1, 0.2, 0.3]})
data, run = COLUMNS | {"path": claims(5000), "probabilities": "p_*"}, new_folder("team")
triage.train("table", run, data=data, budget=0.5, review={"team": team, "combine": True, "most": 2})

today, predictor = claims(1000, seed=1), triage.Predictor(run)
would_say = today.melt("id", list(ERRORS), "reviewer", "label")
answers = would_say[:0]
while (decisions := predictor.predict(today, answers=answers))["defer"].any():
    asked = decisions.query("defer == 1")[["id", "reviewer"]]
    answers = pd.concat([answers, asked.merge(would_say)])

print(answers["reviewer"].value_counts())
print(f"Error: {(decisions['prediction'] != today['truth']).mean():.3f}. Overruled: {decisions['overruled'].sum()}.")
