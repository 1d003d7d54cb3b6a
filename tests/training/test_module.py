"""The training step, on hand-made batches and with a stock Trainer."""

import math
from copy import deepcopy

import numpy as np
import pytest
import torch
from lightning.pytorch import LightningDataModule, Trainer
from torch import nn
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import TensorDataset

import triage
from datamodules.batches import Batch
from tests import samples
from triage.methods import Output
from triage.methods.network import TriageModel
from triage.models.head import HeadShape


def make_batch(items=20):
    generator = torch.Generator().manual_seed(0)
    inputs, votes = torch.randn(items, 4, generator=generator), torch.rand(items, 3, generator=generator).softmax(-1)
    return Batch(inputs, votes, votes.argmax(-1), 1 - votes.amax(-1), torch.arange(items))


def make_module(budget, gains=None):
    torch.manual_seed(0)
    module = triage.TriageModule(TriageModel(nn.Linear(4, 6), HeadShape(6, 3, (5,))), budget, warmup=0)
    if gains is not None:
        module.model.method.filter_score = lambda output: gains
    return module


def assert_learns_from_exactly(module, batch, rows):
    plain = deepcopy(nn.Sequential(module.model.encoder, module.model.head))
    F.cross_entropy(plain(batch.inputs[rows]), batch.target[rows]).backward()
    module.training_step(batch).backward()
    ours = [*module.model.encoder.parameters(), *module.model.head.parameters()]
    torch.testing.assert_close([weight.grad for weight in ours], [weight.grad for weight in plain.parameters()])


def test_a_budget_of_zero_gives_ordinary_gradients():
    assert_learns_from_exactly(make_module(0, gains=torch.ones(20)), make_batch(), slice(None))


@pytest.mark.parametrize(("budget", "kept"), [(0.25, 15), (0.29, 15), (0.9, 11)])
def test_the_items_that_gain_most_are_dropped_and_give_no_gradient(budget, kept):
    batch = make_batch()
    batch.inputs.requires_grad_()
    assert_learns_from_exactly(make_module(budget, gains=torch.arange(20.0) - 10), batch, slice(kept))
    assert not batch.inputs.grad[kept:].any()


def test_a_wholly_deferred_batch_teaches_only_the_router():
    module = make_module(1, gains=torch.ones(20))
    loss = module.training_step(make_batch())
    loss.backward()
    assert loss.isfinite()
    assert {name.split(".")[0] for name, w in module.model.named_parameters() if w.grad.any()} == {"method"}


def test_where_the_model_misfits_the_gain_is_its_excess_log_loss_minus_the_humans():
    critic = torch.tensor([[0.5, 0.25, 0.25, 0.25]]).log()  # odds of 1 to 4: the human is right 80% of the time
    output = Output(torch.tensor([[0.005, 0.25, 0.745]]).log(), critic)
    expected = 0.5 * math.log(100) + 0.25 * math.log(0.25 / 0.745) + math.log(0.8)
    assert make_module(0).model.method.filter_score(output).item() == pytest.approx(expected)


def test_where_the_model_fits_the_gain_is_its_expected_error_minus_the_humans():
    critic = torch.tensor([[0.5, 0.25, 0.25, 0.25]]).log()
    assert make_module(0).model.method.filter_score(Output(critic[:, :3], critic)).item() == pytest.approx(0.5 - 0.2)


def test_a_step_never_waits_for_the_device():
    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            called.add(function.overloadpacket.__name__)
            return function(*args, **kwargs or {})

    called, module, batch = set(), make_module(0.3), make_batch()
    with Spy():
        module.training_step(batch).backward()
    assert "sort" in called
    assert not called & {"_local_scalar_dense", "nonzero", "masked_select", "index", "equal"}


def test_a_stock_trainer_does_what_the_command_does(tmp_path):
    data = triage.TriageDataModule(triage.load("demo", size=1000))
    torch.manual_seed(0)
    module = triage.TriageModule(triage.build_model(data), 0.3, 0.25, triage.OptimizerConfig(lr=0.03))
    trainer = Trainer(max_epochs=4, accelerator="cpu", default_root_dir=tmp_path, enable_progress_bar=False)
    trainer.fit(module, datamodule=data)
    (tested,) = trainer.test(module, datamodule=data, verbose=False)
    settings = {"data.size": 1000, "trainer": {"max_epochs": 4, "accelerator": "cpu"}}
    expected = triage.train("demo", tmp_path / "run", **settings)["test"]
    assert {name: tested[f"test/{name}"] for name in expected} == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("options", "steps"), [({"max_steps": 25}, 25), ({"check_val_every_n_epoch": 2}, 57)])
def test_the_last_weights_are_validated_too(options, steps):
    data = triage.TriageDataModule(triage.load("demo", size=1000))  # 19 steps an epoch
    torch.manual_seed(0)
    module = triage.TriageModule(triage.build_model(data), warmup=0)
    module.offer_weights = lambda keepers: offered.append(module.global_step)
    offered, quiet = [], dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    Trainer(max_epochs=3, accelerator="cpu", **options, **quiet).fit(module, datamodule=data)
    assert offered[1:] == [steps]


QUIET = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False) | {"accelerator": "cpu"}


def test_a_checkpoint_keeps_its_budget_costs_and_decisions(tmp_path):
    data = triage.TriageDataModule(triage.load("demo", size=1000))
    module = triage.TriageModule(triage.build_model(data), 0.1, costs=triage.Costs(np.array([[0, 3], [1, 0]])))
    (trainer := Trainer(max_epochs=3, **QUIET)).fit(module, datamodule=data)
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    again = triage.TriageModule.load_from_checkpoint(
        tmp_path / "a.ckpt", model=triage.build_model(data), weights_only=True
    )
    assert (again.budget, again.costs.matrix[0, 1]) == (0.1, 3)
    assert Trainer(**QUIET).test(again, datamodule=data) == trainer.test(module, datamodule=data)


def test_a_second_fit_does_not_bring_back_the_firsts_weights():
    easy = triage.load(
        samples.tickets().eval("truth = links > 0").eval("said = truth"), label="truth", human="said", features="links"
    )
    noise = triage.load(samples.tickets(), label="truth", human="rater_c", features="links")
    module = triage.TriageModule(triage.build_model(data := triage.TriageDataModule(easy)), optimizer={"lr": 0.1})
    Trainer(max_epochs=3, **QUIET).fit(module, datamodule=data)
    first = module.model.head.output.weight.clone()
    Trainer(max_epochs=3, **QUIET).fit(module, datamodule=triage.TriageDataModule(noise))
    assert not torch.equal(module.model.head.output.weight, first)


def own_dataset(items, seed):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(items, 2, 2, generator=generator)
    label = (x[:, 0, 0] + 0.6 * torch.randn(items, generator=generator) > 0).long()
    human = label[:, None] ^ (torch.rand(items, 2, generator=generator) < 0.03)
    human[::2, 1] = -1
    return TensorDataset(x, label, human)


@pytest.mark.parametrize("wrap", [True, False])
def test_your_own_dataset_or_data_module(wrap, tmp_path):
    data = LightningDataModule.from_datasets(*(own_dataset(500, seed) for seed in range(3)), batch_size=25)
    data = triage.TriageDataModule(own_dataset(1500, 0)) if wrap else data
    module = triage.TriageModule(triage.build_model(data, nn.Flatten()), 0.3, optimizer={"lr": 0.05})
    (trainer := Trainer(max_epochs=4, **QUIET)).fit(module, datamodule=data)
    (tested,) = trainer.test(module, datamodule=data, verbose=False)
    assert tested["test/system_error"] < 0.75 * tested["test/model_error"] < 0.2
    assert tested["test/human_error"] == pytest.approx(0.03, abs=0.02)
    triage.export(module, data, tmp_path / "model")
    decisions = triage.Predictor(tmp_path / "model").predict(new := own_dataset(500, 9))
    assert (decisions["prediction"].astype(int) == new.tensors[1].numpy()).mean() > 0.75
    assert 0.15 < decisions["defer"].mean() < 0.35


def test_the_command_takes_your_own_data_module(tmp_path):
    data = LightningDataModule.from_datasets(*(own_dataset(200 + seed, seed) for seed in range(3)))
    assert triage.train("table", tmp_path, data={"path": data}, trainer={"max_epochs": 1})["items"]["test"] == 202


def test_a_filter_that_does_harm_is_not_kept():
    data = triage.TriageDataModule(triage.load(**samples.feature_columns(samples.tickets(2000))))
    module = triage.TriageModule(triage.build_model(data), 0.5, 0.5, {"lr": 0.1})
    module.model.method.filter_score = lambda output: (
        output.logits.diff()[:, 0] + 9
    )  # it drops all that looks like spam
    Trainer(max_epochs=4, **QUIET).fit(module, datamodule=data)
    assert not module.is_filtered
    assert torch.equal(module.model.head.output.bias, module.unfiltered["head.output.bias"])
