"""Offline work on recordings: what the commands do, as functions. The imports are lazy, so this one is quick."""

lazy from ..models.file import load_model
lazy from .analysis import analyze_recording, read_recording
lazy from .data.corrections import edit_corrections, read_corrections
lazy from .data.overview import survey_study
lazy from .measures.event_averages import compute_event_averages
lazy from .measures.table import compute_measures
lazy from .saved_models import adapt_model, score_model
lazy from .training import compute_features, evaluate_models, train_model

__all__ = [
    "adapt_model",
    "analyze_recording",
    "compute_event_averages",
    "compute_features",
    "compute_measures",
    "edit_corrections",
    "evaluate_models",
    "load_model",
    "read_corrections",
    "read_recording",
    "score_model",
    "survey_study",
    "train_model",
]
