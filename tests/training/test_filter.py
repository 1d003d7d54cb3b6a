"""The rule on a batch that is spread over accumulation steps or processes."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from torch import nn

import triage
from datamodules.batches import Batch, Loader
from triage.methods.network import TriageModel
from triage.models.head import HeadShape
from triage.training.filter import BatchFilter


def test_accumulation_keeps_a_budget_that_no_micro_batch_could():
    batch_filter, trainer = BatchFilter(), SimpleNamespace(world_size=1, accumulate_grad_batches=10)
    gains = torch.rand(500, 4, generator=torch.Generator().manual_seed(0))  # ⌊0.2 · 4⌋ is 0
    dropped = ~torch.stack([batch_filter(row, row >= 0, 0.2, trainer).kept.own for row in gains])
    assert dropped.float().mean() == pytest.approx(0.2, abs=0.015)
    assert gains[dropped].mean() > 0.85


def test_fillers_and_unknown_gains_are_never_dropped_and_fillers_never_count():
    gains, is_real = torch.tensor([1.0, torch.nan, 2.0, 3.0, 9.0, 9.0]), torch.arange(6) < 4
    assert BatchFilter()(gains, is_real, 0.5, None).kept.own.tolist() == [True, True, False, False, False, False]


class FirstHalfGoesToTheHuman(triage.TriageModule):
    """Under two processes, that is every item of the first."""

    def train_dataloader(self):
        inputs = torch.randn(24, 4, generator=torch.Generator().manual_seed(0))

        def collate(rows):
            rows = torch.from_numpy(rows)
            return Batch(inputs[rows], inputs[rows, :2].softmax(-1), rows % 2, rows / 24, rows)

        return Loader(collate, np.arange(24), 8, self.global_rank, self.trainer.world_size)

    def _apply_rule(self, gains, batch):
        return super()._apply_rule(8.0 - batch.row % 8, batch)


def test_a_process_whose_items_are_all_deferred_changes_nothing():
    def weights(**processes):
        torch.manual_seed(0)
        module = FirstHalfGoesToTheHuman(TriageModel(nn.Linear(4, 6), HeadShape(6, 2)), budget=0.5, warmup=0)
        quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
        Trainer(max_epochs=2, limit_val_batches=0, accelerator="cpu", **quiet, **processes).fit(module)
        return module.model.state_dict()

    torch.testing.assert_close(weights(devices=2, strategy="ddp_spawn"), weights(devices=1))


class WithFusedActivation(FirstHalfGoesToTheHuman):
    def __init__(self):
        from timm.layers import BatchNormAct2d

        layers = nn.Linear(4, 12), nn.Unflatten(1, (3, 2, 2)), BatchNormAct2d(3, act_layer=nn.SiLU), nn.Flatten()
        layers[0].bias = None  # its gradient is rounding noise, which Adam would follow
        super().__init__(TriageModel(nn.Sequential(*layers), HeadShape(12, 2)), budget=0.5, warmup=0)


def test_synchronised_batch_norm_keeps_its_activation_and_equals_one_process():
    def trained(**processes):
        torch.manual_seed(0)
        module, quiet = (
            WithFusedActivation(),
            dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False),
        )
        Trainer(max_epochs=2, limit_val_batches=0, accelerator="cpu", **quiet, **processes).fit(module)
        return module.model.state_dict()

    torch.testing.assert_close(trained(devices=2, strategy="ddp_fork", sync_batchnorm=True), trained(devices=1))
