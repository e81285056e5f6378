"""Cross-validates a model and its baselines, and computes the scores that need no scikit-learn."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ....models.multiscale.model import ModelOutputs, MultiscaleModel
from ...evaluation.cross_validation import EvaluationSettings, FoldPrediction, cross_validate
from ...evaluation.folds import Fold, compute_training_means
from ...evaluation.metrics import compute_errors, compute_task_auc
from ...evaluation.scoring import Report, compute_balanced_accuracy
from .baselines import ELAPSED_TIME, EVENT_AGE, predict_from_time
from .dataset import RowDataset
from .prediction import remove_base_rates
from .thresholds import find_restarts, include_unlabelled_rows, score_alerts
from .training import TrainingSettings, fit_model

MODEL = "multiscale"
MAIN_METRICS = {"classification": "balanced_accuracy", "forecast": "auc", "regression": "correlation"}


class FoldModel(NamedTuple):
    """What one fold's model chose, and the alerts that it raised in the fold's test rows."""

    learner: str
    smoothing: float
    alerts: np.ndarray
    alert_mask: np.ndarray


class HeldOutRows(NamedTuple):
    """Held-out results. Each array has an entry for every row of the dataset."""

    values: dict[str, np.ndarray]
    """By candidate, shape (rows, outputs). NaN where the result is invalid or the row was not `tested`."""
    tested: np.ndarray
    """The mask of the folds' test rows, labelled or not."""
    alerts: np.ndarray
    fold_models: list[FoldModel]
    alert_mask: np.ndarray
    """The rows at which the model was permitted to raise an alert."""

    @property
    def valid(self) -> np.ndarray:
        """The mask of the rows at which the model gave a valid result."""
        return ~np.isnan(self.values[MODEL][:, 0])


def extend_folds(dataset: RowDataset, folds: Sequence[Fold]) -> list[Fold]:
    """Return `folds` with the unlabelled rows among their test rows, at which a model also runs live."""
    return [Fold(fold.train, include_unlabelled_rows(dataset, fold.test)) for fold in folds]


def predict_masked_rows(model: MultiscaleModel, dataset: RowDataset, mask: np.ndarray) -> ModelOutputs:
    """Return the results of `model` for the rows in `mask`."""
    return model.predict(dataset.rows[mask], dataset.present[mask], find_restarts(dataset, mask))


def _predict_fold(
    dataset: RowDataset, settings: TrainingSettings, seed: int, estimator: Any, fold: Fold
) -> FoldPrediction:
    model = fit_model(dataset, fold.train, settings, seed, estimator=estimator)
    values, _, *alerts = predict_masked_rows(model, dataset, fold.test)
    return FoldPrediction(values, FoldModel(model.training["learner"]["name"], model.smoothing, *alerts))


def predict_held_out(
    dataset: RowDataset,
    folds: Sequence[Fold],
    settings: TrainingSettings,
    evaluation: EvaluationSettings,
    estimator: Any = None,
    further_baselines: dict[str, Callable[[Fold], np.ndarray]] | None = None,
) -> HeldOutRows:
    """Cross-validate the model and the baselines on `folds`, which are from `extend_folds`."""
    _, seed, executor, progress = evaluation
    candidates: dict[str, Any] = {MODEL: partial(_predict_fold, dataset, settings, seed, estimator)}
    candidates |= further_baselines or {}
    for name in (ELAPSED_TIME, EVENT_AGE) if dataset.task == "forecast" else (ELAPSED_TIME,):
        candidates[name] = partial(predict_from_time, dataset, name, seed)
    outputs, details, tested = cross_validate(candidates, folds, executor, progress)
    alerts, alert_mask = np.full(len(tested), -1), np.zeros(len(tested), bool)
    for fold, fold_model in zip(folds, details[MODEL], strict=True):
        alerts[fold.test], alert_mask[fold.test] = fold_model.alerts, fold_model.alert_mask
    values = {name: np.where(tested[:, None], rows, np.nan) for name, rows in outputs.items()}
    return HeldOutRows(values, tested, alerts, details[MODEL], alert_mask)


def balance_probabilities(dataset: RowDataset, folds: Sequence[Fold], values: np.ndarray) -> np.ndarray:
    """Return the held-out probabilities `values` for equally frequent labels, which a forecast's are not."""
    if dataset.task != "forecast":
        return values
    balanced = values.copy()
    for fold in folds:
        counts = np.bincount(dataset.classes[fold.train], minlength=len(dataset.labels))
        balanced[fold.test] = remove_base_rates(values[fold.test], counts)
    return balanced


def compute_auc_strata(dataset: RowDataset, folds: Sequence[Fold]) -> np.ndarray:
    """Return the `strata` of a cross-validated AUC: each row's test fold for a forecast, and otherwise 0.

    A forecast includes its fold's training base rate, which is lowest where the test rate is highest. Comparing
    rows of different folds would therefore bias the AUC downwards, and below 0.5 for a weak model.
    """
    strata = np.zeros(len(dataset.classes), int)
    for index, fold in enumerate(folds if dataset.task == "forecast" else ()):
        strata[fold.test] = index
    return strata


def compute_summary(
    dataset: RowDataset, folds: Sequence[Fold], values: np.ndarray, mask: np.ndarray
) -> Report:
    """Return the balanced accuracy and AUC, or a regression's errors, of the held-out `values` in `mask`."""
    if dataset.task == "regression":
        training_means = compute_training_means(dataset.targets, folds)[mask]
        return compute_errors(dataset.targets[mask], values[mask, 0], training_means)
    classes, predicted = (
        dataset.classes[mask],
        balance_probabilities(dataset, folds, values)[mask].argmax(axis=1),
    )
    return {
        "balanced_accuracy": compute_balanced_accuracy(classes, predicted),
        "auc": compute_task_auc(
            dataset.task, classes, values[mask], compute_auc_strata(dataset, folds)[mask]
        ),
    }


def score_held_out_alerts(dataset: RowDataset, held_out: HeldOutRows, settings: TrainingSettings) -> Report:
    """Return the scores of the alerts, each fold at the threshold that its training rows gave."""
    scores = score_alerts(dataset, held_out.tested, held_out.alerts, held_out.valid)
    return scores | {"max_false_alarms": settings.max_false_alarms}
