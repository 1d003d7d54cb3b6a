import pytest
import torch

from triage.config import MediateConfig
from triage.settings import resolve
from triage.simulation.environment import Environment


@pytest.fixture(scope="session")
def gauss_sine():
    return Environment(resolve(MediateConfig, "gauss_sine", {"data.size": 3000}), torch.device("cpu"))
