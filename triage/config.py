"""Every setting of every command. Importing this is cheap, so that `--help` and a mistyped option answer at once."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from datamodules.config import DataConfig, OneOrMore, Section, Source

Share = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
NGRAMS = "ngrams"


class ModelConfig(Section):
    """The encoder, its preprocessing and the head."""

    encoder: str = "mlp"
    """A Hugging Face name or folder, timm/NAME, torchvision/NAME, python:module.Class, ngrams, or mlp for features."""
    frozen: bool = False
    """Embed the data once, and train only the head."""
    frozen_layers: NonNegativeInt = 0
    """Fine-tune all but the embeddings and so many of the encoder's lowest blocks, which saves their gradients."""
    encoder_dropout: bool = True
    """Keep the encoder's own dropout. A single epoch does not need it, and on a CPU it takes a third of a step."""
    linear: bool = False
    """Blend in a linear model, on a text's n-grams or a small table's features. Held-out items choose its share."""
    pretrained: bool = True
    """Load the weights of a timm or torchvision encoder."""
    hidden: Annotated[list[PositiveInt], OneOrMore] = []
    """Widths of the head's hidden layers."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """In the head."""
    sigmoid: bool = False
    """Squash a regression's output into (0, 1)."""
    max_tokens: Annotated[int, Field(ge=8)] | None = None
    """Tokens that a Hugging Face encoder reads at once. Default: the model's limit, which also caps this value."""
    truncate: bool | None = None
    """Cut a longer text at max_tokens instead of pooling its windows. Default: true only if max_tokens is set."""
    pooling: Literal["mean", "cls", "max", "lasttoken"] | None = None
    """From tokens to one vector. Default: the checkpoint's own, or else the mean."""
    prompt: str | None = None
    """Put before each text. Default: the checkpoint's own."""
    social_media: bool = False
    """Decode HTML entities, and shorten links and @handles."""
    image_size: Annotated[int, Field(ge=8, le=2048)] = 224
    """Side of the square that the encoder sees, in pixels."""
    crop: Annotated[float, Field(gt=0, le=1)] | None = None
    """Side of the central square that is kept, as a share of the image's shorter side. Default: the checkpoint's."""
    symmetry: Literal["none", "flip", "dihedral"] = "none"
    """What leaves an image's label unchanged: mirroring, or also right-angle turns. Used in training and at test."""
    lora_rank: NonNegativeInt = 0
    """Fine-tune through LoRA updates of this rank. 0 fine-tunes every weight."""
    gradient_checkpointing: bool = False
    """Save memory by recomputing the encoder's activations."""
    compile: bool = False
    """Pass the encoder through torch.compile."""


class OptimizerConfig(Section):
    """AdamW with a cosine schedule."""

    lr: PositiveFloat = 1e-3
    """Learning rate of the head and the router."""
    encoder_lr: PositiveFloat = 1e-4
    """Learning rate of the encoder's last block."""
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Each earlier block learns at this share of the next one's rate."""
    weight_decay: NonNegativeFloat = 0.01


class WandbConfig(Section):
    """Weights & Biases. Nothing is sent without a project."""

    project: str | None = None
    """Track in this project."""
    entity: str | None = None
    name: str | None = None
    group: str | None = None
    offline: bool = False
    """Write to the output folder, for `wandb sync` later."""
    examples: NonNegativeInt = 0
    """Also send this many test items with their text or image."""


class MediationConfig(Section):
    """Online mediation: the costs, the stream and the posterior."""

    policy: str = "umpire_plus"
    """The policy of a single mediator; `triage mediate` takes --policies instead."""
    posterior: Literal["gp", "dropout", "dropout_network"] = "dropout"
    """A Dirichlet GP, MC dropout on the head, or MC dropout on the whole network with the encoder learning too."""
    rounds: PositiveInt = 2000
    """Length of a simulated stream."""
    k_int: NonNegativeFloat = 0.1
    """Cost of intervening. A mistake costs 1."""
    k_req: PositiveFloat | None = None
    """Cost of a request. Default: the largest tenth below (m - 1) / m, for m classes."""
    kappa: NonNegativeFloat = 1.0
    """The weight of UMPIRE's exploration bonus, in multiples of the paper's kappa_0. 0 is the greedy policy."""
    epsilon: Share = 0.1
    """How often the epsilon policies explore."""
    request_floor: Share = 0.0
    """Probability with which umpire and umpire_plus request in any case."""
    request_cap: Share = 1.0
    """At most this share of the rounds so far may be requests."""
    samples: Annotated[int, Field(ge=2, le=10_000)] | None = None
    """Posterior samples per decision. Default: 256 for the GP, 32 for dropout."""
    human: Literal["auto", "real", "simulated", "none"] = "auto"
    """The front-line human. auto: real if the data has decisions. none: predict or request, with k_int 0."""
    alpha: Share = 0.5
    """How often the simulated human is wrong."""
    late_alpha: Share | None = None
    """The same in the second half of the stream. Default: alpha."""
    gp_size: Annotated[int, Field(ge=8, le=8192)] = 1024
    """The GP is exact up to this many labels, and sparse after."""
    gp_refit: bool = False
    """Fit a length scale per feature to the requested labels. It helps when many features are irrelevant."""
    replay_size: PositiveInt = 4096
    """MC dropout replays the latest this many labels."""

    @property
    def trains_encoder(self) -> bool:
        """Then the posterior takes raw inputs, and not features."""
        return self.posterior == "dropout_network"


class CostsConfig(Section):
    """What mistakes and reviews cost. Without any, every mistake costs 1."""

    matrix: Source = None
    """A table with the true class in its first column, and then a column for each decided class."""
    miss: dict[str, NonNegativeFloat] = {}
    """What it costs to decide anything else for an item of this class, such as --costs.miss.fraud 10."""
    review: NonNegativeFloat = 0.0
    """The price of one review, in the same units."""

    @model_validator(mode="before")
    @classmethod
    def _gather_misses(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        dotted = {key.removeprefix("miss."): cost for key, cost in values.items() if key.startswith("miss.")}
        others = {key: value for key, value in values.items() if not key.startswith("miss.")}
        return others | {"miss": others.get("miss", {}) | dotted} if dotted else values


class ReviewConfig(Section):
    """What the system may do with reviewers."""

    combine: bool = False
    """Weigh answers against the model, which may overrule a person."""
    choose: bool = False
    """Send each item to the reviewer who saves most."""
    most: Annotated[int, Field(ge=1, le=20)] = 1
    """Ask up to this many people about an item."""
    team: Source = None
    """A table of reviewer, capacity (a share of the items) and, optionally, price."""


class _Command(Section):
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    wandb: WandbConfig = WandbConfig()
    trainer: dict[str, Any] = {}
    """Any argument of Lightning's Trainer, such as --trainer.max_epochs 3 or --trainer.devices 4."""


class _Training(_Command):
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.67
    """Share of the steps that train on every item before the filter starts."""
    batch_size: Annotated[int, Field(ge=2)] | None = None
    """Over all processes together. Default: 32 to 1,024, by the size of the data."""
    gpu_batch_size: Annotated[int, Field(ge=2)] | None = None
    """On a GPU the batch grows to this, while an epoch keeps 50 steps, and the learning rates with its square root.
    Setting --batch_size turns that off."""
    max_visits: PositiveInt | None = None
    """Large data gets fewer epochs, so that training visits about this many items, and a table's learning rate grows to
    make up. Setting --trainer.max_epochs turns that off, and a head on embeddings or n-grams keeps all its epochs."""
    checkpoint_every: PositiveInt = 500
    """Steps between checkpoints, besides the one after each epoch."""
    optimizer: OptimizerConfig = OptimizerConfig()
    costs: CostsConfig = CostsConfig()
    review: ReviewConfig = ReviewConfig()


class TrainConfig(_Training):
    """Train a model and a router that keeps to a budget."""

    method: str = "triage"
    """triage, full_automation, triage_paper, a baseline such as selective, or your own as module.Class."""
    budget: NonNegativeFloat = 0.2
    """Reviews per item. With one review each, the largest share of items that people take, from 0 to 1."""
    seed: Seed = 0
    """Decides the splits, the first weights and the order of batches."""
    alpha: Share | None = None
    """The weight in the losses of softmax_surrogate and realizable."""
    examples: NonNegativeInt = 0
    """Show this many of the system's errors in the report, with their inputs."""
    mediation: MediationConfig | None = None

    @property
    def method_options(self) -> dict[str, float]:
        return {} if self.alpha is None else {"alpha": self.alpha}


class EvaluateConfig(Section):
    """Measure a finished run on new labelled data."""

    data: DataConfig = DataConfig()
    costs: CostsConfig = CostsConfig()
    examples: NonNegativeInt = 0
    """Show this many of the system's errors in the report, with their inputs."""


class CalibrateConfig(EvaluateConfig):
    """Give a finished run a new budget, costs, reviewers or target error, without training."""

    review: ReviewConfig = ReviewConfig()
    budget: NonNegativeFloat | None = None
    """Reviews per item. Default: the run's; with --target_error, as many as that takes."""
    target_error: PositiveFloat | None = None
    """Use the least review that keeps the error under this with 95% confidence."""


class ExportConfig(Section):
    """Make a run whose network is ONNX."""

    data: DataConfig = DataConfig()
    int8: bool = False
    """Compute the encoder in 8-bit integers, and set the threshold again."""


class CompareConfig(_Training):
    """Compare methods across budgets and seeds."""

    methods: Annotated[list[str], OneOrMore] = []
    """Default: all that suit the task."""
    budgets: Annotated[list[NonNegativeFloat], OneOrMore, Field(min_length=1)] = [0, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1]
    """Reviews per item."""
    seeds: Annotated[list[Seed], OneOrMore, Field(min_length=1)] = [0, 1, 2]
    """Each has its own first weights and, unless the data fixes them, its own splits."""
    target_error: NonNegativeFloat | None = None
    """Report the smallest budget whose mean test error reaches this: a point estimate, with no confidence."""


class MediateConfig(_Command):
    """Simulate online mediation under several policies."""

    policies: Annotated[list[str], OneOrMore] = ["human", "umpire", "umpire_plus"]
    """Any of the paper's twelve, umpire_plus, no_request and dynamic_request."""
    runs: PositiveInt = 10
    """Independent streams. Every policy sees the same ones."""
    seed: Seed = 0
    """Of the first run."""
    warm_start: Path | None = None
    """A finished `triage train` run to start from. The stream is then its test split."""
    sweep: dict[str, Annotated[list[Any], OneOrMore]] = {}
    """Repeat for each value of a setting, such as --sweep.mediation.k_req 0.2 0.4."""
    workers: PositiveInt | None = None
    """Processes that share the runs. Default: one per core; dropout_network on a GPU takes one."""
    mediation: MediationConfig = MediationConfig()
