"""Fine-tune an encoder under triage with your own Trainer: python examples/fine_tune.py [ENCODER]"""

import sys

import numpy as np
from lightning.pytorch import Trainer
from simulated import COLUMNS, claims, new_folder

import triage

frame, folder = claims(800), new_folder("fine-tune")
size = np.array(["small", "medium", "large", "huge"])[np.digitize(frame["amount"], [40, 80, 120])]
frame["letter"] = (
    "A " + size + " refund, asked for by " + frame["channel"] + " after " + frame["age"].astype(str) + " days"
)

encoder, preprocessor = triage.load_encoder(sys.argv[1] if sys.argv[1:] else "sentence-transformers/all-MiniLM-L6-v2")
data = triage.TriageDataModule(triage.load(frame, text="letter", **COLUMNS), preprocessor)
module = triage.TriageModule(triage.build_model(data, encoder), budget=0.2)

trainer = Trainer(max_epochs=3, devices=1, default_root_dir=folder)
trainer.fit(module, datamodule=data)  # it ends by fitting the router and its threshold
trainer.test(module, datamodule=data)
triage.export(module, data, folder / "model")

print(triage.Predictor(folder).predict(["A huge refund, asked for by phone after 80 days"]))
