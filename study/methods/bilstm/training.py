"""Trains the BiLSTMs for full sequences and for streams, and chooses their thresholds for "unknown"."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ....core.errors import InputError
from ....models.bilstm import network as bilstm
from ....models.bilstm.network import PADDING, UNSEEN, LabelPrediction, SequenceNetwork
from ....models.weights import Weights
from ...evaluation.folds import SampleSplit, select_samples, split_samples
from ...execution.executors import Progress, ignore_progress, scale_progress
from ..networks import TrainingBatch, fit_weights
from .examples import LabelledSequence

type Examples = Sequence[LabelledSequence]

VALIDATION_FOLDS = 5
"""One of these is held out to choose the thresholds."""
MAX_THRESHOLD = 0.9
"""Keeps a few easy validation sequences from raising a threshold to near 1."""
STREAM_ROUNDS = 3
_UNSEEN_FRACTION = 0.05
"""The fraction of operations that augmentation replaces with an unseen one."""
_RANDOM_FRACTION = 0.1
"""The fraction of sequences for which augmentation adds a copy with random operations."""


@dataclass(frozen=True)
class BilstmSettings:
    """The hyperparameters of the BiLSTM. `block_length` counts operations."""

    units: int = 32
    learning_rate: float = 0.002
    batch_size: int = 8
    epochs: int = 35
    block_length: int = 6
    directions: int = 2
    """1 gives a plain LSTM."""
    augment: bool = True
    """Also train on prefixes, on unseen operations, and on random operations with uniform targets."""
    rejected_fraction: float = 0.02
    """The fraction of correct answers on validation data that the thresholds may turn into "unknown"."""

    def __post_init__(self) -> None:
        if min(self.units, self.batch_size, self.epochs, self.block_length) < 1 or not self.learning_rate > 0:
            raise InputError(f"Invalid {self}: the sizes, epochs and learning rate must be above 0.")
        if self.directions not in (1, 2) or not 0 <= self.rejected_fraction < 1:
            raise InputError(f"Invalid {self}: expected 1 or 2 directions, and 0 <= rejected_fraction < 1.")


DEFAULT_SETTINGS = BilstmSettings()
_STORED_SETTINGS_KEYS = ("units", "rate", "batch", "epochs", "block", "directions", "augment", "rejected")
"""The keys in a model file, in the order of the fields."""


class OperationStream(NamedTuple):
    """Every step of several sequences that follow one another."""

    blocks: list[tuple[str, ...]]
    """The operations up to and including each step."""
    labels: list[str]


def simulate_stream(examples: Examples, block_length: int, rng: np.random.Generator) -> OperationStream:
    """Concatenate `examples` in random order `STREAM_ROUNDS` times, with up to `block_length` operations per step."""
    ordered = [examples[index] for _ in range(STREAM_ROUNDS) for index in rng.permutation(len(examples))]
    operations = tuple(operation for example in ordered for operation in example.operations)
    blocks = [operations[max(0, end - block_length) : end] for end in range(1, len(operations) + 1)]
    return OperationStream(blocks, [example.label for example in ordered for _ in example.operations])


def list_labels(examples: Examples) -> tuple[str, ...]:
    """Return the sorted labels. Raise `InputError` for fewer than two, or for an empty sequence."""
    labels = tuple(sorted({example.label for example in examples}))
    if len(labels) < 2:
        raise InputError(f"Training needs sequences of at least two labels, and there are {len(labels)}.")
    if not all(example.operations for example in examples):
        raise InputError("A sequence has no operations. Remove it.")
    return labels


def encode_labels(examples: Examples) -> np.ndarray:
    """Return each example's index into `list_labels`."""
    return np.unique([example.label for example in examples], return_inverse=True)[1]


def split_sequences(examples: Examples, fold_count: int, seed: int) -> SampleSplit:
    """Assign `examples` to folds, by participant if there are several."""
    participants = [example.participant for example in examples]
    return split_samples(participants, encode_labels(examples), fold_count, seed, "sequences")


def train_bilstm(
    examples: Examples,
    seed: int = 0,
    progress: Progress = ignore_progress,
    settings: BilstmSettings = DEFAULT_SETTINGS,
) -> SequenceNetwork:
    """Train on all `examples`. A first network, trained without some participants, sets the thresholds."""
    labels = list_labels(examples)
    held_out, fold_indices, _ = split_sequences(examples, VALIDATION_FOLDS, seed)
    # A label that only the validation fold has cannot be learnt, so choose the fold that leaves most labels.
    classes = encode_labels(examples)
    fold = max(np.unique(fold_indices), key=lambda index: len(set(classes[fold_indices != index])))
    validation = select_samples(examples, fold_indices == fold)
    progress = scale_progress(progress, 0.5)
    fit_examples = partial(fit_networks, labels=labels, settings=settings, seed=seed, progress=progress)
    validation_network = fit_examples(select_samples(examples, fold_indices != fold))
    stream = simulate_stream(validation, settings.block_length, np.random.default_rng(seed))
    sequence_answers = validation_network.predict_sequences([example.operations for example in validation])
    record: dict[str, Any] = {
        "seed": seed,
        "settings": dict(zip(_STORED_SETTINGS_KEYS, astuple(settings), strict=True)),
        "sequences": len(examples),
        "participants": len({example.participant for example in examples}),
        "validation": {
            "held_out": held_out,
            "sequences": len(validation),
            "participants": len({example.participant for example in validation}),
        },
    }
    sequence_threshold = _choose_threshold(sequence_answers, [e.label for e in validation], settings)
    step_answers = validation_network.predict_last_steps(stream.blocks)
    step_threshold = _choose_threshold(step_answers, stream.labels, settings)
    network = replace(fit_examples(examples), training=record)
    return replace(network, sequence_threshold=sequence_threshold, step_threshold=step_threshold)


def _choose_threshold(answers: list[LabelPrediction], labels: list[str], settings: BilstmSettings) -> float:
    pairs = zip(answers, labels, strict=True)
    confidences = [probabilities.max() for (predicted, probabilities), label in pairs if predicted == label]
    quantile = np.quantile(confidences or [0.0], settings.rejected_fraction, method="lower")
    return min(float(quantile), MAX_THRESHOLD)


def fit_networks(
    examples: Examples,
    labels: tuple[str, ...],
    settings: BilstmSettings,
    seed: int,
    progress: Progress = ignore_progress,
) -> SequenceNetwork:
    """Fit the weights for full sequences and for streams, with both thresholds at 0."""
    operations = tuple(sorted({operation for example in examples for operation in example.operations}))
    generator = _BatchGenerator(examples, operations, labels, settings)
    # Spare codes give folds with slightly different operations one shape, and so one compilation.
    code_count, networks = _round_up_to_power_of_two(len(operations) + 1, 64), []
    schedule = settings.epochs, settings.learning_rate, seed, scale_progress(progress, 0.5)
    for forward, generate_batches in (
        (bilstm.compute_sequence_logits, generator.generate_sequence_batches),
        (bilstm.compute_step_logits, generator.generate_block_batches),
    ):
        initial_weights = _initialize_weights(code_count, len(labels), settings, seed)
        weights = fit_weights(forward, initial_weights, generate_batches, *schedule)
        networks.append(weights | {"input": weights["input"][:, : len(operations) + 1].copy()})
    return SequenceNetwork(operations, labels, networks[0], networks[1], settings.block_length, 0.0, 0.0, {})


def _round_up_to_power_of_two(size: int, minimum: int) -> int:
    return max(minimum, 1 << (size - 1).bit_length())


def _initialize_weights(code_count: int, label_count: int, settings: BilstmSettings, seed: int) -> Weights:
    rng, units = np.random.default_rng(seed), settings.units
    weights = {}
    for name, shape in bilstm.get_weight_shapes(code_count, units, label_count, settings.directions).items():
        deviation = 0 if name in ("bias", "offset") else units**-0.5
        weights[name] = rng.normal(0, deviation, shape).astype(np.float32)
    weights["bias"][..., units : 2 * units] = 1  # The forget gates start open.
    weights["input"][:, UNSEEN] = 0
    return weights


class _BatchGenerator:
    """Draws a new epoch of batches for either network."""

    def __init__(
        self, examples: Examples, operations: Sequence[str], labels: Sequence[str], settings: BilstmSettings
    ) -> None:
        self.settings, self.operation_count = settings, len(operations)
        sequences = [example.operations for example in examples]
        self.codes = bilstm.encode_sequences(sequences, bilstm.assign_codes(operations))
        self.lengths = (self.codes != PADDING).sum(axis=1)
        self.targets = np.eye(len(labels), dtype=np.float32)[[labels.index(e.label) for e in examples]]

    def generate_sequence_batches(self, rng: np.random.Generator) -> Iterator[TrainingBatch]:
        order = rng.permutation(len(self.codes))
        full_lengths = kept_lengths = self.lengths[order]
        if self.settings.augment:
            # The first few operations are where an answer is both hardest and most useful.
            count = len(order)
            is_early = rng.random(count) < 0.7
            cuts = np.where(is_early, rng.geometric(0.4, count), rng.integers(full_lengths) + 1)
            kept_lengths = np.where(rng.random(count) < 0.6, np.minimum(cuts, full_lengths), full_lengths)
        offsets = np.arange(_round_up_to_power_of_two(self.codes.shape[1], 8), 0, -1)
        columns = np.maximum(self.codes.shape[1] - (full_lengths - kept_lengths)[:, None] - offsets, 0)
        codes = np.where(offsets <= kept_lengths[:, None], self.codes[order[:, None], columns], PADDING)
        for rows, targets in self._split_into_batches(codes, self.targets[order], rng):
            width = _round_up_to_power_of_two(int((rows != PADDING).sum(axis=1).max()), 8)
            yield TrainingBatch(rows[:, -width:], targets)

    def generate_block_batches(self, rng: np.random.Generator) -> Iterator[TrainingBatch]:
        """Cut blocks from the sequences in random order, so that the intent may change at any position."""
        order, block = rng.permutation(len(self.codes)), self.settings.block_length
        concatenated = self.codes[order][self.codes[order] != PADDING]
        step_targets = np.repeat(self.targets[order], self.lengths[order], axis=0)
        count = max(len(order), len(concatenated) // block)
        positions = rng.integers(len(concatenated), size=(count, 1)) + np.arange(1 - block, 1)
        first = np.zeros((count, 1), int)
        if self.settings.augment:
            # Blocks are shorter at the beginning of a stream.
            starts = np.repeat(np.cumsum(self.lengths[order]) - self.lengths[order], self.lengths[order])
            first = starts[positions[:, -1:]] * (rng.random((count, 1)) < 0.15)
        present, positions = positions >= first, np.maximum(positions, 0)
        targets = step_targets[positions] * present[..., None]
        if self.settings.augment:
            targets[:, :-1] /= block  # Live, only the newest step's answer is read.
        return self._split_into_batches(np.where(present, concatenated[positions], PADDING), targets, rng)

    def _split_into_batches(
        self, codes: np.ndarray, targets: np.ndarray, rng: np.random.Generator
    ) -> Iterator[TrainingBatch]:
        if self.settings.augment:
            codes, targets = self._augment(codes, targets, rng)
        size = self.settings.batch_size
        indices = np.arange(len(codes) + -len(codes) % size) % len(codes)
        for rows in indices.reshape(-1, size):
            yield TrainingBatch(codes[rows].astype(np.int32), targets[rows])

    def _augment(self, codes: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> TrainingBatch:
        present = codes != PADDING
        # A short sequence with an unseen operation no longer determines its label.
        is_long = present.sum(axis=1) > 2
        is_unseen = present & is_long[:, None] & (rng.random(codes.shape) < _UNSEEN_FRACTION)
        codes = np.where(is_unseen, UNSEEN, codes)
        copied = is_long & (rng.random(len(codes)) < _RANDOM_FRACTION)
        random_codes = rng.integers(self.operation_count + 1, size=codes[copied].shape)
        random_codes[~present[copied]] = PADDING
        uniform_targets = np.broadcast_to(targets[copied].mean(axis=-1, keepdims=True), targets[copied].shape)
        codes, targets = np.concatenate([codes, random_codes]), np.concatenate([targets, uniform_targets])
        order = rng.permutation(len(codes))
        return TrainingBatch(codes[order], targets[order])
