from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import triage
from datamodules.files.table import Table
from datamodules.items import Schema
from tests import samples
from triage.mediation.posteriors.dropout import DropoutPosterior, NetworkDropoutPosterior
from triage.models.head import Head, HeadShape


def generator():
    return torch.Generator().manual_seed(0)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_samples_are_distributed_as_torchs_own_dropout():
    head, item = Head(HeadShape(6, 3, (16, 8), dropout=0.4)), 3 * torch.randn(1, 6)
    ours = DropoutPosterior(head.eval()).sample(item, 20_000, generator())[0].T
    assert not head.training
    theirs = head.train()(item.expand(20_000, 6))
    torch.testing.assert_close(torch.std_mean(ours, 0), torch.std_mean(theirs, 0), atol=0.01, rtol=0)


def test_it_learns_and_its_memory_is_capped():
    posterior = DropoutPosterior(Head(HeadShape(2, 2, (16,), dropout=0.2)), memory=20)
    inputs, shared = torch.randn(300, 2), generator()
    for item in inputs[:100].split(1):
        posterior.learn(item, int(item[0, 0] > 0), shared)
    assert len(posterior.items) == len(posterior.labels) == 20
    assert (posterior.sample(inputs, 16, shared).mean(-1).argmax(1) == (inputs[:, 0] > 0)).float().mean() > 0.9


def test_sampling_the_network_leaves_batch_norm_and_modes_alone():
    encoder = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.5)).eval()
    before = deepcopy(encoder.state_dict())
    posterior = NetworkDropoutPosterior(encoder, Head(HeadShape(4, 2)))
    assert posterior.sample(torch.randn(1, 3), 8, generator()).std(-1).min() > 0
    posterior.learn(torch.randn(1, 3), 1, generator())
    assert not any(module.training for module in encoder.modules())
    assert torch.equal(encoder[1].running_mean, before["1.running_mean"])
    assert not torch.equal(encoder[0].weight, before["0.weight"])


def test_attention_dropout_is_sampled_too(tmp_path):
    folder = samples.save_text_model(tmp_path, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.5)
    encoder, preprocessor = triage.load_encoder(str(folder))
    tokens = preprocessor(Table(pd.DataFrame({"body": ["cheap lunch today"]})), Schema("text", ["body"]))
    posterior = NetworkDropoutPosterior(encoder.eval(), Head(HeadShape(16, 2)))
    assert posterior.sample(tokens[np.arange(1)], 8, generator()).std(-1).min() > 1e-5
