from copy import deepcopy
from itertools import islice

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import CSVLogger

import triage
from tests import samples
from triage.config import MediationConfig
from triage.simulation.runs import simulate


def predict(module, callback, batches, logger=False, **options):
    trainer = Trainer(accelerator="cpu", logger=logger, callbacks=[callback], enable_progress_bar=False)
    trainer.predict(module, batches, **options)
    return callback.session.record()


def fresh(environment, config, **options):
    """A module and a callback that start where a simulation with seed 0 does."""
    model = deepcopy(environment.bundle.model)
    model.head = environment.mediator(MediationConfig(), seed=0).posterior.head
    unlabelled = environment.inputs[np.random.default_rng(0).permutation(len(environment.items))[:500]]
    return triage.TriageModule(model), triage.OnlineMediation(config, unlabelled=unlabelled, **options)


@pytest.mark.parametrize("posterior", ["gp", "dropout", "dropout_network"])
@pytest.mark.parametrize("policy", ["umpire", "umpire_plus"])
def test_the_callback_decides_as_the_simulation_does(gauss_sine, policy, posterior):
    config = MediationConfig(policy=policy, posterior=posterior, rounds=150)
    record = predict(*fresh(gauss_sine, config), gauss_sine.stream(config, 0).loader(gauss_sine.inputs))
    np.testing.assert_array_equal(record, simulate(gauss_sine, config, 0, evaluate=False).record)


@pytest.mark.parametrize("posterior", ["gp", "dropout"])
def test_a_checkpoint_carries_on_where_it_stopped(gauss_sine, tmp_path, posterior):
    config = MediationConfig(posterior=posterior, rounds=200)
    loader = gauss_sine.stream(config, 0).loader(gauss_sine.inputs, batch_size=32)
    predict(*fresh(gauss_sine, config, checkpoint=tmp_path / "a.ckpt"), islice(loader, 2))
    resumed = predict(*fresh(gauss_sine, config), loader, ckpt_path=tmp_path / "a.ckpt", weights_only=True)
    np.testing.assert_array_equal(resumed, predict(*fresh(gauss_sine, config), loader))


def test_it_logs_to_the_trainers_loggers(gauss_sine, tmp_path):
    config = MediationConfig(rounds=100)
    module, callback = fresh(gauss_sine, config)
    predict(module, callback, gauss_sine.stream(config, 0).loader(gauss_sine.inputs), CSVLogger(tmp_path, "", ""))
    last = pd.read_csv(tmp_path / "metrics.csv").iloc[-1]
    assert (last["mediation/round"], last["mediation/cost"]) == pytest.approx((100, callback.totals()["cost"]))


@pytest.mark.parametrize(
    ("policy", "posterior", "learners"),
    [("human", "dropout", set()), ("umpire", "dropout", {"head"}), ("umpire", "dropout_network", {"head", "encoder"})],
)
def test_a_text_model_learns_only_from_requests(tickets, tiny_bert, policy, posterior, learners):
    items = triage.load(**samples.text_columns(tickets))
    encoder, preprocessor = triage.load_encoder(str(tiny_bert))
    data = triage.TriageDataModule(items, preprocessor)
    model = triage.build_model(data, encoder, dropout=0.3)
    before = deepcopy(model.state_dict())
    callback = triage.OnlineMediation(MediationConfig(policy=policy, posterior=posterior, request_floor=0.3, samples=4))
    predict(triage.TriageModule(model), callback, triage.draw_stream(items, 20, examples=False).loader(data.inputs))
    changed = {name for name, weight in model.state_dict().items() if not torch.equal(weight, before[name])}
    assert {name.split(".")[0] for name in changed} == learners
